"""Files that have no name until they are complete, so that a writer who is killed leaves nothing behind."""

from __future__ import annotations

import os
import sys

from .protocol import CHUNK

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Callable
else:
    import _signal as signal  # `signal` imports `enum`, which is slow

TEMP_PREFIX, NEW_TEMP_PREFIX = ".deskbox-", ".deskbox-new-"
"""How a temporary name starts, for an existing file and a new one. A watch recognises it by this."""


def temp_name(prefix: str) -> str:
    return f"{prefix}{os.urandom(6).hex()}.part"


class Uninterrupted:
    """Holds back the signals that end a process, during steps that must not stop halfway."""

    def __enter__(self) -> None:
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGHUP, signal.SIGINT, signal.SIGTERM))

    def __exit__(self, *_: object) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)


class UnnamedFile:
    """An open file, `fd`, on the file system of `folder`. A `dir_fd` is as in the `os` module."""

    def __init__(self, folder: str, dir_fd: int | None = None) -> None:
        self.can_link = False
        if sys.platform == "linux":
            try:
                self.fd, self.can_link = os.open(folder, os.O_RDWR | os.O_TMPFILE, 0o600, dir_fd=dir_fd), True
                return
            except OSError:  # NFS and FUSE have no O_TMPFILE. Any other failure comes again below.
                pass
        with Uninterrupted():
            self.fd = _create(path := os.path.join(folder, temp_name(TEMP_PREFIX)), dir_fd)
            os.unlink(path, dir_fd=dir_fd)

    def __enter__(self) -> UnnamedFile:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.fd)

    def save_as(self, path: str, finish: Callable[[int], None], dir_fd: int | None = None) -> None:
        """Gives the content a name, by a link or else a copy. `finish` gets the descriptor, to set its metadata."""
        if self.can_link:
            finish(self.fd)
            try:
                # Without a `dir_fd` Python calls link(), which does not follow the symlink in /proc.
                return os.link(f"/proc/self/fd/{self.fd}", path, src_dir_fd=self.fd, dst_dir_fd=dir_fd)
            except OSError:  # there is no /proc, or the file system has no hard links
                pass
        copy = _create(path, dir_fd)
        try:
            self.copy_to(copy)
            finish(copy)
        finally:
            os.close(copy)

    def copy_to(self, fd: int) -> int:
        """Writes the content over the start of another file, and returns its size."""
        size = 0
        while data := os.pread(self.fd, CHUNK, size):
            size += os.pwrite(fd, data, size)
        return size


def _create(path: str, dir_fd: int | None) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=dir_fd)
