"""Replacing a file's content atomically, keeping its owner, mode, hard links and extended attributes."""

from __future__ import annotations

import errno
import os
import stat
import sys

from .protocol import CHUNK, GuestError

TEMP_PREFIX, NEW_TEMP_PREFIX = ".deskbox-", ".deskbox-new-"
"""How the temporary file's name starts, for an existing file and a new one. A watch recognises it by this."""
XATTR_PREFIX = "user."
_MAX_CACHED, _FLUSH_EVERY = 64 << 20, 8 << 20


def version_of(info: os.stat_result) -> str:
    return f"{info.st_ino}:{info.st_size}:{info.st_mtime_ns}"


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
    """New content for `path`, written to `fd`. Until `commit`, the old file is untouched."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._attributes: tuple[dict[str, str], str] | None = None
        self._is_in_same_folder = True
        self._next_flush = _MAX_CACHED
        prefix = TEMP_PREFIX if self._existing() else NEW_TEMP_PREFIX
        self._temp = os.path.join(os.path.dirname(path), f"{prefix}{os.urandom(6).hex()}.part")
        if prefix == TEMP_PREFIX and not os.access(os.path.dirname(path), os.W_OK):  # only the file is writable
            self._is_in_same_folder, self._temp = False, os.path.join("/tmp", os.path.basename(self._temp))
        self.fd = os.open(self._temp, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)

    def __enter__(self) -> AtomicWrite:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.fd)
        try:
            os.unlink(self._temp)
        except FileNotFoundError:
            pass

    def set_attributes(self, values: dict[str, str], replacing: str) -> None:
        """Sets attributes on the temporary file at once, so that any that do not fit fail before the upload."""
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

    def commit(self, mode: int | None, if_version: str | None) -> bool:
        """Returns whether the file is new."""
        old = self._existing()
        if if_version is not None and (old is None or version_of(old) != if_version):
            raise GuestError("changed", "it changed meanwhile")
        if old is None:
            os.fchmod(self.fd, 0o644 if mode is None else mode)
            self._rename()
        elif old.st_nlink > 1 or not self._is_in_same_folder or not self._replace(old, mode):
            self._overwrite(mode)
        return old is None

    def _existing(self) -> os.stat_result | None:
        try:
            info = os.stat(self._path)
        except FileNotFoundError:
            return None
        require_regular_file(info)
        if not os.access(self._path, os.W_OK):  # a rename would get round the file's own protection
            raise OSError(errno.EACCES, "the file is read-only")
        return info

    def _replace(self, old: os.stat_result, mode: int | None) -> bool:
        """Renames over the old file. Returns False if its owner cannot be kept, or it is a mount point."""
        try:
            temp = os.fstat(self.fd)
            if (temp.st_uid, temp.st_gid) != (old.st_uid, old.st_gid):
                os.fchown(self.fd, old.st_uid, old.st_gid)
            os.fchmod(self.fd, stat.S_IMODE(old.st_mode) if mode is None else mode)
            self._copy_attributes()
            self._rename()
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO):
                raise
            return False
        return True

    def _copy_attributes(self) -> None:
        if sys.platform == "linux":
            for name in os.listxattr(self._path):
                if not name.startswith("security."):  # the system sets those itself
                    os.setxattr(self.fd, name, os.getxattr(self._path, name))
        if self._attributes:
            set_attributes(self.fd, *self._attributes)

    def _rename(self) -> None:
        os.fsync(self.fd)
        os.rename(self._temp, self._path)

    def _overwrite(self, mode: int | None) -> None:
        """Writes in place, for every hard link. Space is allocated first, so a full disk leaves the old content."""
        size = os.fstat(self.fd).st_size
        with open(self._path, "r+b") as target:
            old_size = os.fstat(target.fileno()).st_size
            if size > old_size and sys.platform == "linux":
                try:
                    os.posix_fallocate(target.fileno(), 0, size)
                except OSError:
                    target.truncate(old_size)
                    raise
            if self._attributes:
                set_attributes(target.fileno(), *self._attributes)
            for offset in range(0, size, CHUNK):
                target.write(os.pread(self.fd, CHUNK, offset))
            target.truncate()
            os.fsync(target.fileno())
            if mode is not None:
                os.fchmod(target.fileno(), mode)
