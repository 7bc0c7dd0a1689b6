"""Copying an open file's content and extended attributes, on any platform."""

import errno
import os
import sys
from collections.abc import Mapping

from ...guest.shared import inodes

_CHUNK_BYTES = 1 << 20
# For less, asking about holes and sharing blocks take longer than they save.
_SMALL_BYTES = 16 << 10
_CANNOT_COPY = (errno.EXDEV, errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM)
_CANNOT_SET = (errno.ENOTSUP, errno.ENODATA, errno.EPERM, errno.EACCES, errno.EINVAL, errno.E2BIG, errno.ERANGE)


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


def attributes_of(fd: int) -> dict[str, bytes]:
    """Returns a file's `user.*` attributes and ACLs. Capabilities are left out, like set-id bits."""
    if sys.platform != "linux":
        return {}
    try:
        return {name: value for name, value in inodes.attributes(fd).items() if not name.startswith("security.")}
    except OSError as error:
        if error.errno not in _CANNOT_SET:  # one was removed meanwhile, or may not be read
            raise
        return {}


def set_attributes(fd: int, attributes: Mapping[str, bytes | None]) -> None:
    """Sets the attributes that the file system can hold. None removes one."""
    if sys.platform != "linux":
        return
    for name, value in attributes.items():
        try:
            if value is None:
                os.removexattr(fd, name)
            elif name.startswith(("user.", "system.posix_acl_")):
                os.setxattr(fd, name, value)
        except OSError as error:
            if error.errno not in _CANNOT_SET:
                raise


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
