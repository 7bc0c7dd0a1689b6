"""One box's open connections and DNS queries: how many there may be, what they may buffer, and when they are over."""

import asyncio
import contextlib
import contextvars
import socket
import time
from collections.abc import Awaitable, Callable, Sized
from typing import Any

from ...base.cpu_budget import CpuBudget
from ...base.tasks import cancel_all
from ...guest.shared.protocol import MAX_CONNECTIONS, MAX_QUERIES
from ...transport import Stream
from ..streams import RELAY_BUFFER, reset
from .lookups import LOOKUP_LIMIT

_MAX_BUFFERED_BYTES = 256 << 20
_CHECK_INTERVAL = 0.25
# For its listeners and its event loop. A connection takes two more.
_DESCRIPTORS_PER_BOX = 18
# How long a host may take none of the data that a box sent before it closed. A kernel gives up about as soon.
_DELIVERY_TIMEOUT = 120
# The silence before a keep-alive probe where the box's own setting cannot be seen, and Linux's time between probes.
_DEFAULT_KEEP_ALIVE, _MAX_PROBE_INTERVAL = 60, 75
_MAX_KEEP_ALIVE = 32767
_MAX_KEEP_ALIVE_CHECK_INTERVAL = 30
_TCP_KEEPIDLE = getattr(socket, "TCP_KEEPIDLE", 0x10)  # macOS has it under another name

_current: contextvars.ContextVar["Connection"] = contextvars.ContextVar("connection")


class SharedSlots:
    """The connections and queries of all boxes, which the worker's file descriptors have to suffice for."""

    def __init__(self, descriptors: int, boxes: Sized) -> None:
        self.taken: set[Connection] = set()
        self._descriptors, self._boxes = descriptors, boxes

    @property
    def free(self) -> int:
        spare = self._descriptors - _DESCRIPTORS_PER_BOX * (len(self._boxes) + 1)  # one more for the worker itself
        return spare // 2 - len(self.taken)


class Reader(asyncio.StreamReader):
    """A reader that tells what it holds, and reports each chunk that arrives."""

    _buffer: bytearray

    def __init__(self, on_data: Callable[[int], None]) -> None:
        super().__init__()
        self.has_ended = False
        self.received = 0
        self.active_at = time.monotonic()
        self._on_data = on_data

    @property
    def buffered(self) -> int:
        return len(self._buffer)

    def feed_data(self, data: Any) -> None:
        super().feed_data(data)
        self.received += len(data)
        self.active_at = time.monotonic()
        self._on_data(len(data))

    def feed_eof(self) -> None:
        super().feed_eof()
        self.has_ended = True

    def discard(self) -> None:
        self.set_exception(ConnectionResetError())
        self._buffer.clear()


class Connection:
    """A connection from a box, with those that were opened for it. It keeps its slot until all of them are closed."""

    task: asyncio.Task[None]

    def __init__(self, on_data: Callable[[int], None]) -> None:
        self.from_box = Reader(on_data)
        self.is_abandoned: Callable[[], bool] = lambda: False
        """Whether the box's end is gone, as opposed to having finished sending."""
        self.backlog: Callable[[], int] = lambda: 0
        """The bytes that have arrived through the guest, and that `from_box` has not taken yet."""
        self.next_probe: Callable[[], int | None] = lambda: _DEFAULT_KEEP_ALIVE
        """The seconds until the box's end sends a keep-alive probe: 0 if it sends none, and None if that is unknown."""
        self.to_box: asyncio.StreamWriter | None = None
        self._keep_alive = 0
        self._started_at = self._keep_alive_due = time.monotonic()
        self._outside: list[tuple[Reader, asyncio.StreamWriter]] = []
        self._on_data = on_data

    @property
    def active_at(self) -> float:
        return max([self.from_box.active_at, *(reader.active_at for reader, _ in self._outside)])

    @property
    def buffered(self) -> int:
        incoming = sum(reader.buffered for reader, _ in self._outside)
        return self._undelivered + incoming + (_unsent(self.to_box) if self.to_box else 0)

    @property
    def is_over(self) -> bool:
        """Whether the box's end is gone, and the host has all that the box sent, or will not take it."""
        if not self.is_abandoned():
            return False
        is_delivering = self._undelivered or (self.from_box.received and not self._outside)
        return not is_delivering or time.monotonic() - self.active_at > _DELIVERY_TIMEOUT

    @property
    def _undelivered(self) -> int:
        return self.backlog() + self.from_box.buffered + sum(_unsent(writer) for _, writer in self._outside)

    async def connect(self, **target: Any) -> Stream:
        reader = Reader(self._on_data)
        writer = await writer_for(reader, **target)
        self._outside = [*(stream for stream in self._outside if not stream[1].is_closing()), (reader, writer)]
        if self._keep_alive:
            _set_keep_alive(writer, self._keep_alive)
        return reader, writer

    def follow_keep_alive(self, now: float) -> None:
        """Probes the hosts as the box probes us. Programs choose that early, so an old connection is rarely checked."""
        if now < self._keep_alive_due or not (self.to_box and self._outside):
            return
        self._keep_alive_due = now + min(now - self._started_at, _MAX_KEEP_ALIVE_CHECK_INTERVAL)
        if (seconds := self.next_probe()) is None:
            return
        # Only a running timer can be seen, so the longest that it was is the closest to the program's setting.
        seconds = seconds and min(max(seconds, self._keep_alive), _MAX_KEEP_ALIVE)
        if seconds != self._keep_alive:
            self._keep_alive = seconds
            for _, writer in self._outside:
                _set_keep_alive(writer, seconds)

    async def close(self) -> None:
        """Closes every stream, and waits until what was written to it has been sent."""
        writers = [writer for _, writer in self._outside] + ([self.to_box] if self.to_box else [])
        for writer in writers:
            writer.close()
        for writer in writers:
            with contextlib.suppress(OSError):
                await writer.wait_closed()

    def abort(self) -> None:
        """Frees everything at once. The box gets a reset, as a clean close would look like a completed download."""
        self.from_box.discard()
        if self.to_box:
            reset(self.to_box)
        for reader, writer in self._outside:
            reader.discard()
            writer.transport.abort()


