"""A folder that a box can write. Every path in it is opened one name at a time, and no symlink is followed."""

import contextlib
import errno
import io
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

from ...guest.shared.inodes import closing
from ...guest.shared.staging import TEMP_PREFIX, temp_name
from ...guest.shared.tree_format import is_under as is_under
from .watch import Watch

VANISHED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)
"""The errors of a path that is gone, or that now has a file or a symlink where a folder was."""
MAX_PATH_LENGTH = 4000
"""A walk goes no deeper, as a box could nest folders without end."""

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# Opening a named pipe must not wait for a writer.
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY

Stamp = tuple[int, ...] | None


def stamp_of(info: os.stat_result | None) -> Stamp:
    """Returns the metadata that shows a path's change. A folder has only its mode, as each entry has its own stamp."""
    if info is None:
        return None
    if stat.S_ISDIR(info.st_mode):
        return (info.st_mode,)
    return info.st_mode, info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def parents(path: str) -> list[str]:
    """Returns the folders on the way to `path`, outermost first, without the top."""
    return [path[:end] for end, mark in enumerate(path) if mark == "/"]


class Listing(NamedTuple):
    """One folder of a walk. Remove entries from `entries` to keep the walk out of them."""

    path: str
    fd: int
    """The open folder, until the walk goes on."""
    entries: dict[str, os.DirEntry[str]]


class Folder:
    """Paths are relative, with `/` between names, and the empty path is the folder itself."""

    def __init__(self, path: str | Path) -> None:
        """Opens a folder whose path has no symlink in it."""
        self.path = str(path)
        with closing(os.open("/", _FOLDER)) as root:
            self.fd = _descend(root, [name for name in self.path.split("/") if name], searching=True)
        self.info = os.fstat(self.fd)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        os.close(self.fd)

    def opened(self, path: str) -> contextlib.AbstractContextManager[int]:
        """Opens a folder. Raises OSError, with an errno in VANISHED if there is none."""
        return closing(_descend(self.fd, _names(path)))

    @contextlib.contextmanager
    def parent(self, path: str) -> Iterator[tuple[int, str]]:
        """Yields the open folder that holds `path`, and its name there."""
        *folders, name = _names(path) or ["."]
        with closing(_descend(self.fd, folders)) as fd:
            yield fd, name

    def stat(self, path: str) -> os.stat_result | None:
        with ignore_vanished(), self.parent(path) as (fd, name):
            return os.lstat(name, dir_fd=fd)
        return None

    def open(self, path: str) -> io.BufferedReader:
        """Opens a regular file for reading. Anything else raises OSError with an errno in VANISHED."""
        with self.parent(path) as (fd, name):
            return open_file(fd, name)

    def read(self, path: str, limit: int) -> bytes | None:
        """Returns a regular file's content, or None if there is none. Raises EFBIG past `limit` bytes."""
        with ignore_vanished(), self.open(path) as file:
            size = os.fstat(file.fileno()).st_size
            if size > limit:
                raise OSError(errno.EFBIG, os.strerror(errno.EFBIG), path)
            return os.pread(file.fileno(), size, 0)
        return None

    def readlink(self, path: str) -> str:
        with self.parent(path) as (fd, name):
            return os.readlink(name, dir_fd=fd)

    def walk(self, start: str = "", watch: Watch | None = None, closed: list[str] | None = None) -> Iterator[Listing]:
        """Yields `start` and each folder below it, parents first. Nothing is yielded if `start` is no folder.

        Each is added to `watch` before it is listed, so that no change is missed. Those that this user may not read,
        or that lie too deep, are added to `closed`.
        """
        pending = [start]
        while pending:
            path = pending.pop()
            with contextlib.ExitStack() as stack:
                try:
                    if len(path) > MAX_PATH_LENGTH:
                        raise PermissionError
                    fd = stack.enter_context(self.opened(path))
                    if watch:
                        watch.add(path, fd)
                    with os.scandir(fd) as listing:
                        entries = {entry.name: entry for entry in listing}
                except OSError as error:
                    if not isinstance(error, PermissionError) and error.errno not in VANISHED:
                        raise
                    if closed is not None and isinstance(error, PermissionError):
                        closed.append(path)
                    continue
                yield Listing(path, fd, entries)
                pending += [join(path, name) for name, entry in entries.items() if entry.is_dir(follow_symlinks=False)]

    def make_folders(self, path: str) -> None:
        """Creates the missing folders of `path`. They belong to this folder's owner."""
        for each in (*parents(path), path) if path else ():
            with contextlib.suppress(FileExistsError), self.parent(each) as (fd, name):
                os.mkdir(name, 0o755, dir_fd=fd)
                self.give_to_owner(name, fd)

    def write(self, path: str, data: bytes, mode: int = 0o644) -> None:
        """Replaces or creates a file in one step, without flushing it. It belongs to this folder's owner."""
        self.make_folders(path.rpartition("/")[0])
        with self.parent(path) as (fd, name):
            draft = temp_name(TEMP_PREFIX)
            try:
                with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=fd), "wb") as file:
                    file.write(data)
                    os.fchmod(file.fileno(), mode)
                self.give_to_owner(draft, fd)
                os.rename(draft, name, src_dir_fd=fd, dst_dir_fd=fd)
            except BaseException:
                with contextlib.suppress(OSError):
                    os.unlink(draft, dir_fd=fd)
                raise

    def remove(self, path: str) -> None:
        """Deletes a path with all that is below it, if it exists."""
        with ignore_vanished(), self.parent(path) as (fd, name):
            if stat.S_ISDIR(os.lstat(name, dir_fd=fd).st_mode):
                shutil.rmtree(name, dir_fd=fd)
            else:
                os.unlink(name, dir_fd=fd)

    def give_to_owner(self, name: str, dir_fd: int) -> None:
        if os.geteuid() == 0:  # no other user can, and what they create is their own
            os.chown(name, self.info.st_uid, self.info.st_gid, dir_fd=dir_fd, follow_symlinks=False)


def open_file(dir_fd: int, name: str) -> io.BufferedReader:
    """Opens a regular file of an open folder for reading. Anything else raises OSError with an errno in VANISHED."""
    try:
        fd = os.open(name, _FILE, dir_fd=dir_fd)
    except OSError as error:
        if error.errno in (errno.ENXIO, errno.EOPNOTSUPP):  # a socket
            raise FileNotFoundError(errno.ENOENT, "it is not a regular file", name) from None
        raise
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise FileNotFoundError(errno.ENOENT, "it is not a regular file", name)
    return open(fd, "rb")


@contextlib.contextmanager
def ignore_vanished() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in VANISHED:
            raise


def _names(path: str) -> list[str]:
    names = path.split("/") if path else []
    if any(name in ("", ".", "..") for name in names):
        raise FileNotFoundError(errno.ENOENT, "it is not a plain relative path", path)
    return names


def _descend(start: int, names: list[str], *, searching: bool = False) -> int:
    """Opens the folder at `names` below `start`. With `searching`, those on the way need not be readable."""
    fd = os.open(".", _FOLDER, dir_fd=start) if not names else start
    for depth, name in enumerate(names, 1):
        flags = _FOLDER | (getattr(os, "O_PATH", 0) if searching and depth < len(names) else 0)
        try:
            inner = os.open(name, flags, dir_fd=fd)
        finally:
            if fd != start:
                os.close(fd)
        fd = inner
    return fd
