"""The system calls for namespaces and mounts that Python lacks."""

from __future__ import annotations

import ctypes
import os
import re
import struct

from .inodes import closing

MS_PRIVATE = 0x40000

# Numbers from 424 up are the same on every architecture.
_OPEN_TREE, _MOVE_MOUNT, _FSOPEN, _FSCONFIG, _FSMOUNT, _MOUNT_SETATTR = 428, 429, 430, 431, 432, 442
_AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH, _AT_RECURSIVE = 0x100, 0x1000, 0x8000
_OPEN_TREE_CLONE, _CLOSE_ON_EXEC = 1, 1
_SET_STRING, _CREATE = 1, 6
_MOVE_BETWEEN_DESCRIPTORS = 0x4 | 0x40
_ATTR_RDONLY, _ATTR_NOSUID, _ATTR_NODEV, _ATTR_IDMAP = 1, 2, 4, 0x100000

libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int, action: str) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{action}: {os.strerror(number)}")
    return result


def syscall(action: str, *args: int | bytes) -> int:
    return checked(libc.syscall(*(ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args)), action)


def mount_points(mountinfo: str | int) -> set[str]:
    with open(mountinfo, "rb") as table:
        escaped = [line.split(b" ")[4] for line in table]
    return {os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), path)) for path in escaped}


def setns(fd: int) -> None:
    checked(libc.setns(fd, 0), "entering a namespace")


def clone_tree(fd: int, *, recursive: bool = True) -> int:
    """Returns a detached copy of the mounts at and below `fd`."""
    flags = (
        _OPEN_TREE_CLONE | os.O_CLOEXEC | _AT_EMPTY_PATH | _AT_SYMLINK_NOFOLLOW | (_AT_RECURSIVE if recursive else 0)
    )
    return syscall("copying a mount", _OPEN_TREE, fd, b"", flags)


def new_tmpfs(*, read_only: bool = True) -> int:
    """Returns a detached, empty file system."""
    action, flags = "mounting tmpfs", _ATTR_NOSUID | _ATTR_NODEV | (_ATTR_RDONLY if read_only else 0)
    with closing(syscall(action, _FSOPEN, b"tmpfs", _CLOSE_ON_EXEC)) as context:
        syscall(action, _FSCONFIG, context, _SET_STRING, b"mode", b"755", 0)
        syscall(action, _FSCONFIG, context, _CREATE, 0, 0, 0)
        return syscall(action, _FSMOUNT, context, _CLOSE_ON_EXEC, flags)


def restrict_tree(tree: int, *, read_only: bool, id_map: int | None = None) -> None:
    """Makes a mount tree nosuid and nodev, and private, as the host's later mounts would arrive unrestricted."""
    flags = _ATTR_NOSUID | _ATTR_NODEV | (_ATTR_RDONLY if read_only else 0) | (0 if id_map is None else _ATTR_IDMAP)
    attributes = struct.pack("=4Q", flags, 0, MS_PRIVATE, id_map or 0)
    syscall("restricting a mount", _MOUNT_SETATTR, tree, b"", _AT_EMPTY_PATH | _AT_RECURSIVE, attributes, 32)


def attach_tree(tree: int, target: int) -> None:
    syscall("attaching a mount", _MOVE_MOUNT, tree, b"", target, b"", _MOVE_BETWEEN_DESCRIPTORS)
