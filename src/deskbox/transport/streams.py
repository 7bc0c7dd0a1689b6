"""A tunnel through a guest, as an ordinary pair of asyncio streams."""

import asyncio
from typing import Any

from ..guest.shared.protocol import CHUNK, GuestError
from .multiplexer import Channel, LinkLostError

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]

_tasks: set[asyncio.Task[None]] = set()


async def stream_over(channel: Channel, reader: asyncio.StreamReader | None = None) -> Stream:
    """Waits until the guest has connected. From then on the streams own the channel, and no wait has a deadline."""
    try:
        first = await channel.receive()
    except BaseException:
        channel.cancel()
        raise
    channel.timeout, channel.is_detached = None, True
    reader = reader or asyncio.StreamReader()
    reader.feed_data(first[1:])
    protocol = asyncio.StreamReaderProtocol(reader)
    return reader, asyncio.StreamWriter(_Tunnel(channel, protocol), protocol, reader, asyncio.get_running_loop())


class _Tunnel(asyncio.Transport):
    def __init__(self, channel: Channel, protocol: asyncio.Protocol) -> None:
        super().__init__()
        self._channel, self._protocol = channel, protocol
        self._unsent = bytearray()
        self._sending = 0
        self._has_unsent, self._may_read = asyncio.Event(), asyncio.Event()
        self._ended = self._closing = self._is_paused = False
        self._may_read.set()
        protocol.connection_made(self)
        self._task = asyncio.create_task(self._relay())
        self._task.add_done_callback(self._finish)
        _tasks.add(self._task)

    async def _relay(self) -> None:
        async with asyncio.TaskGroup() as both:
            both.create_task(self._send())
            both.create_task(self._receive())

    def _finish(self, task: asyncio.Task[None]) -> None:
        _tasks.discard(task)
        self._closing = True
        self._channel.cancel()
        broken = task.cancelled() or task.exception()
        self._protocol.connection_lost(ConnectionResetError("the tunnel to the box broke") if broken else None)

    async def _send(self) -> None:
        while self._unsent or not self._ended:
            await self._has_unsent.wait()
            self._has_unsent.clear()
            while data := bytes(self._unsent):
                self._unsent.clear()
                self._sending = len(data)
                await self._channel.send(data)
                self._sending = 0
            if self._is_paused:
                self._is_paused = False
                self._protocol.resume_writing()
        self._channel.end()

    async def _receive(self) -> None:
        try:
            while data := await self._channel.receive():
                if self._closing:  # nobody will read it, and a socket would answer with a reset too
                    raise ConnectionResetError
                self._protocol.data_received(data)
                del data  # or each quiet tunnel would hold its last chunk
                await self._may_read.wait()
            self._protocol.eof_received()
            await self._channel.result()
        except (GuestError, LinkLostError) as error:
            raise ConnectionResetError from error

    def write(self, data: Any) -> None:
        if not (self._ended or self._closing):
            self._unsent += data
            self._has_unsent.set()
            if len(self._unsent) > CHUNK and not self._is_paused:
                self._is_paused = True
                self._protocol.pause_writing()

    def get_write_buffer_size(self) -> int:
        return len(self._unsent) + self._sending

    def can_write_eof(self) -> bool:
        return True

    def write_eof(self) -> None:
        self._ended = True
        self._has_unsent.set()

    def pause_reading(self) -> None:
        self._may_read.clear()

    def resume_reading(self) -> None:
        self._may_read.set()

    def is_closing(self) -> bool:
        return self._closing

    def close(self) -> None:
        """Closes the tunnel once the data already written has been delivered."""
        self._closing = True
        self._may_read.set()
        self.write_eof()

    def abort(self) -> None:
        self._closing = True
        self._task.cancel()