def _set_keep_alive(writer: asyncio.StreamWriter, seconds: int) -> None:
    if not writer.is_closing() and (connection := writer.get_extra_info("socket")):
        with contextlib.suppress(OSError):
            if seconds:
                connection.setsockopt(socket.IPPROTO_TCP, _TCP_KEEPIDLE, seconds)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, min(seconds, _MAX_PROBE_INTERVAL))
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, int(seconds > 0))


def _unsent(writer: asyncio.StreamWriter) -> int:
    """Returns the memory that a writer holds. Until a chunk has been sent in full, the whole of it is kept."""
    waiting = writer.transport.get_write_buffer_size()
    return waiting and waiting + RELAY_BUFFER


async def writer_for(reader: Reader, **target: Any) -> asyncio.StreamWriter:
    """Connects `reader` to a target of `loop.create_connection`, and returns the writer that goes with it."""
    loop = asyncio.get_running_loop()
    transport, protocol = await loop.create_connection(lambda: asyncio.StreamReaderProtocol(reader), **target)
    return asyncio.StreamWriter(transport, protocol, reader, loop)


async def connect(host: str | None, port: int, timeout: float, *, tls: bool = False) -> Stream:
    """Connects to a host on behalf of the box's connection that the current task serves."""
    async with asyncio.timeout(timeout):
        return await _current.get().connect(host=host, port=port, ssl=tls or None)


class Connections:
    """A box's connections. It must have a thread to itself, which it stalls to keep to the box's CPU limit."""

    def __init__(self, slots: SharedSlots, on_limit: Callable[[str, str], None]) -> None:
        self.cpu = CpuBudget(0)
        self._slots, self._on_limit = slots, on_limit
        self._streams: set[Connection] = set()
        self._queries: set[Connection] = set()
        self._buffered_at_most = 0
        self._watcher: asyncio.Task[None] | None = None

    def start(self, serve: Callable[[Connection], Awaitable[None]], *, is_query: bool) -> Connection | None:
        """Serves a new connection or DNS query. Returns None if the box is at its limit."""
        own, limit = (self._queries, MAX_QUERIES) if is_query else (self._streams, MAX_CONNECTIONS)
        # A box never takes more than it leaves free, so that there is always room for the next box.
        if len(own) >= min(limit, self._slots.free):
            if is_query:
                self._on_limit(*LOOKUP_LIMIT)
                return None
            if not self._make_room():
                self._on_limit("new connections", "the box is at its limit of open connections; close some first")
                return None
        connection = Connection(self._count)
        connection.task = asyncio.create_task(self._serve(connection, serve))
        connection.task.add_done_callback(lambda _: self._forget(connection))
        own.add(connection)
        self._slots.taken.add(connection)
        if self._watcher is None or self._watcher.done():
            self._watcher = asyncio.create_task(self._watch())
        return connection

    async def close(self) -> None:
        await cancel_all(*(connection.task for connection in self._streams | self._queries))

    async def _serve(self, connection: Connection, serve: Callable[[Connection], Awaitable[None]]) -> None:
        _current.set(connection)
        try:
            await serve(connection)
            await connection.close()
        finally:
            connection.abort()

    def _forget(self, connection: Connection) -> None:
        for group in (self._streams, self._queries, self._slots.taken):
            group.discard(connection)

    def _drop(self, connection: Connection) -> None:
        connection.task.cancel()
        connection.abort()
        self._forget(connection)

    def _make_room(self) -> bool:
        """Drops the longest silent connection that the box has closed. For a minute, one looks only half-closed."""
        closed = (connection for connection in self._streams if connection.from_box.has_ended)
        if oldest := min(closed, key=lambda connection: connection.from_box.active_at, default=None):
            self._drop(oldest)
            self._on_limit("half-closed connections", "the box is at its limit of open connections, so some were reset")
        return oldest is not None

    def _count(self, size: int) -> None:
        self._buffered_at_most += size
        if self._buffered_at_most > _MAX_BUFFERED_BYTES:
            self._bound_memory()

    def _bound_memory(self) -> None:
        """Resets the connections that hold the most. It leaves a margin, so that it need not count again at once."""
        sizes = {connection: connection.buffered for connection in self._streams | self._queries}
        self._buffered_at_most = sum(sizes.values())
        for connection in sorted(sizes, key=sizes.__getitem__, reverse=True):
            if self._buffered_at_most <= _MAX_BUFFERED_BYTES * 7 // 8:
                break
            self._drop(connection)
            self._buffered_at_most -= sizes[connection]
            self._on_limit("stalled connections", "the box is at its limit of data that waits to be read; open fewer")

    async def _watch(self) -> None:
        used = time.thread_time()
        while self._streams or self._queries:
            # The more there are, the longer a look at all of them takes.
            await asyncio.sleep(_CHECK_INTERVAL * (1 + len(self._streams) / 500))
            for connection in [each for each in self._streams | self._queries if each.is_over]:
                self._drop(connection)
            self._bound_memory()
            now = time.monotonic()
            for connection in self._streams:
                connection.follow_keep_alive(now)
            before, used = used, time.thread_time()
            time.sleep(self.cpu.charge(used - before))  # noqa: ASYNC251 - only this box's traffic waits
