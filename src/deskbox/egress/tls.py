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

from .sniff import Opening
from .streams import send

_HANDSHAKE_TIMEOUT = 30
_LONGEST_HEAD = 128 << 10


class _Wire(ByteStream):
    def __init__(self, source: Opening, writer: asyncio.StreamWriter) -> None:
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
    """Its methods raise OSError when the connection breaks."""

    def __init__(self, stream: TLSStream, is_server: bool) -> None:
        self._stream = stream
        self.http = h11.Connection(h11.SERVER if is_server else h11.CLIENT, _LONGEST_HEAD)

    @classmethod
    async def accept(cls, source: Opening, writer: asyncio.StreamWriter, context: ssl.SSLContext) -> Self:
        return await cls._shake_hands(_Wire(source, writer), context, None)

    @classmethod
    async def connect(cls, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, host: str) -> Self:
        """Raises SSLCertVerificationError unless the machine trusts the other end to be `host`."""
        return await cls._shake_hands(_Wire(Opening(reader), writer), _verifier(), host)

    @classmethod
    async def _shake_hands(cls, wire: _Wire, context: ssl.SSLContext, host: str | None) -> Self:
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

    async def leaves(self) -> bool:
        """Waits until it does, or until it says more, which is kept for `next_event`."""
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
def _verifier() -> ssl.SSLContext:
    context, places = ssl.create_default_context(), ssl.get_default_verify_paths()
    if not (places.cafile or (places.capath and os.listdir(places.capath))):  # as some Pythons come on macOS
        context.load_verify_locations(certifi.where())
    context.set_alpn_protocols(["http/1.1"])
    return context
