"""Opening and resizing pseudo-terminals."""

import fcntl
import os
import struct
import termios

_IUTF8 = 0x4000

behind_sudo: dict[int, tuple[int, int]] = {}
"""For the process group of each sudo whose command has its own terminal: the slave of that, and the command's pid."""


def open_pair(cols: int, rows: int) -> tuple[int, int]:
    """Returns the master and slave descriptors."""
    master, slave = os.openpty()
    try:
        modes = termios.tcgetattr(slave)
        modes[0] |= _IUTF8  # so that Backspace erases a whole character
        termios.tcsetattr(slave, termios.TCSANOW, modes)
        resize(master, cols, rows)
    except BaseException:
        os.close(master)
        os.close(slave)
        raise
    return master, slave


def resize(master: int, cols: int, rows: int) -> None:
    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", rows, cols, 0, 0))
