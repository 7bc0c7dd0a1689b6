"""The bytes of an SSH connection, as the asyncio transport that asyncssh runs on."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

Receive = Callable[[], Awaitable[bytes]]
"""Returns the client's next bytes, or b"" once it has left."""
Send = Callable[[bytes], Awaitable[None]]

_MAX_UNSENT_BYTES = 1 << 20
# WebSocket clients commonly refuse a message of more than 1 MiB.
_MESSAGE_BYTES = 512 << 10


class Wire(asyncio.Transport):
    """asyncssh limits what it writes only by the window that the client declares, which may be gigabytes.

    Whatever produces output therefore also awaits `drain`, so that a client that stops reading costs no memory.
    """

    def __init__(self, receive: Receive, send: Send) -> None:
        super().__init__()
        self._receive, self._send = receive, send
        self._unsent = bytearray()
        self._has_unsent, self._has_room, self._may_read = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._is_closing = False
        self._has_room.set()
        self._may_read.set()

    async def run(self, protocol: asyncio.Protocol) -> None:
        """Carries the connection until either side ends it."""
        protocol.connection_made(self)
        receiving = asyncio.create_task(self._feed(protocol))
        try:
            await self._flush()
        finally:
            receiving.cancel()
            self.abort()
            protocol.connection_lost(None)

    async def _feed(self, protocol: asyncio.Protocol) -> None:
        try:
            while data := await self._receive():
                protocol.data_received(data)
                await self._may_read.wait()
                await self.drain()
        finally:
            self.abort()

    async def _flush(self) -> None:
        while self._unsent or not self._is_closing:
            await self._has_unsent.wait()
            self._has_unsent.clear()
            while message := bytes(self._unsent[:_MESSAGE_BYTES]):
                del self._unsent[:_MESSAGE_BYTES]
                await self._send(message)
            self._has_room.set()

    async def drain(self) -> None:
        await self._has_room.wait()

    def write(self, data: Any) -> None:
        if not self._is_closing:
            self._unsent += data
            self._has_unsent.set()
            if len(self._unsent) > _MAX_UNSENT_BYTES:
                self._has_room.clear()

    def pause_reading(self) -> None:
        self._may_read.clear()

    def resume_reading(self) -> None:
        self._may_read.set()

    def abort(self) -> None:
        """Ends the connection. What is written still goes out, as asyncssh aborts right after saying why."""
        self._is_closing = True
        self._has_unsent.set()
        self._has_room.set()
