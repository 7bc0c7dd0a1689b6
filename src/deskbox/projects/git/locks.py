"""Git's lock files, which let us change a git directory while git is at work in it."""

import contextlib
import os
import time
from collections.abc import Iterator

from ..files.folder import Folder

_PATIENCE_SECONDS = 0.3
_MARK = b"Deskbox holds this lock for an instant.\n"
_STALE_SECONDS = 2


class BusyError(Exception):
    """Git has locked or changed the file. Trying again later will do."""


def wait_until_free(folder: Folder, path: str) -> None:
    """Waits a moment for the lock on `path` to go, or raises BusyError. One that a killed server left is removed."""
    lock, deadline = f"{path}.lock", time.monotonic() + _PATIENCE_SECONDS
    while info := folder.stat(lock):
        is_ours = info.st_size == len(_MARK) and folder.read(lock, len(_MARK)) == _MARK
        if is_ours and abs(time.time() - info.st_mtime) > _STALE_SECONDS:
            folder.remove(lock)
        if time.monotonic() > deadline + (_STALE_SECONDS if is_ours else 0):
            raise BusyError(lock)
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
