"""The terminal modes that a viewer must share with the program. The command line imports this, so it stays light."""

APPLICATION_CURSOR, BRACKETED_PASTE, KEYPAD = 1, 2004, 66
INPUT_MODES = (APPLICATION_CURSOR, KEYPAD, 1000, 1002, 1003, 1006, BRACKETED_PASTE)
"""The modes that change what a keyboard or a mouse sends, as far as frames carry them."""

ALTERNATE_SCREENS = frozenset((47, 1047, 1049))
_ORIGIN, _WRAP, _CURSOR_VISIBLE, _SAVE_CURSOR, _SYNCHRONIZED = 6, 7, 25, 1048, 2026
_MOUSE = (9, 1000, 1002, 1003, 1005, 1006, 1007, 1015, 1016)
_REPORTS = (1004, 2031, 2048)  # of the focus, the colour scheme and the size
_DISPLAY = (5, _ORIGIN, _WRAP, 12, _CURSOR_VISIBLE, 45, 69, 80, _SAVE_CURSOR, _SYNCHRONIZED, 2027, 8452)
KNOWN_MODES = frozenset((*INPUT_MODES, *ALTERNATE_SCREENS, *_MOUSE, *_REPORTS, *_DISPLAY, 1036, 1039))
"""The DEC private modes that a program may set in a person's terminal."""
REPORTING_MODES = frozenset((*_MOUSE, *_REPORTS))
"""Those that make a terminal send input of its own."""

_ON_AT_FIRST = frozenset((_WRAP, _CURSOR_VISIBLE))
# Setting these again would move the cursor or hold the display.
_NOT_REPEATED = frozenset((*ALTERNATE_SCREENS, _ORIGIN, _SYNCHRONIZED))
_MAX_KEYBOARD_STACK = 16


def mode_sequence(mode: int, on: bool) -> str:
    return ("\x1b=" if on else "\x1b>") if mode == KEYPAD else f"\x1b[?{mode}{'h' if on else 'l'}"


RESET = "".join(mode_sequence(mode, False) for mode in INPUT_MODES) + "\x1b[0m\x1b[?7h\x1b[?25h"
"""Undoes all that frames may have set."""

MODE_SEQUENCE = r"[c=>]|\[(?:\?[0-9;]{1,60}[hl]|[<>][0-9]{0,4}u|=[0-9]{0,4}(?:;[1-3])?u|>4(?:;[0-3])?m|[0-6]? q)"
"""A pattern for what follows ESC in the sequences that `Modes.apply` takes."""


class Modes:
    """The modes that a program has set, so that they can be set in another terminal or taken back."""

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self.on = set(_ON_AT_FIRST)
        # The flags of kitty's keyboard protocol. The main and the alternate screen have a stack each.
        self._keyboards = [0], [0]
        self._modify_other_keys = self._cursor_shape = 0

    @property
    def is_full_screen(self) -> bool:
        return not self.on.isdisjoint(ALTERNATE_SCREENS)

    def apply(self, sequence: str) -> None:
        """Follows a sequence that is ESC and a match of MODE_SEQUENCE."""
        kind, final = sequence[2:3], sequence[-1]
        if final == "c":
            self._reset()
        elif final in "=>":
            self._switch({KEYPAD}, final == "=")
        elif final == "q":
            self._cursor_shape = int(kind.strip() or 0)
        elif final == "m":
            self._modify_other_keys = int(sequence[5:-1] or 0)
        elif final == "u":
            self._change_keyboard(kind, *(int(number or 0) for number in sequence[3:-1].split(";")))
        else:
            self._switch({int(number) for number in sequence[3:-1].split(";") if number}, final == "h")

    def _switch(self, modes: set[int], on: bool) -> None:
        if on:
            self.on |= (modes & KNOWN_MODES) - {_SAVE_CURSOR}
        else:
            self.on -= modes | (ALTERNATE_SCREENS if modes & ALTERNATE_SCREENS else set())

    def _change_keyboard(self, kind: str, number: int, how: int = 1) -> None:
        stack = self._keyboards[self.is_full_screen]
        if kind == ">":
            stack.append(number)
            del stack[1:-_MAX_KEYBOARD_STACK]
        elif kind == "<":
            stack[:] = stack[: -(number or 1)] or [0]
        else:
            stack[-1] = (number, stack[-1] | number, stack[-1] & ~number)[how - 1]

    def around(self, drawing: str) -> str:
        """Returns a drawing of the screen, which must itself switch to the right one, with all modes set."""
        main, alternate = (
            (f"\x1b[={stack[0]}u" if stack[0] else "") + "".join(f"\x1b[>{flags}u" for flags in stack[1:])
            for stack in self._keyboards
        )
        parts = [main, drawing, alternate if self.is_full_screen else ""]
        parts += (mode_sequence(mode, mode in self.on) for mode in sorted((self.on ^ _ON_AT_FIRST) - _NOT_REPEATED))
        if self._modify_other_keys:
            parts.append(f"\x1b[>4;{self._modify_other_keys}m")
        if self._cursor_shape:
            parts.append(f"\x1b[{self._cursor_shape} q")
        return "".join(parts)

    def undo(self) -> str:
        """Returns the sequences that give a terminal its first modes back."""
        main, alternate = (
            (f"\x1b[<{len(stack) - 1}u" if stack[1:] else "") + ("\x1b[=0u" if stack[0] else "")
            for stack in self._keyboards
        )
        parts = [f"{alternate}\x1b[?1049l" if self.is_full_screen else "", main]
        changed = (self.on ^ _ON_AT_FIRST) - ALTERNATE_SCREENS
        parts += (mode_sequence(mode, mode not in self.on) for mode in sorted(changed))
        if self._modify_other_keys:
            parts.append("\x1b[>4m")
        if self._cursor_shape:
            parts.append("\x1b[0 q")
        return "".join(parts)
