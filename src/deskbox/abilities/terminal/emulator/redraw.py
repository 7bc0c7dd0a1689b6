"""Bringing a person's terminal to a screen's state, so that the program's own output can go on from there."""

import re

from .renderer import row_text
from .screen import Screen

# The emulator's dump uses 8-bit CSI, REP and colours with colons, which not every terminal knows.
_REPEAT = re.compile(r"(.)\x1b\[(\d+)b")
_STYLE = re.compile(r"\x1b\[[\d;:]*m")
_UNFINISHED = re.compile(r"\x1b(?:\[[0-?]*[ -/]*|[\]PX^_][^\x1b]*|[ -/]*)\Z")


def redraw(screen: Screen) -> bytes:
    """Returns the scrollback, the screen and the modes. What the terminal showed goes into its own scrollback."""
    cols, rows = screen.vt.size
    history = "".join(f"{row_text(line, cols)}\r\n" for line in screen.scrollback)
    dump = screen.vt.dump().replace("\x9b", "\x1b[").replace("\x9d", "\x1b]").replace("\x90", "\x1bP")
    dump = _REPEAT.sub(lambda found: found[1] * (int(found[2]) + 1), dump)
    dump = _STYLE.sub(lambda found: found[0].replace(":", ";"), dump)
    # The dump ends with the start of any sequence that the output has only begun.
    end = unfinished.start() if (unfinished := _UNFINISHED.search(dump)) else len(dump)
    drawing = "\r" + history + "\n" * (rows - 1) + "\x1b[H\x1b[J" + dump[:end]
    return (screen.modes.around(drawing) + dump[end:]).encode() + screen.undrawn
