"""Git's lock files, which let us change a git directory while git is at work in it."""

import contextlib
import os
import time
from collections.abc import Iterator

from ..files.folder import Folder, stamp_of

_PATIENCE_SECONDS = 0.3
_MARK = b"Deskbox holds this lock for an instant.\n"
_STALE_SECONDS = 2


class BusyError(Exception):
    """Git has locked or changed the file. Trying again later will do."""


def wait_until_free(folder: Folder, path: str) -> None:
    """Waits a moment for the lock on `path` to go, or raises BusyError."""
    lock, deadline = f"{path}.lock", time.monotonic() + _PATIENCE_SECONDS
    while folder.stat(lock):
        remove_if_stale(folder, lock)
        if time.monotonic() > deadline and folder.stat(lock):
            raise BusyError(lock)
        time.sleep(0.005)


def remove_if_stale(folder: Folder, lock: str) -> None:
    """Removes a lock that a killed server left behind. It is one of ours that stays for seconds."""
    info = folder.stat(lock)
    if info and info.st_size == len(_MARK) and folder.read(lock, len(_MARK)) == _MARK:
        deadline = time.monotonic() + min(_STALE_SECONDS, info.st_mtime + _STALE_SECONDS - time.time())
        while stamp_of(folder.stat(lock)) == stamp_of(info):
            if time.monotonic() > deadline:
                folder.remove(lock)
            time.sleep(0.005)


@contextlib.contextmanager
def locked(folder: Folder, path: str) -> Iterator[None]:
    """Holds git's lock on `path`. Git fails when it meets a lock, so do the slow work beforehand."""
    wait_until_free(folder, path)
    folder.make_folders(path.rpartition("/")[0])
    with folder.parent(f"{path}.lock") as (parent, name):
        try:
            fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=parent)
        except FileExistsError:
            raise BusyError(f"{path}.lock") from None
        try:
            with open(fd, "wb", buffering=0) as file:
                file.write(_MARK)
            yield
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(name, dir_fd=parent)
