"""WebSocket handshakes, caught before uvicorn answers them.

A preview's is passed on as bytes, so that its compression, pings, close codes and message sizes are the program's own.
Every other one goes back to uvicorn.
"""

import asyncio
from typing import Any, cast

from starlette.types import Message, Scope
from uvicorn.protocols.http.httptools_impl import STATUS_LINE
from uvicorn.protocols.utils import get_local_addr, get_remote_addr, is_ssl
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from ...transport import Stream

UPGRADE = "deskbox.upgrade"
"""Where in a request's scope its Upgrade is."""


class Upgrade(asyncio.Protocol):
    """Shows the handshake to the application as an HTTP request. That must `take` or `decline` it before it waits."""

    def __init__(self, **options: Any) -> None:
        self._options = options
        self._head = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        is_first, self._head = not self._head, self._head + data
        if is_first:  # uvicorn has parsed it, and hands it over whole
            tasks = self._options["server_state"].tasks
            task = asyncio.create_task(self._options["config"].loaded_app(self._scope(), self._receive, self._send))
            tasks.add(task)
            task.add_done_callback(tasks.discard)

    def decline(self) -> None:
        if not self._transport.is_closing():
            protocol = WebSocketsSansIOProtocol(**self._options)
            protocol.connection_made(self._transport)
            self._transport.set_protocol(protocol)
            protocol.data_received(self._head)

    def take(self) -> Stream:
        reader = asyncio.StreamReader()
        protocol = asyncio.StreamReaderProtocol(reader)
        protocol.connection_made(self._transport)
        self._transport.set_protocol(protocol)
        if self._transport.is_closing():
            reader.feed_eof()
        self._reader = reader
        self._writer = asyncio.StreamWriter(self._transport, protocol, reader, asyncio.get_running_loop())
        return reader, self._writer

    def _scope(self) -> Scope:
        first, *lines = self._head.partition(b"\r\n\r\n")[0].split(b"\r\n")
        method, target, _ = first.split(b" ")
        path, _, query = target.partition(b"?")
        return {
            "type": "http",
            "method": method.decode(),
            "scheme": "https" if is_ssl(self._transport) else "http",
            "server": get_local_addr(self._transport),
            "client": get_remote_addr(self._transport),
            "raw_path": path,
            "query_string": query,
            "headers": [line.partition(b": ")[::2] for line in lines],
            UPGRADE: self,
        }

    async def _receive(self) -> Message:
        return await asyncio.Future()  # a handshake has no body, and what follows it is for the relay to read

    async def _send(self, message: Message) -> None:
        if self._writer.is_closing():
            raise ConnectionResetError
        if message["type"] == "http.response.start":
            status = message["status"]
            hop = b"connection: upgrade\r\nupgrade: websocket" if status == 101 else b"connection: close"
            lines = (b"%s: %s\r\n" % header for header in message["headers"])
            self._writer.write(b"".join((STATUS_LINE[status], *lines, hop, b"\r\n\r\n")))
        else:
            self._writer.write(message["body"])
        await self._writer.drain()
