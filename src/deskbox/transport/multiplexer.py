"""Multiplexes requests on one connection to a guest. Nothing that the guest sends is trusted."""

import asyncio
import dataclasses
import socket
import ssl
from collections.abc import Callable
from typing import Any, Self, cast

from ..base import json_limits
from ..base.run_clock import RunClock
from ..guest.shared import protocol
from ..guest.shared.protocol import GuestError, ProtocolError
from ..guest.shared.requests import Request

# Above the most commands that a box may run, so that a box at that limit can still be read and signalled.
MAX_CHANNELS = 2048
_MAX_ERROR_LENGTH = 500
_HANDSHAKE_TIMEOUT = 20

Fields = dict[str, Any]


class LinkLostError(Exception):
    """The connection ended, so a request that was open may or may not have been carried out."""


@dataclasses.dataclass(frozen=True)
class TlsSocket:
    """A socket on which the guest speaks TLS, before its handshake."""

    raw: socket.socket
    context: ssl.SSLContext
    server_name: str

    @property
    def arguments(self) -> dict[str, Any]:
        """The keyword arguments for asyncio's `create_connection`."""
        tls = {"ssl": self.context, "server_hostname": self.server_name, "ssl_handshake_timeout": _HANDSHAKE_TIMEOUT}
        return {"sock": self.raw, **tls}


class Channel:
    """One request and its streams. Leaving its `with` block before the answer cancels the request."""

    def __init__(self, link: "Link", number: int, timeout: float | None) -> None:
        self._link = link
        self._number = number
        self.timeout = timeout
        self.is_detached = False
        """Whether a new owner will cancel the request, so that the end of the `with` block must not."""
        self._changed = asyncio.Event()
        self._inbox = bytearray()
        self._inbox_ended = False
        self._unacknowledged = 0
        self._outcome: tuple[Fields, bytes] | Exception | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self.is_detached:
            self.cancel()

    @property
    def backlog(self) -> int:
        """The bytes that have arrived, and wait for `receive`."""
        return len(self._inbox)

    @property
    def is_answered(self) -> bool:
        return self._outcome is not None

    def cancel(self) -> None:
        if self._outcome is None:
            self._link.send(protocol.CANCEL, self._number)

    async def result(self) -> tuple[Fields, bytes]:
        await self._until(lambda: self._outcome is not None)
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return cast(tuple[Fields, bytes], self._outcome)

    async def receive(self) -> bytes:
        """Returns the next bytes from the guest, or b"" once it has replied or ended its stream."""
        await self._until(lambda: bool(self._inbox) or self._inbox_ended or self._outcome is not None)
        if not self._inbox:
            if not self._inbox_ended:
                await self.result()
            return b""
        data = bytes(self._inbox)
        self._inbox.clear()
        if self._outcome is None:
            self._link.send(protocol.CREDIT, self._number, protocol.COUNT.pack(len(data)))
        return data

    async def send(self, data: bytes) -> None:
        """Sends data. An error reply is raised as soon as it arrives; after any other reply, data is dropped."""
        for start in range(0, len(data), protocol.CHUNK):
            await self._until(self._may_send)
            if self._outcome is not None:
                await self.result()
                return
            chunk = data[start : start + protocol.CHUNK]
            self._unacknowledged += len(chunk)
            self._link.send(protocol.DATA, self._number, chunk)

    def end(self) -> None:
        if self._outcome is None:
            self._link.send(protocol.END, self._number)

    def _may_send(self) -> bool:
        # Holding bulk back while the socket is full keeps control frames from queueing behind it.
        has_window = self._unacknowledged <= protocol.WINDOW - protocol.CHUNK and not self._link.congested
        return has_window or self._outcome is not None

    async def _until(self, predicate: Callable[[], bool]) -> None:
        if not predicate():
            async with self._link.clock.timeout(self.timeout):
                while not predicate():
                    self._changed.clear()
                    await self._changed.wait()

    def deliver(self, kind: int, payload: bytes) -> None:
        if kind == protocol.DATA and payload and len(self._inbox) + len(payload) <= protocol.WINDOW:
            self._inbox += payload
        elif kind == protocol.END:
            self._inbox_ended = True
        elif kind == protocol.CREDIT:
            self._unacknowledged -= protocol.unpack_credit(payload, self._unacknowledged)
        elif kind == protocol.REPLY:
            self._outcome = unpack_message(payload)
        elif kind == protocol.ERROR:
            fields = unpack_message(payload)[0]
            code, message = (sanitize(fields.get(name)) for name in ("code", "message"))
            self._outcome = GuestError(code, message)
        else:
            raise ProtocolError("a frame out of place, or data beyond its window")
        self.wake()

    def fail(self) -> None:
        self._outcome = LinkLostError()
        self.wake()

    def wake(self) -> None:
        self._changed.set()


