"""Replacing a file's content in one step, keeping all else about it."""

from __future__ import annotations

import errno
import os
import stat
import sys

from ..ops.file_info import set_attributes
from .protocol import CHUNK, Refusal

DRAFT, DRAFT_OF_NEW = ".deskbox-", ".deskbox-new-"
"""How a draft's name starts, by which a watch knows it."""
_KEPT_IN_CACHE, _FLUSH_EVERY = 64 << 20, 8 << 20


def version_of(info: os.stat_result) -> str:
    return f"{info.st_ino}:{info.st_size}:{info.st_mtime_ns}"


class Replacement:
    """New content for `path`, written to `fd`. Until `commit`, the old file is untouched."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._attributes: tuple[dict[str, str], str] | None = None
        self._is_beside = True
        self._next_flush = _KEPT_IN_CACHE
        prefix = DRAFT if self._existing() else DRAFT_OF_NEW
        self._draft = os.path.join(os.path.dirname(path), f"{prefix}{os.urandom(6).hex()}.part")
        if prefix == DRAFT and not os.access(os.path.dirname(path), os.W_OK):  # the file is ours, its folder is not
            self._is_beside, self._draft = False, os.path.join("/tmp", os.path.basename(self._draft))
        self.fd = os.open(self._draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)

    def __enter__(self) -> Replacement:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.fd)
        try:
            os.unlink(self._draft)
        except FileNotFoundError:
            pass

    def set_attributes(self, values: dict[str, str], replacing: str) -> None:
        """The draft gets them at once, so that ones which do not fit are refused before the content comes."""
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
            raise Refusal("changed", "it changed meanwhile")
        if old is None:
            os.fchmod(self.fd, 0o644 if mode is None else mode)
            self._rename()
        elif old.st_nlink > 1 or not self._is_beside or not self._replace(old, mode):
            self._overwrite(mode)
        return old is None

    def _existing(self) -> os.stat_result | None:
        try:
            info = os.stat(self._path)
        except FileNotFoundError:
            return None
        if stat.S_ISDIR(info.st_mode):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if not stat.S_ISREG(info.st_mode):
            raise Refusal("invalid", "it is a device, pipe or socket; use a command for it")
        if not os.access(self._path, os.W_OK):  # a rename would get round the file's own protection
            raise OSError(errno.EACCES, "the file is read-only")
        return info

    def _replace(self, old: os.stat_result, mode: int | None) -> bool:
        """False when a new file cannot stand in for the old: its owner cannot be kept, or it is a mount point."""
        try:
            draft = os.fstat(self.fd)
            if (draft.st_uid, draft.st_gid) != (old.st_uid, old.st_gid):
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
        os.rename(self._draft, self._path)

    def _overwrite(self, mode: int | None) -> None:
        """In place, which every hard link sees. The space is claimed first, so a full disk leaves the old content."""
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
