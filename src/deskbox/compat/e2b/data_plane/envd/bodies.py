"""An upload's body, unpacked as it arrives."""

import asyncio
import collections
import zlib
from collections.abc import AsyncGenerator, AsyncIterable

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from .....base.errors import DeskboxError
from .....guest.shared.protocol import CHUNK

_GZIP = 16 + zlib.MAX_WBITS


async def gunzipped(body: AsyncIterable[bytes], megabytes: int) -> AsyncGenerator[bytes]:
    member, left = zlib.decompressobj(_GZIP), megabytes << 20
    try:
        async for received in body:
            data, is_full = received, False
            while data or (is_full and not member.eof):
                if member.eof:
                    member = zlib.decompressobj(_GZIP)
                piece = member.decompress(data, CHUNK)
                data, is_full = member.unused_data if member.eof else member.unconsumed_tail, len(piece) == CHUNK
                if (left := left - len(piece)) < 0:
                    message = f"Unpacked, the upload is over {megabytes} MiB. Raise DESKBOX_MAX_UPLOAD_MB."
                    raise DeskboxError("too_large", message)
                yield piece
                await asyncio.sleep(0)  # a few bytes can unpack to many, while others wait
    except zlib.error as error:
        raise DeskboxError("invalid_request", f"The body is not gzip ({error}). Nothing was written.") from None
    if not member.eof:
        raise DeskboxError("invalid_request", "The gzip stream ends early. Nothing was written.")


class Form:
    """The parts named `file` of a multipart body, one after another."""

    def __init__(self, body: AsyncIterable[bytes], content_type: str) -> None:
        self._body = aiter(body)
        self._ready: collections.deque[str | bytes | None] = collections.deque()
        """For each file its name, the pieces of its content, and None."""
        self._header, self._value, self._disposition = bytearray(), bytearray(), b""
        self._is_in_file = self._has_ended = False
        if not (boundary := parse_options_header(content_type)[1].get(b"boundary")):
            raise _malformed("its Content-Type has no boundary")
        try:
            self._parser = MultipartParser(
                boundary,
                {
                    "on_header_field": lambda data, start, end: self._header.extend(data[start:end]),
                    "on_header_value": lambda data, start, end: self._value.extend(data[start:end]),
                    "on_header_end": self._end_header,
                    "on_headers_finished": self._begin_content,
                    "on_part_data": lambda data, start, end: self._keep(bytes(data[start:end])),
                    "on_part_end": lambda: self._keep(None),
                    "on_end": self._end,
                },
            )
        except FormParserError as error:
            raise _malformed(error) from None

    async def next_name(self) -> str | None:
        """None after the last file."""
        while self._ready or not self._has_ended:
            if not self._ready:
                await self._read()
            elif isinstance(name := self._ready.popleft(), str):
                return name
        return None

    async def content(self) -> AsyncGenerator[bytes]:
        while True:
            while not self._ready:
                await self._read()
            if not isinstance(piece := self._ready.popleft(), bytes):
                return
            yield piece

    async def _read(self) -> None:
        if (data := await anext(self._body, None)) is None:
            raise _malformed("it ends early")
        try:
            self._parser.write(data)
        except (FormParserError, UnicodeError) as error:
            raise _malformed(error) from None

    def _end_header(self) -> None:
        if self._header.lower() == b"content-disposition":
            self._disposition = bytes(self._value)
        self._header.clear()
        self._value.clear()

    def _begin_content(self) -> None:
        options, self._disposition = parse_options_header(self._disposition)[1], b""
        self._is_in_file = options.get(b"name") == b"file"
        self._keep(options.get(b"filename", b"").decode().replace("%22", '"'))  # as a form spells a quote

    def _keep(self, item: str | bytes | None) -> None:
        if self._is_in_file:
            self._ready.append(item)

    def _end(self) -> None:
        self._has_ended = True


def _malformed(reason: object) -> DeskboxError:
    return DeskboxError("invalid_request", f"The form cannot be read: {reason}. Send it again.")
