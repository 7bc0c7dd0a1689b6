"""Process output, addressed by byte offset, so that a reader can leave and come back."""

from __future__ import annotations

import errno
import os

from . import users

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

HEAD = 32 << 20
TAIL = 32 << 20
MAX_BOX_BYTES = 512 << 20
IN_MEMORY = 16 << 10


class Spool:
    """The disk space that all of a box's logs share."""

    def __init__(self, folder: str, evict: Callable[[], bool], cap: int | None = None) -> None:
        self.used = 0
        self._cap = min(cap or MAX_BOX_BYTES, MAX_BOX_BYTES)
        self._folder = folder
        self._evict = evict

    def open(self) -> int:
        """Opens an unlinked file, which stays out of listings and snapshots and needs no cleanup."""
        path = f"{self._folder}/.deskbox-{os.urandom(8).hex()}"
        user = users.current()
        with users.ActingAs(users.ROOT):
            fd = self.retry_when_full(lambda: os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600))
            os.unlink(path)
            if user.uid:  # a command may open it again, as /dev/stdin
                os.fchown(fd, user.uid, user.gid)
        return fd

    def retry_when_full(self, write: Callable[[], int]) -> int:
        """Calls `write`, and evicts old logs for as long as the disk is full."""
        while True:
            try:
                return write()
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT) or not self._evict():
                    raise

    def reserve(self, size: int) -> None:
        while self.used + size > self._cap:
            if not self._evict():
                raise OSError("the box's logs are full")
        self.used += size


class Log:
    """One stream's first `head` and last `tail` bytes.

    The file holds the head and then a ring. The newest bytes are also in memory, which is all that a short log needs,
    and which keeps the end of a log whose disk has filled, back to where its reader is.
    """

    def __init__(self, spool: Spool, head: int = HEAD, tail: int = TAIL) -> None:
        self.size = 0
        self.reader_at: int | None = None
        """The offset from which memory keeps what the file cannot. Whoever sets it must apply backpressure."""
        self._head, self._tail = head, tail
        self._spool = spool
        self._newest = bytearray()
        self._fd = -1
        self._stored = 0
        self._reserved = 0
        self._storing = True

    def append(self, data: bytes) -> None:
        if self._storing and self.size + len(data) > IN_MEMORY:
            try:
                if self._fd < 0:
                    self._fd = self._spool.open()
                    self._store(bytes(self._newest))
                self._store(data)
            except OSError:
                self._storing = False
        self.size += len(data)
        self._newest += data
        if self.size > IN_MEMORY:
            self.trim()

    @property
    def takes_space(self) -> bool:
        return self._fd >= 0

    def trim(self) -> None:
        """Frees the memory that no reader needs."""
        unread = 0 if self.reader_at is None else self.size - max(self.reader_at, self._stored)
        del self._newest[: -max(IN_MEMORY, unread)]

    def _store(self, data: bytes) -> None:
        growth = min(self._stored + len(data), self._head + self._tail) - self._reserved
        self._spool.reserve(growth)
        if self._fd < 0:  # this log was the one evicted
            self._spool.used -= growth
            return
        self._reserved += growth
        view = memoryview(data)

        def write() -> int:
            position = self._position(self._stored)
            return os.pwrite(self._fd, view[: self._head + self._tail - position], position)

        while view:
            written = self._spool.retry_when_full(write)
            self._stored += written
            view = view[written:]

    def read(self, offset: int, limit: int) -> tuple[int, bytes]:
        """Returns a start offset and the bytes from there. The start is after `offset` if those bytes were dropped."""
        offset = min(offset, self.size)
        ring_start = max(self._head, self._stored - self._tail)
        if offset >= self._head:
            offset = max(offset, ring_start)
        memory_start = self.size - len(self._newest)
        if offset >= self._stored or offset >= memory_start:
            offset = max(offset, memory_start)
            return offset, bytes(self._newest[offset - memory_start : offset - memory_start + limit])
        end = min(offset + limit, self._stored if offset >= self._head or ring_start == self._head else self._head)
        position = self._position(offset)
        data = os.pread(self._fd, min(end - offset, self._head + self._tail - position), position)
        if offset + len(data) < end:
            data += os.pread(self._fd, end - offset - len(data), self._head)
        return offset, data

    def discard(self) -> None:
        """Frees the log. A background child may still be writing, so appending stays possible."""
        if self._fd >= 0:
            os.close(self._fd)
        self._spool.used -= self._reserved
        self._fd, self._stored, self._reserved, self._storing = -1, 0, 0, False
        self.reader_at = None
        self.trim()

    def _position(self, offset: int) -> int:
        return offset if offset < self._head else self._head + (offset - self._head) % self._tail
