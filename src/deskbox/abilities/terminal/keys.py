"""Key names, and the bytes that xterm sends for them."""

import re

from ...base.errors import DeskboxError
from ..key_aliases import KEY_ALIASES

ESCAPE = "\x1b"

_PLAIN = {"Enter": "\r", "Tab": "\t", "Escape": ESCAPE, "Backspace": "\x7f", "Space": " "}
_CURSOR = {"Up": "A", "Down": "B", "Right": "C", "Left": "D", "Home": "H", "End": "F"}
_FIRST_FUNCTIONS = {"F1": "P", "F2": "Q", "F3": "R", "F4": "S"}
_NUMBERED = {"Insert": 2, "Delete": 3, "PageUp": 5, "PageDown": 6} | {
    f"F{number}": code for number, code in enumerate((15, 17, 18, 19, 20, 21, 23, 24), 5)
}
_NAMES = {name.lower(): name for name in (*_PLAIN, *_CURSOR, *_FIRST_FUNCTIONS, *_NUMBERED)}
_SHIFT, _ALT, _CTRL = 1, 2, 4
_SPELLINGS = {_SHIFT: ("shift", "s"), _ALT: ("alt", "meta", "m"), _CTRL: ("ctrl", "control", "c")}
_MODIFIERS = {name: bit for bit, names in _SPELLINGS.items() for name in names}
_MAX_NAME_LENGTH = 100
_MODIFIER = re.compile(rf"({'|'.join(_MODIFIERS)})[+-](?=.)|(\^)(?=.)", re.IGNORECASE)
_WITH_CTRL = {" ": "\0", "?": "\x7f", "/": "\x1f", "\x7f": "\b", "\r": "\r", "\t": "\t"}


def encode(key: str, *, application_cursor: bool) -> str:
    """Returns what xterm sends for a key. The mode `application_cursor` changes what the arrows send."""
    if len(key) > _MAX_NAME_LENGTH:
        raise DeskboxError("invalid_request", f"{key[:40]!r} is not a key. Send words as text.")
    modifiers, rest = 0, key if len(key) == 1 else key.strip()
    while found := _MODIFIER.match(rest):
        modifiers, rest = modifiers | (_CTRL if found[2] else _MODIFIERS[found[1].lower()]), rest[found.end() :]
    spelled = re.sub(r"[ _-]", "", rest.lower())
    name = _NAMES.get(spelled) or KEY_ALIASES.get(spelled, "")
    if letter := (_CURSOR | _FIRST_FUNCTIONS).get(name):
        if modifiers:
            return f"{ESCAPE}[1;{modifiers + 1}{letter}"
        return f"{ESCAPE}{'[' if name in _CURSOR and not application_cursor else 'O'}{letter}"
    if name in _NUMBERED:
        return f"{ESCAPE}[{_NUMBERED[name]}{f';{modifiers + 1}' if modifiers else ''}~"
    character = _PLAIN.get(name, rest)
    if modifiers & _SHIFT:
        character = f"{ESCAPE}[Z" if name == "Tab" else character.upper()
    if modifiers & _CTRL and len(character) == 1:
        has_control_code = "@" <= character.upper() <= "_" and character.isascii()
        character = chr(ord(character) & 0x1F) if has_control_code else _WITH_CTRL.get(character, "")
    if len(character) != 1 and (name, modifiers) != ("Tab", _SHIFT):
        known = f"{', '.join(_NAMES.values())}, or one character; each may have Ctrl+, Alt+ or Shift+ before it"
        raise DeskboxError("invalid_request", f"{key[:40]!r} is not a key. Send words as text. The keys are {known}.")
    return ESCAPE + character if modifiers & _ALT else character


def types_a_character(key: str) -> bool:
    return encode(key, application_cursor=False).isprintable()


def pasted(text: str, *, bracketed: bool) -> str:
    """Returns text as a paste, which a program in `bracketed` mode takes as text. Nothing in it can end it early."""
    text = typed(text)
    return f"{ESCAPE}[200~{text.replace(ESCAPE, '')}{ESCAPE}[201~" if bracketed else text


def typed(text: str) -> str:
    """Returns text as typed, with each line break as the Enter key."""
    return text.replace("\r\n", "\r").replace("\n", "\r")
