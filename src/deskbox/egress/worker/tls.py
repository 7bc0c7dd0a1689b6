"""Both ends of an intercepted connection, as HTTP over TLS."""

import asyncio
import contextlib
import functools
import os
import ssl
from collections.abc import Iterator
from typing import Self

import anyio
import certifi
import h11
from anyio.abc import ByteStream
from anyio.streams.tls import TLSStream

from ..streams import send
from .sniff import Sniffer

_HANDSHAKE_TIMEOUT = 30
_MAX_HEAD_BYTES = 128 << 10


class _ByteStreamAdapter(ByteStream):
    def __init__(self, source: Sniffer, writer: asyncio.StreamWriter) -> None:
        self._source, self._writer = source, writer

    async def receive(self, max_bytes: int = 0) -> bytes:
        if data := await self._source.read():
            return data
        raise anyio.EndOfStream

    async def send(self, item: bytes) -> None:
        await send(self._writer, item)

    async def send_eof(self) -> None:
        self._writer.write_eof()

    async def aclose(self) -> None:
        self._writer.close()


class Peer:
    """One end of an intercepted connection. Its methods raise OSError when the connection breaks."""

    def __init__(self, stream: TLSStream, is_server: bool) -> None:
        self._stream = stream
        self.http = h11.Connection(h11.SERVER if is_server else h11.CLIENT, _MAX_HEAD_BYTES)

    @classmethod
    async def accept(cls, source: Sniffer, writer: asyncio.StreamWriter, context: ssl.SSLContext) -> Self:
        return await cls._handshake(_ByteStreamAdapter(source, writer), context, None)

    @classmethod
    async def connect(cls, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, host: str) -> Self:
        """Raises SSLCertVerificationError unless the machine trusts the other end to be `host`."""
        return await cls._handshake(_ByteStreamAdapter(Sniffer(reader), writer), client_context(), host)

    @classmethod
    async def _handshake(cls, wire: _ByteStreamAdapter, context: ssl.SSLContext, host: str | None) -> Self:
        with _as_os_errors():
            async with asyncio.timeout(_HANDSHAKE_TIMEOUT):
                stream = await TLSStream.wrap(
                    wire, server_side=host is None, hostname=host, ssl_context=context, standard_compatible=False
                )
        return cls(stream, host is None)

    async def read(self) -> bytes:
        with _as_os_errors(), contextlib.suppress(anyio.EndOfStream):
            return await self._stream.receive()
        return b""

    async def write(self, data: bytes) -> None:
        if data:
            with _as_os_errors():
                await self._stream.send(data)

    async def next_event(self) -> h11.Event:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.read())
        if not isinstance(event, h11.Event):
            raise ConnectionResetError
        return event

    async def wait_for_close(self) -> bool:
        """Returns True when the peer closes, or False when it sends more, which is kept for `next_event`."""
        with contextlib.suppress(OSError):
            if data := await self.read():
                self.http.receive_data(data)
                return False
        return True

    async def send(self, event: h11.Event) -> None:
        await self.write(self.http.send(event) or b"")


@contextlib.contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except (anyio.EndOfStream, anyio.BrokenResourceError, anyio.ClosedResourceError):
        raise ConnectionResetError from None


@functools.cache
def client_context() -> ssl.SSLContext:
    context, paths = ssl.create_default_context(), ssl.get_default_verify_paths()
    if not (paths.cafile or (paths.capath and os.listdir(paths.capath))):  # as some Pythons come on macOS
        context.load_verify_locations(certifi.where())
    context.set_alpn_protocols(["http/1.1"])
    return context