def unpack_message(payload: bytes) -> tuple[Fields, bytes]:
    """Decodes a guest's message, unless its JSON would be too costly to parse."""
    start = protocol.COUNT.size
    if not json_limits.is_within(
        payload[start : start + int.from_bytes(payload[:start])], json_limits.MAX_GUEST_VALUES
    ):
        raise ProtocolError("a message with too many values")
    return protocol.unpack_message(payload)


def sanitize(value: object) -> str:
    """Shortens untrusted text and replaces its control characters, so that it is safe in logs and on terminals."""
    text = value[:_MAX_ERROR_LENGTH] if isinstance(value, str) else ""
    return "".join(character if character.isprintable() else "?" for character in text)


class Link(asyncio.Protocol):
    """One connection to a guest. It closes at the first violation of the protocol."""

    def __init__(self, on_lost: Callable[["Link"], None]) -> None:
        self.max_channels = MAX_CHANNELS
        self.clock = RunClock()
        """The clock of the requests' timeouts. Assign the box's, if the box may be frozen meanwhile."""
        self.congested = False
        self.closed = False
        self.violation: str | None = None
        self._on_lost = on_lost
        self._parser = protocol.FrameParser()
        self._channels: dict[int, Channel] = {}
        self._last_number = 0

    @classmethod
    async def over(cls, connection: socket.socket | TlsSocket, on_lost: Callable[["Link"], None]) -> "Link":
        loop = asyncio.get_running_loop()
        link = cls(on_lost)
        if isinstance(connection, TlsSocket):
            await loop.create_connection(lambda: link, **connection.arguments)
        elif connection.family == socket.AF_UNIX:
            await loop.create_unix_connection(lambda: link, sock=connection)
        else:
            await loop.create_connection(lambda: link, sock=connection)
        return link

    def open(self, request: Request, timeout: float | None) -> Channel:
        """Sends a request. Each wait on its channel raises TimeoutError after `timeout` seconds without progress."""
        if self.closed:
            raise LinkLostError
        if len(self._channels) >= self.max_channels:
            raise GuestError("too_many_requests", "")
        payload = protocol.pack_message({"op": request.operation.name, **request.args})
        if len(payload) > protocol.MAX_PAYLOAD:
            message = f"the request is over {protocol.MAX_PAYLOAD >> 20} MiB; put the bulk in a file"
            raise GuestError("too_large", message)
        self._last_number += 1
        channel = self._channels[self._last_number] = Channel(self, self._last_number, timeout)
        self.send(protocol.REQUEST, self._last_number, payload)
        return channel

    async def ask(self, request: Request, timeout: float | None = 60) -> Fields:
        """Sends a request that has no stream, and returns its reply."""
        with self.open(request, timeout) as channel:
            return (await channel.result())[0]

    def send(self, kind: int, number: int, payload: bytes = b"") -> None:
        if not self._transport.is_closing():
            self._transport.write(protocol.frame(kind, number, payload))
            if self._transport.get_write_buffer_size() > 8 * protocol.MAX_PAYLOAD:
                self.reject("no sign of reading its requests")

    def reject(self, violation: str) -> None:
        self.violation = self.violation or violation
        self.close()

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._transport.abort()
            self._on_lost(self)
            for channel in self._channels.values():
                channel.fail()
            self._channels.clear()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.close()

    def pause_writing(self) -> None:
        self.congested = True

    def resume_writing(self) -> None:
        self.congested = False
        for channel in self._channels.values():
            channel.wake()

    def data_received(self, data: bytes) -> None:
        try:
            for kind, number, payload in self._parser.feed(data):
                if number not in self._channels:
                    raise ProtocolError("a frame that nothing asked for")
                self._channels[number].deliver(kind, payload)
                if kind in (protocol.REPLY, protocol.ERROR):
                    del self._channels[number]
        except ProtocolError as error:
            self.reject(str(error))
