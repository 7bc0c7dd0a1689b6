"""Drawing a screen on someone's terminal. Only text, colours, the cursor and input modes get there: never a query, a
title, a clipboard write or anything else that the program sent.
"""

import itertools
import re

import avt

from .modes import INPUT_MODES, mode_sequence
from .screen import Screen

_ATTRIBUTES = {"bold": 1, "faint": 2, "italic": 3, "underline": 4, "blink": 5, "inverse": 7, "strikethrough": 9}
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
# How many scrolled-off lines one frame hands to the viewer's own scrollback.
_MAX_SCROLLED_LINES = 200


class Renderer:
    """What one viewer has on their terminal, and what to send so that it shows the screen."""

    def __init__(self, cols: int, rows: int, after: "Renderer | None" = None) -> None:
        """`after` is the same viewer's renderer from before a resize."""
        self.size = cols, rows
        self._shown: list[str | None] = [None] * rows
        self._stale = set(range(rows))
        self._top = 0
        self._scrolled: int = after._scrolled if after else 0
        self._bells: int | None = None
        self._modes: set[int] | None = None
        self._cursor = ""

    def mark_stale(self, rows: set[int]) -> None:
        self._stale.update(row - self._top for row in rows)

    def frame(self, screen: Screen) -> str:
        """Returns the escape sequences, if any, that update the viewer. A small one sees the rows at the cursor."""
        (cols, rows), cursor, view = self.size, screen.vt.cursor, screen.vt.view()
        top = min(max(self._top, cursor.row - rows + 1), cursor.row, max(0, len(view) - rows))
        parts = self._scrolled_off(screen)
        if parts or top != self._top:
            self._top = top
            self._stale = set(range(rows))
        for row in sorted(self._stale.intersection(range(rows))):
            text = row_text(view[top + row], cols) if top + row < len(view) else ""
            if text != self._shown[row]:
                self._shown[row] = text
                parts.append(f"\x1b[{row + 1}H\x1b[2K{text}")
        self._stale.clear()
        changed = INPUT_MODES if self._modes is None else (screen.modes.on ^ self._modes).intersection(INPUT_MODES)
        # Off before on, as turning one mouse mode off turns them all off.
        parts += [
            mode_sequence(mode, mode in screen.modes.on) for mode in sorted(changed, key=screen.modes.on.__contains__)
        ]
        if self._bells not in (None, screen.bells):
            parts.append("\a")
        self._modes = set(screen.modes.on)
        self._bells = screen.bells
        place = f"\x1b[{cursor.row - top + 1};{min(cursor.col + 1, cols)}H"
        if cursor.visible:
            place += "\x1b[?25h"
        if not parts and place == self._cursor:
            return ""
        self._cursor = place
        # With wrapping off, a character that the viewer draws wider than we counted cannot spill into the next row.
        return "".join(["\x1b[?25l\x1b[?7l\x1b[0m", *parts, "\x1b[?7h", place])

    def _scrolled_off(self, screen: Screen) -> list[str]:
        (cols, rows), before, self._scrolled = self.size, self._scrolled, screen.scrolled
        count = min(screen.scrolled - before, len(screen.scrollback), _MAX_SCROLLED_LINES)
        if count <= 0:
            return []
        self._shown = [None] * rows
        lines = itertools.islice(screen.scrollback, len(screen.scrollback) - count, None)
        # Each is drawn on the top row and pushed off it. The region keeps a status bar below from moving.
        return [f"\x1b[1;{rows}r", *(f"\x1b[H\x1b[2K{row_text(line, cols)}\x1b[{rows}H\n" for line in lines), "\x1b[r"]


def row_text(line: avt.Line, cols: int) -> str:
    parts, style = [], ""
    for column, cell in enumerate(line.cells[:cols]):
        if cell.width and column + cell.width <= cols:
            pen = cell.pen
            wanted = "" if pen.is_default() else _style(pen)
            if wanted != style:
                parts.append(f"\x1b[0{wanted}m")
                style = wanted
            character = cell.char
            parts.append(character if " " <= character <= "~" else _CONTROL.sub(" ", character))
    return "".join(parts) + "\x1b[0m" if style else "".join(parts).rstrip(" ")


def _style(pen: avt.Pen) -> str:
    codes = [f";{code}" for name, code in _ATTRIBUTES.items() if getattr(pen, name)]
    for base, colour in ((30, pen.foreground), (40, pen.background)):
        if isinstance(colour, avt.Color.RGB):
            codes.append(f";{base + 8};2;{colour[0]};{colour[1]};{colour[2]}")
        elif isinstance(colour, avt.Color.Indexed):
            index = colour[0]
            codes.append(
                f";{base + index}" if index < 8 else f";{base + 52 + index}" if index < 16 else f";{base + 8};5;{index}"
            )
    return "".join(codes)
