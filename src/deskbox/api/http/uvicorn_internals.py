"""Every subclass of uvicorn's internals. They are not a public API, so check this module when upgrading uvicorn."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Any, cast

import uvicorn
from starlette.types import Message, Scope
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol
from uvicorn.protocols.utils import get_local_addr, get_remote_addr, is_ssl
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from ...base.errors import DeskboxError
from ...transport import Stream
from .errors import error_response

UPGRADE = "deskbox.upgrade"
"""The scope key of a WebSocket handshake's `Upgrade`."""

_MAX_URL_BYTES = 65535  # the parser's own limit
# Uvicorn has no such limit, and buffers a request's head before any token is checked.
_MAX_HEAD_BYTES = 1 << 20
_TOO_LONG = "A URL may have 64 kB, and the headers 1 MB. Shorten the request, or send its long values in a body."
_NOT_HTTP = "That is not an HTTP/1.1 request. Check the URL's scheme, and percent-encode its spaces and symbols."


class ListenerServer(uvicorn.Server):
    """Serves one listening socket until `closing` is set."""

    def __init__(self, config: uvicorn.Config, closing: asyncio.Event) -> None:
        super().__init__(config)
        self._closing = closing

    async def main_loop(self) -> None:
        """Waits for shutdown. Uvicorn's loop wakes ten times a second, and previews can have a hundred listeners."""
        while not self._closing.is_set():
            await self.on_tick(0)  # renews the Date header
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), 1)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `server.main.serve` handles signals, for all listeners at once


class BoundedHttp(HttpToolsProtocol):
    """Limits the size of a request's head, and rejects malformed requests with Deskbox's JSON errors."""

    _bytes_outside_body = 0

    def data_received(self, data: bytes) -> None:
        if self._bytes_outside_body > _MAX_HEAD_BYTES:
            self._reject(DeskboxError("too_large", _TOO_LONG))
        else:
            self._bytes_outside_body += len(data)
            super().data_received(data)

    def on_body(self, body: bytes) -> None:
        self._bytes_outside_body = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._bytes_outside_body = 0
        super().on_message_complete()

    def send_400_response(self, msg: str) -> None:
        is_long = len(getattr(self, "url", b"")) > _MAX_URL_BYTES
        self._reject(DeskboxError("too_large", _TOO_LONG) if is_long else DeskboxError("invalid_request", _NOT_HTTP))

    def _reject(self, error: DeskboxError) -> None:
        response = error_response(error)
        headers = b"".join(b"%s: %s\r\n" % header for header in (*response.raw_headers, (b"connection", b"close")))
        self.transport.write(STATUS_LINE[error.status] + headers + b"\r\n" + response.body)
        self.transport.close()


class Upgrade(asyncio.Protocol):
    """Intercepts a WebSocket handshake, and presents it to the application as an HTTP request.

    The application must call `take` or `decline` before it first awaits. Previews take the connection and relay its
    bytes, so that compression, pings, close codes and message sizes are up to the program in the box. Every other
    handshake is declined, and goes back to uvicorn.
    """

    def __init__(self, **options: Any) -> None:
        self._options = options
        self._head = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        is_first, self._head = not self._head, self._head + data
        if is_first:  # uvicorn has parsed it, and hands it over in one piece
            tasks = self._options["server_state"].tasks
            task = asyncio.create_task(self._options["config"].loaded_app(self._scope(), self._receive, self._send))
            tasks.add(task)
            task.add_done_callback(tasks.discard)

    def decline(self) -> None:
        """Hands the connection to uvicorn's WebSocket protocol."""
        if not self._transport.is_closing():
            protocol = WebSocketsSansIOProtocol(**self._options)
            protocol.connection_made(self._transport)
            self._transport.set_protocol(protocol)
            protocol.data_received(self._head)

    def take(self) -> Stream:
        """Takes the connection over, and returns it as a raw stream."""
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
            connection_headers = b"connection: upgrade\r\nupgrade: websocket" if status == 101 else b"connection: close"
            lines = (b"%s: %s\r\n" % header for header in message["headers"])
            self._writer.write(b"".join((STATUS_LINE[status], *lines, connection_headers, b"\r\n\r\n")))
        else:
            self._writer.write(message["body"])
        await self._writer.drain()
