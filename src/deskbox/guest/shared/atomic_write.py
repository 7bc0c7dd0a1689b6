"""Replacing a file's content atomically, keeping its owner, mode, hard links and extended attributes."""

from __future__ import annotations

import errno
import os
import stat
import sys
import time

from .protocol import GuestError
from .staging import NEW_TEMP_PREFIX, TEMP_PREFIX, Uninterrupted, UnnamedFile, temp_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

XATTR_PREFIX = "user."
_MAX_CACHED, _FLUSH_EVERY = 64 << 20, 8 << 20


def set_attributes(fd: int, attributes: dict[str, str], replacing: str) -> None:
    """Sets extended attributes, after removing those whose names start with `replacing`."""
    try:
        if sys.platform != "linux":
            raise OSError(errno.ENOTSUP, "")
        for name in os.listxattr(fd):
            if name.startswith(XATTR_PREFIX + replacing):
                os.removexattr(fd, name)
        for name, value in attributes.items():
            os.setxattr(fd, XATTR_PREFIX + name, value.encode())
    except OSError as error:
        if error.errno in (errno.ERANGE, errno.E2BIG):
            raise GuestError("invalid", "an attribute's name or value is too long") from None
        if error.errno != errno.ENOTSUP:
            raise
        if attributes:
            raise GuestError("invalid", "its file system has no extended attributes") from None


def require_regular_file(info: os.stat_result) -> None:
    if stat.S_ISDIR(info.st_mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    if not stat.S_ISREG(info.st_mode):
        raise GuestError("invalid", "it is a device, pipe or socket; use a command for it")


class AtomicWrite:
    """New content for `path`, written to `fd`. Until `commit`, the old file is untouched and the new has no name."""

    def __init__(self, path: str) -> None:
        self._path, folder = path, os.path.dirname(path)
        self._attributes: tuple[dict[str, str], str] | None = None
        self._next_flush = _MAX_CACHED
        exists = self._existing() is not None
        self._is_in_same_folder = not exists or os.access(folder, os.W_OK)  # else only the file is writable
        folder = folder if self._is_in_same_folder else "/tmp"
        self._temp = os.path.join(folder, temp_name(TEMP_PREFIX if exists else NEW_TEMP_PREFIX))
        self._file = UnnamedFile(folder)
        self.fd = self._file.fd

    def __enter__(self) -> AtomicWrite:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.fd)

    def set_attributes(self, values: dict[str, str], replacing: str) -> None:
        """Sets attributes on the temporary file at once, so that any that do not fit fail before the upload."""
        if self._file.can_link:
            set_attributes(self.fd, values, replacing)
        self._attributes = values, replacing

    def write_behind(self, size: int) -> None:
        """Sends a large file to the disk as it arrives, so it neither fills the cache nor ends in one long flush."""
        if size >= self._next_flush and sys.platform == "linux":
            self._next_flush = size + _FLUSH_EVERY
            try:
                os.posix_fadvise(self.fd, 0, 0, os.POSIX_FADV_DONTNEED)
            except OSError:  # it is only a hint, and `commit` flushes all
                pass

    def commit(self, mode: int | None) -> bool:
        """Returns whether the file is new."""

        def rename(temp: str) -> bool:
            os.rename(temp, self._path)
            return True

        old = self._existing()
        if old is None:
            self._with_name(lambda fd: self._set_metadata(fd, None, 0o644 if mode is None else mode), rename)
        elif not self.replace(old, mode, rename):
            with open(self._path, "r+b") as target:
                self.overwrite(target.fileno())
                if mode is not None:
                    os.fchmod(target.fileno(), mode)
        return old is None

    def replace(self, old: os.stat_result, mode: int | None, move: Callable[[str], bool]) -> bool:
        """Has `move` put the new file in the old one's place.

        Returns False if the old one has to stay: it has other links, is a mount point, or has an owner we cannot keep.
        """
        if old.st_nlink > 1 or not self._is_in_same_folder:
            return False
        mode = stat.S_IMODE(old.st_mode) if mode is None else mode
        try:
            return self._with_name(lambda fd: self._set_metadata(fd, old, mode), move)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO):
                raise
            return False

    def overwrite(self, target: int, check: Callable[[], None] = lambda: None) -> None:
        """Writes into the old file, right after `check`. Space is allocated first, so a full disk changes nothing.

        A crash could tear the file now, so the whole new content stays beside it, flushed, until the end.
        """

        def write(_: str) -> bool:
            size = os.lseek(self.fd, 0, os.SEEK_END)
            check()
            old_size = os.fstat(target).st_size
            if size > old_size and sys.platform == "linux":
                try:
                    os.posix_fallocate(target, 0, size)
                except OSError:
                    os.ftruncate(target, old_size)
                    raise
            if self._attributes:
                set_attributes(target, *self._attributes)
            self._file.copy_to(target)
            if size < old_size:
                os.ftruncate(target, size)
            os.fsync(target)
            return True

        self._temp = os.path.join(os.path.dirname(self._temp), f"{TEMP_PREFIX}rescue-{os.urandom(6).hex()}")
        self._with_name(lambda _: None, write)

    def _existing(self) -> os.stat_result | None:
        try:
            info = os.stat(self._path)
        except FileNotFoundError:
            return None
        require_regular_file(info)
        if not os.access(self._path, os.W_OK):  # a rename would get round the file's own protection
            raise OSError(errno.EACCES, "the file is read-only")
        return info

    def _with_name(self, set_metadata: Callable[[int], None], use: Callable[[str], bool]) -> bool:
        """Flushes the content, and gives it a temporary name for as long as `use` runs."""

        def finish(fd: int) -> None:
            set_metadata(fd)
            os.fsync(fd)

        with Uninterrupted():
            try:
                self._file.save_as(self._temp, finish)
                return use(self._temp)
            finally:
                if os.path.lexists(self._temp):
                    os.unlink(self._temp)

    def _set_metadata(self, fd: int, old: os.stat_result | None, mode: int) -> None:
        try:
            # The file changes now, however long ago its last byte came. Nor is it then taken for one being appended to.
            os.utime(fd, ns=(time.time_ns(),) * 2)
        except PermissionError:  # the file system gives every file the same owner
            pass
        new = os.fstat(fd)
        if old and (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
            os.fchown(fd, old.st_uid, old.st_gid)
        os.fchmod(fd, mode)
        if old and sys.platform == "linux":
            for name in os.listxattr(self._path):
                if not name.startswith("security."):  # the system sets those itself
                    os.setxattr(fd, name, os.getxattr(self._path, name))
        if self._attributes:
            set_attributes(fd, *self._attributes)
