"""The user's own terminal, while `attach` or `replay` draws in it."""

import contextlib
import os
import termios
import tty
from collections.abc import Iterator

from ..abilities.terminal.emulator.modes import RESET


def size() -> tuple[int, int]:
    cols, rows = os.get_terminal_size(1)
    return cols or 80, rows or 24


def write(data: str | bytes) -> None:
    view = memoryview(data.encode() if isinstance(data, str) else data)
    while view:
        view = view[os.write(1, view) :]


@contextlib.contextmanager
def raw_screen() -> Iterator[None]:
    """Puts the terminal in raw mode with a blank screen, and restores the mode afterwards.

    What was on the screen goes into the scrollback, and what is drawn stays on it.
    """
    saved_mode = termios.tcgetattr(0)
    try:
        tty.setraw(0, termios.TCSADRAIN)
        write("\n" * size()[1] + "\x1b[H")
        yield
    finally:
        with contextlib.suppress(OSError, termios.error):  # the window may have been closed
            try:
                # CAN first, in case a signal cut a sequence short.
                write(f"\x18\x1b7\x1b[r\x1b8{RESET}\r\n\x1b[J")
            finally:
                termios.tcsetattr(0, termios.TCSAFLUSH, saved_mode)
