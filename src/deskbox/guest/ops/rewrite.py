"""Changing a file's content without losing what any other program writes to it. Runs in a job.

A file at rest is replaced in one step, which no crash can tear. That is not safe for a file that a program has just
been writing to: its next open() may already have found the old file, and would write to that. Such a file is
overwritten in place, under a lease that makes the program wait.
"""

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Iterator
from typing import BinaryIO

from ..shared.atomic_write import AtomicWrite, require_regular_file
from ..shared.other_writers import ContendedError, InUseError, is_awaited, replace_if, take_lease
from ..shared.protocol import GuestError

Change = Callable[[BinaryIO], bytes | bytearray]
"""Reads the old content from a file, and returns the new. It may be called several times."""

_AT_REST_AFTER = 2
_RETRY_SECONDS = _AT_REST_AFTER + 1


def rewrite(path: str, change: Change) -> None:
    with _our_turn(os.path.dirname(path)):
        reason = ""
        for _ in _attempts():
            try:
                return _attempt(path, change)
            except ContendedError as error:
                reason = str(error)
    raise GuestError("contended", reason)


def _attempts() -> Iterator[None]:
    """Yields until the pauses in between add up to the time limit. A paused box therefore uses none of it."""
    waited = 0.0
    while waited < _RETRY_SECONDS:
        yield
        time.sleep(pause := 0.001 + waited / 50)
        waited += pause


@contextlib.contextmanager
def _our_turn(folder: str) -> Iterator[None]:
    """Makes the edits of all boxes take turns. It locks the folder, as an open file would block another's lease.

    The lease and the checks keep an edit safe, so it goes ahead if the lock cannot be had.
    """
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            stack.callback(os.close, fd := os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
            for _ in _attempts():
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
        yield


def _attempt(path: str, change: Change) -> None:
    folder = os.path.dirname(path)
    require_regular_file(os.stat(path))
    with open(path, "rb") as file:
        has_leases = take_lease(file.fileno(), folder)
        is_at_rest = _is_at_rest(os.fstat(file.fileno()))
        # Without a lease, we would not know of a program that keeps the old file open.
        if has_leases and is_at_rest and _replace(path, file, change):
            return
    with open(path, "r+b") as file:
        try:
            take_lease(file.fileno(), folder, exclusive=True)
        except InUseError:
            if not is_at_rest:  # otherwise they are readers, as the first lease has shown
                raise
        _overwrite(path, file, change)


def _is_at_rest(info: os.stat_result) -> bool:
    """Returns False just after a write in place. That sets both times alike, which a save by rename does not."""
    return info.st_ctime_ns != info.st_mtime_ns or abs(time.time() - info.st_mtime) > _AT_REST_AFTER


def _version(info: os.stat_result) -> tuple[int, int, int]:
    return info.st_ino, info.st_size, info.st_mtime_ns


@contextlib.contextmanager
def _staged(path: str, content: bytes | bytearray) -> Iterator[AtomicWrite]:
    with AtomicWrite(path) as staged:
        with open(staged.fd, "wb", closefd=False) as file:
            file.write(content)
        yield staged


def _replace(path: str, file: BinaryIO, change: Change) -> bool:
    old = os.fstat(file.fileno())

    def is_unchanged(now: os.stat_result) -> bool:
        return _version(now) == _version(old) and not is_awaited(file.fileno())

    with _staged(path, change(file)) as staged:
        return staged.replace(old, None, lambda new: replace_if(is_unchanged, new, path))


def _overwrite(path: str, file: BinaryIO, change: Change) -> None:
    old = os.fstat(file.fileno())

    def require_unchanged() -> None:
        if _version(os.stat(path)) != _version(old):
            raise ContendedError("another program keeps changing it")

    with _staged(path, change(file)) as staged:
        staged.overwrite(file.fileno(), require_unchanged)
    if not os.path.samestat(os.stat(path), old):  # a save by rename, which no lease holds back
        raise ContendedError("another program keeps replacing it")
