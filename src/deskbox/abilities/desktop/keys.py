"""Key names and characters, as X's key symbols."""

import re
import unicodedata
from collections.abc import Sequence

from ...base.errors import DeskboxError
from ..key_aliases import KEY_ALIASES

Chord = tuple[int, ...]
"""Key symbols that are pressed in order and released in reverse."""

SHIFT, CAPS_LOCK = 0xFFE1, 0xFFE5

_UNICODE = 0x0100_0000
_RETURN, _TAB = 0xFF0D, 0xFF09
# Models use the names of xdotool and of browsers alike.
_SPELLINGS = {
    "shift shiftl": SHIFT,
    "ctrl control controll": 0xFFE3,
    "alt altl option": 0xFFE9,
    "super superl meta win cmd command": 0xFFEB,
    "enter": _RETURN,
    "tab": _TAB,
    "escape": 0xFF1B,
    "backspace": 0xFF08,
    "delete": 0xFFFF,
    "insert ins": 0xFF63,
    "home": 0xFF50,
    "left": 0xFF51,
    "up": 0xFF52,
    "right": 0xFF53,
    "down": 0xFF54,
    "pageup prior": 0xFF55,
    "pagedown next": 0xFF56,
    "end": 0xFF57,
    "print printscreen": 0xFF61,
    "menu contextmenu": 0xFF67,
    "pause": 0xFF13,
    "capslock": CAPS_LOCK,
    "numlock": 0xFF7F,
    "kpenter": 0xFF8D,
}
_PUNCTUATION = "space plus minus equal comma period slash backslash semicolon apostrophe grave bracketleft bracketright"
_NAMES = (
    {name: symbol for names, symbol in _SPELLINGS.items() for name in names.split()}
    | {f"f{number}": 0xFFBD + number for number in range(1, 25)}
    | dict(zip(_PUNCTUATION.split(), b" +-=,./\\;'`[]", strict=True))
)
_NAMES |= {alias: _NAMES[name.lower()] for alias, name in KEY_ALIASES.items()}


def of_text(text: str) -> list[Chord]:
    return [(_of_character(each),) for each in text.replace("\r\n", "\n")]


def of_chord(chord: str) -> Chord:
    parts = [chord] if len(chord) == 1 else re.split(r"(?<=[^+])\+", chord.replace(" ", ""))
    symbols = []
    for part in parts:
        if len(part) == 1:  # Ctrl+C means no Shift
            symbols.append(_of_character(part.lower() if len(parts) > 1 and part.isascii() else part))
        elif symbol := _NAMES.get(re.sub("[_-]", "", part.lower())):
            symbols.append(symbol)
        else:
            known = "Enter, Tab, Escape, Backspace, Delete, Space, Up, Home, PageDown, F5 and the like, or a character"
            message = f"{chord[:40]!r} is not a key. Type words as text. The keys are {known}"
            raise DeskboxError("invalid_request", f"{message}; each may have Ctrl+, Alt+, Shift+ or Super+ before it.")
    return tuple(dict.fromkeys(symbols))


def without_characters(chords: Sequence[str]) -> list[str]:
    """Masks the chords that type a character, for the timeline: a password can be typed key by key."""

    def is_command(chord: str) -> bool:
        *held, key = re.sub("[ _-]", "", chord.lower()).split("+")
        return _NAMES.get(key, 0) > 0xFF00 or any(_NAMES.get(name, SHIFT) != SHIFT for name in held)

    shown = [chord if is_command(chord) else "…" for chord in chords]
    return [chord for before, chord in zip(["", *shown], shown, strict=False) if (before, chord) != ("…", "…")]


def _of_character(character: str) -> int:
    if character in "\n\r\t":
        return _TAB if character == "\t" else _RETURN
    if unicodedata.category(character) == "Cc":
        raise DeskboxError("invalid_request", f"No key types {character!r}. Press it as a key, such as Escape.")
    return ord(character) if ord(character) < 0x100 else _UNICODE + ord(character)
