"""Reads the host name that a connection asks for: the SNI of its TLS hello, or the Host of each HTTP request."""

import asyncio
import contextlib
import functools
import re
import ssl
from collections.abc import Callable
from urllib.parse import urlsplit

import h11

from ..streams import copy, send, with_timeout

UNREADABLE = "(unreadable)"

_CHUNK_SIZE = 256 << 10
_MAX_HEAD_BYTES = 64 << 10
_METHODS = (b"GET ", b"HEAD ", b"POST ", b"PUT ", b"DELETE ", b"OPTIONS ", b"PATCH ", b"TRACE ", b"CONNECT ")
_REQUEST_LINE = re.compile(rb"[\r\n]*[!-~]+[ \t]+[^ \r\n]+[ \t]+HTTP/")
_TLS_HANDSHAKE = b"\x16\x03"

_server_names: dict[object, str | None] = {}


class _IncompleteError(Exception):
    pass


class Sniffer:
    """Reads the box's side of a connection, and buffers what has been inspected but not yet forwarded."""

    def __init__(self, reader: asyncio.StreamReader, unsent: bytes = b"") -> None:
        self.on_name: Callable[[str | None], None] = lambda _: None
        """Is told what the first bytes ask for, before `forward` checks and sends them."""
        self._reader = reader
        self._unsent = unsent

    @property
    def is_tls(self) -> bool:
        return self._unsent.startswith(_TLS_HANDSHAKE)

    async def read(self) -> bytes:
        data, self._unsent = self._unsent, b""
        return data or await self._reader.read(_CHUNK_SIZE)

    async def peek(self, timeout: float) -> str | None:
        """Returns the requested name, or None after `timeout` seconds: in some protocols the server speaks first."""
        with contextlib.suppress(TimeoutError):
            return await with_timeout(self._name(lambda: True), timeout)
        return None

    async def forward(
        self, writer: asyncio.StreamWriter, check: Callable[[str], None], is_strict: Callable[[], bool]
    ) -> None:
        """Copies until EOF, calling `check` before each name is sent. Only strict mode waits for a full name."""
        name = await self._name(is_strict)
        self.on_name(name)
        while name:
            check(name)
            if self.is_tls or not is_strict():
                break
            await self._forward_request(writer)
            name = await self._name(is_strict)
        if self._unsent:
            await send(writer, await self.read())
        await copy(self._reader, writer)

    async def _name(self, may_wait: Callable[[], bool]) -> str | None:
        self._unsent = await self.read()
        while self._unsent:
            try:
                return _name_in(self._unsent)
            except _IncompleteError:
                may_read = len(self._unsent) <= _MAX_HEAD_BYTES and may_wait()
                if not (may_read and (more := await self._reader.read(_CHUNK_SIZE))):
                    return UNREADABLE
                self._unsent += more
        return None

    async def _forward_request(self, writer: asyncio.StreamWriter) -> None:
        parser = h11.Connection(h11.SERVER, _MAX_HEAD_BYTES)
        while data := await self.read():
            parser.receive_data(data)
            try:
                while isinstance(event := parser.next_event(), h11.Request | h11.Data):
                    pass
            except h11.ProtocolError:
                raise ConnectionResetError from None
            if isinstance(event, h11.EndOfMessage):
                self._unsent = parser.trailing_data[0]
                return await send(writer, data[: len(data) - len(self._unsent)])
            await send(writer, data)
        return None


def _name_in(data: bytes) -> str | None:
    if data.startswith(_TLS_HANDSHAKE):
        return _server_name(data)
    if _REQUEST_LINE.match(data):
        return _host(data)
    if b"\n" not in data and any(start.startswith(data[: len(start)]) for start in (*_METHODS, _TLS_HANDSHAKE)):
        raise _IncompleteError
    return None


def _host(data: bytes) -> str:
    parser = h11.Connection(h11.SERVER, _MAX_HEAD_BYTES)
    parser.receive_data(data)
    try:
        request = parser.next_event()
        if not isinstance(request, h11.Request):
            raise _IncompleteError
        # An absolute URL in the request line overrides the Host header.
        is_url = request.target[:1] not in b"/*"
        url = request.target if is_url else b"//" + dict(request.headers).get(b"host", b"")
        return (urlsplit(url.decode()).hostname or UNREADABLE).rstrip(".")
    except (h11.ProtocolError, ValueError):
        return UNREADABLE


def _server_name(hello: bytes) -> str | None:
    """Returns the SNI of a TLS hello. OpenSSL parses it, and the handshake is aborted right after."""
    incoming = ssl.MemoryBIO()
    incoming.write(hello)
    reader = _hello_reader().wrap_bio(incoming, ssl.MemoryBIO(), server_side=True)
    try:
        reader.do_handshake()
    except ssl.SSLWantReadError:
        raise _IncompleteError from None
    except ssl.SSLError:
        pass
    name = _server_names.pop(reader, UNREADABLE)
    return name and name.lower().rstrip(".")


@functools.cache
def _hello_reader() -> ssl.SSLContext:
    def record_name(reader: object, name: str | None, _: object) -> int:
        _server_names[reader] = name
        return ssl.ALERT_DESCRIPTION_HANDSHAKE_FAILURE

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.sni_callback = record_name
    return context
