"""Decoding an upload's body as it arrives: gzip and multipart forms."""

import asyncio
import collections
import zlib
from collections.abc import AsyncGenerator, AsyncIterable

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from .....base.errors import DeskboxError
from .....guest.shared.protocol import CHUNK

_GZIP = 16 + zlib.MAX_WBITS
_SLICE_BYTES = 64 << 10


async def gunzip(body: AsyncIterable[bytes], megabytes: int) -> AsyncGenerator[bytes]:
    """Decompresses a gzip stream, up to a limit on its decompressed size."""
    member, remaining = zlib.decompressobj(_GZIP), megabytes << 20
    try:
        async for received in body:
            data, is_full = received, False
            while data or (is_full and not member.eof):
                if member.eof:
                    member = zlib.decompressobj(_GZIP)
                chunk = member.decompress(data, CHUNK)
                data, is_full = member.unused_data if member.eof else member.unconsumed_tail, len(chunk) == CHUNK
                if (remaining := remaining - len(chunk)) < 0:
                    message = f"Unpacked, the upload is over {megabytes} MiB. Raise DESKBOX_MAX_UPLOAD_MB."
                    raise DeskboxError("too_large", message)
                yield chunk
                await asyncio.sleep(0)  # a few bytes can unpack to many, while others wait
    except zlib.error as error:
        raise DeskboxError("invalid_request", f"The body is not gzip ({error}). Nothing was written.") from None
    if not member.eof:
        raise DeskboxError("invalid_request", "The gzip stream ends early. Nothing was written.")


class MultipartForm:
    """The parts named `file` of a multipart body, one after another."""

    def __init__(self, body: AsyncIterable[bytes], content_type: str) -> None:
        self._body = aiter(body)
        self._queue: collections.deque[str | bytes | None] = collections.deque()
        """For each file its name, the chunks of its content, and None."""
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
                    "on_part_data": lambda data, start, end: self._enqueue(bytes(data[start:end])),
                    "on_part_end": lambda: self._enqueue(None),
                    "on_end": self._end,
                },
            )
        except FormParserError as error:
            raise _malformed(error) from None

    async def next_name(self) -> str | None:
        """Returns the next file's name, or None after the last file."""
        while self._queue or not self._has_ended:
            if not self._queue:
                await self._read()
            elif isinstance(name := self._queue.popleft(), str):
                return name
        return None

    async def content(self) -> AsyncGenerator[bytes]:
        while True:
            while not self._queue:
                await self._read()
            if not isinstance(chunk := self._queue.popleft(), bytes):
                return
            yield chunk

    async def _read(self) -> None:
        if (data := await anext(self._body, None)) is None:
            raise _malformed("it ends early")
        try:
            # The parser is slow at anything but content, so it lets others run between slices.
            for start in range(0, len(data), _SLICE_BYTES):
                self._parser.write(data[start : start + _SLICE_BYTES])
                await asyncio.sleep(0)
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
        self._enqueue(options.get(b"filename", b"").decode().replace("%22", '"'))  # as a form spells a quote

    def _enqueue(self, item: str | bytes | None) -> None:
        if self._is_in_file:
            self._queue.append(item)

    def _end(self) -> None:
        self._has_ended = True


def _malformed(reason: object) -> DeskboxError:
    return DeskboxError("invalid_request", f"The form cannot be read: {reason}. Send it again.")
