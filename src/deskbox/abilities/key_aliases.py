"""Alternative key names that the terminal, the desktop and the browser all accept.

Android has its own, because there `DEL` is Backspace.
"""

KEY_ALIASES = {
    "return": "Enter",
    "esc": "Escape",
    "del": "Delete",
    "pgup": "PageUp",
    "pgdn": "PageDown",
    "arrowup": "Up",
    "arrowdown": "Down",
    "arrowleft": "Left",
    "arrowright": "Right",
}
"""Maps an alias, in lower case and without separators, to the key's usual name."""
