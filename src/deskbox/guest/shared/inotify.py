"""A binding to Linux's inotify."""

import ctypes
import os
import struct
from collections.abc import Callable

MODIFY, ATTRIB, CLOSE_WRITE, MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x2, 0x4, 0x8, 0x40, 0x80, 0x100, 0x200
DELETE_SELF, MOVE_SELF, OVERFLOW, IGNORED, IS_FOLDER = 0x400, 0x800, 0x4000, 0x8000, 0x40000000

Event = tuple[int, int, int, str]
"""A watch descriptor, a mask, a cookie that pairs the halves of a move, and a name."""

_ONLY_FOLDER, _DONT_FOLLOW, _NOT_UNLINKED = 0x1000000, 0x2000000, 0x4000000
_CHANGES = MODIFY | ATTRIB | MOVED_FROM | MOVED_TO | CREATE | DELETE | DELETE_SELF | MOVE_SELF
_HEAD = struct.Struct("iIII")
_READS_AT_ONCE = 16

_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


class Inotify:
    """A process should use one instance, because a user of the host has only 128."""

    def __init__(self, on_events: Callable[[list[Event]], None]) -> None:
        self.fd = _checked(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self._on_events = on_events

    def add(self, folder: str, more_events: int = 0) -> int:
        """Watches a directory and returns its watch descriptor, which is the same each time."""
        wanted = _CHANGES | more_events | _ONLY_FOLDER | _DONT_FOLLOW | _NOT_UNLINKED
        return _checked(_libc.inotify_add_watch(self.fd, os.fsencode(folder), wanted))

    def remove(self, number: int) -> None:
        _libc.inotify_rm_watch(self.fd, number)

    def collect(self) -> None:
        for _ in range(_READS_AT_ONCE):
            try:
                data, at, events = os.read(self.fd, 1 << 16), 0, []
            except BlockingIOError:
                return
            while at < len(data):
                number, mask, cookie, length = _HEAD.unpack_from(data, at)
                at += _HEAD.size + length
                events.append((number, mask, cookie, os.fsdecode(data[at - length : at].rstrip(b"\0"))))
            self._on_events(events)
