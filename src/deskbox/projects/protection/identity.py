"""Knowing a file or folder again after a rename, without taking a later one with the same inode number for it."""

import ctypes
import os
import struct

_statx = getattr(ctypes.CDLL(None), "statx", None)
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800
_STATX_BYTES, _BTIME_OFFSET = 256, 80


def identify(path: str) -> str:
    """Returns the inode number, with the time of creation if the file system has it. Empty if nothing is there."""
    try:
        info = os.lstat(path)
    except (OSError, ValueError):
        return ""
    born, found = getattr(info, "st_birthtime", None), ctypes.create_string_buffer(_STATX_BYTES)
    has_answer = _statx and _statx(_AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, found) == 0
    if has_answer and struct.unpack_from("I", found)[0] & _STATX_BTIME:
        seconds, nanoseconds = struct.unpack_from("qI", found, _BTIME_OFFSET)
        born = seconds * 10**9 + nanoseconds
    return f"{info.st_ino}@{born}" if born else str(info.st_ino)


def is_unique(identity: str) -> bool:
    """Returns whether no other file can get this identity once its own is deleted."""
    return "@" in identity
