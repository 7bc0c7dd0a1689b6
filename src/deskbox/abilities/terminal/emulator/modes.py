"""The terminal modes that a viewer must share with the program."""

APPLICATION_CURSOR, BRACKETED_PASTE, KEYPAD = 1, 2004, 66
INPUT_MODES = (APPLICATION_CURSOR, KEYPAD, 1000, 1002, 1003, 1006, BRACKETED_PASTE)
"""The modes that change what a keyboard or a mouse sends."""


def mode_sequence(mode: int, on: bool) -> str:
    return ("\x1b=" if on else "\x1b>") if mode == KEYPAD else f"\x1b[?{mode}{'h' if on else 'l'}"


RESET = "".join(mode_sequence(mode, False) for mode in INPUT_MODES) + "\x1b[0m\x1b[?7h\x1b[?25h"
"""Undoes all that frames may have set."""
