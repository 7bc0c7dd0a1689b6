"""Keeps the files that cover /proc/meminfo and /proc/stat current, and does no work while nobody reads them.

The guest holds a lease on each. The kernel then makes a program that opens the file wait, and signals the guest, which
writes the present figures and gives the lease up. It can take another only once the file is closed, so until then it
rewrites the file on a timer, which is what `top` needs.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import fcntl
import os

from ..shared.locations import LIVE_PROC_FILES
from . import loop, users

_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 0.5

_signalled = loop.Condition()


def keep_current() -> None:
    """Starts tasks that open the files at the loop's first turn, while the guest is still root."""
    _signal.signal(_signal.SIGIO, lambda *_: _signalled.notify())
    for path in LIVE_PROC_FILES:
        if os.stat(path).st_dev != os.stat("/proc").st_dev:
            loop.Task(_serve(path))


async def _serve(path: str) -> None:
    fd = os.open(path, os.O_RDWR)
    fixed = os.read(fd, 4096).decode()

    def refresh() -> None:
        try:
            from . import figures

            text = figures.render(path, fixed).encode()
            os.pwrite(fd, text, 0)
            os.ftruncate(fd, len(text))
        except Exception:  # the reader must not be left waiting, and the last figures will do
            pass

    while True:
        pause = _FIRST_PAUSE
        while not _set_lease(fd, fcntl.F_WRLCK):
            refresh()
            await loop.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)
        await _signalled.until(lambda: fcntl.fcntl(fd, fcntl.F_GETLEASE) != fcntl.F_WRLCK)
        refresh()
        _set_lease(fd, fcntl.F_UNLCK)
        await loop.sleep(_FIRST_PAUSE)


def _set_lease(fd: int, kind: int) -> bool:
    try:
        with users.ActingAs(users.ROOT):  # only the file's owner may
            fcntl.fcntl(fd, fcntl.F_SETLEASE, kind)
    except OSError:
        return False
    return True
