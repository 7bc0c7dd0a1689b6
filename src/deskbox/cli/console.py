"""The user's own terminal and signals, while a box's program or a recording has them."""

import contextlib
import os
import select
import signal
import termios
import tty
from collections.abc import Callable, Iterable, Iterator

from ..abilities.terminal.emulator.modes import RESET


def size() -> tuple[int, int]:
    cols, rows = os.get_terminal_size(1)
    return cols or 80, rows or 24


def write(data: str | bytes, fd: int = 1) -> None:
    view = memoryview(data.encode() if isinstance(data, str) else data)
    while view:
        try:
            view = view[os.write(fd, view) :]
        except BlockingIOError:  # another program that shares the descriptor has made it non-blocking
            select.select([], [fd], [])


def shell_exit_code(exit_code: int) -> int:
    """Turns minus a signal's number into what a shell reports."""
    return exit_code if exit_code >= 0 else 128 - exit_code


@contextlib.contextmanager
def handling(numbers: Iterable[int], handler: Callable[[int], None]) -> Iterator[None]:
    """Handles signals during its block, other than those that are ignored, as under `nohup`."""
    wanted = (number for number in numbers if signal.getsignal(number) != signal.SIG_IGN)
    before = {number: signal.signal(number, lambda received, _: handler(received)) for number in wanted}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


@contextlib.contextmanager
def raw_mode() -> Iterator[None]:
    """Puts the terminal in raw mode. Input that is unread at the end is dropped, as it may answer a box's query."""
    saved_mode = termios.tcgetattr(0)
    try:
        tty.setraw(0, termios.TCSADRAIN)
        yield
    finally:
        with contextlib.suppress(termios.error):  # the window may have been closed
            termios.tcsetattr(0, termios.TCSAFLUSH, saved_mode)


@contextlib.contextmanager
def raw_screen() -> Iterator[None]:
    """Like `raw_mode`, with a blank screen.

    What was on the screen goes into the scrollback, and what is drawn stays on it.
    """
    with raw_mode():
        try:
            write("\n" * size()[1] + "\x1b[H")
            yield
        finally:
            with contextlib.suppress(OSError):
                # CAN first, in case a signal cut a sequence short.
                write(f"\x18\x1b7\x1b[r\x1b8{RESET}\r\n\x1b[J")
