"""File system calls that every snapshot store needs and `os` lacks."""

import contextlib
import ctypes
import errno
import os
import sys
from collections.abc import Iterator

_WAIT_THEN_WRITE = 1 | 2
_CHUNK_BYTES = 1 << 20
# For less, asking about holes and sharing blocks take longer than they save.
_SMALL_BYTES = 16 << 10
_CANNOT_COPY = (errno.EXDEV, errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM)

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


def copy_content(source: int, target: int, size: int) -> None:
    """Copies content to an empty file. Holes stay holes, and a file system that can share blocks does."""
    start = written = os.pwrite(target, os.pread(source, size, 0), 0) if size <= _SMALL_BYTES else 0
    while start < size:
        start, end = _next_extent(source, start, size)
        while start < end and (copied := _copy_range(source, target, start, end - start)):
            written = start = start + copied
        start = max(start, end)
    if written != size:
        os.ftruncate(target, size)


def _next_extent(fd: int, start: int, size: int) -> tuple[int, int]:
    try:
        start = os.lseek(fd, start, os.SEEK_DATA)
        return start, min(size, os.lseek(fd, start, os.SEEK_HOLE))
    except OSError as error:
        return size if error.errno == errno.ENXIO else start, size


def _copy_range(source: int, target: int, start: int, count: int) -> int:
    if sys.platform == "linux":
        try:
            return os.copy_file_range(source, target, count, start, start)
        except OSError as error:
            if error.errno not in _CANNOT_COPY:
                raise
    return os.pwrite(target, os.pread(source, min(count, _CHUNK_BYTES), start), start)
