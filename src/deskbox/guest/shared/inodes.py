"""File system calls that every snapshot store needs and `os` lacks."""

import contextlib
import ctypes
import errno
import os
from collections.abc import Iterator

_WAIT_THEN_WRITE = 1 | 2

_libc = ctypes.CDLL(None, use_errno=True)


@contextlib.contextmanager
def closing(fd: int) -> Iterator[int]:
    try:
        yield fd
    finally:
        os.close(fd)


def attributes(file: int | str) -> dict[str, bytes]:
    """Returns a file's extended attributes, except overlayfs's own and the security module's labels."""
    try:
        names = sorted(os.listxattr(file))
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return {}
    wanted = (name for name in names if name.startswith(("user.", "system.posix", "security.capability")))
    return {name: os.getxattr(file, name) for name in wanted if not name.startswith("user.overlay.")}


def start_writeback(fd: int) -> None:
    """Starts writeback. Otherwise later writes through a shared mapping would not change the file's times."""
    _libc.sync_file_range(fd, ctypes.c_int64(0), ctypes.c_int64(0), _WAIT_THEN_WRITE)


def flush_file_system(fd: int) -> None:
    if not hasattr(_libc, "syncfs"):  # macOS
        os.sync()
    elif _libc.syncfs(fd) < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"flushing the disk: {os.strerror(number)}")


def next_data(fd: int, start: int) -> int:
    """Returns the offset of the next data after a hole, so that a huge sparse file is not read byte by byte."""
    try:
        return os.lseek(fd, start, os.SEEK_DATA)
    except OSError as error:
        return 1 << 63 if error.errno == errno.ENXIO else start
