"""Parsing an HTTP response from a box, which may send anything."""

import asyncio

import httptools

from .headers import Headers

_CHUNK_BYTES = 256 << 10
_MAX_HEAD_BYTES = 64 << 10


class BadResponseError(Exception):
    """The box's response is not valid HTTP. The message completes the sentence "The program …"."""


class ResponseReader:
    """An incremental reader of one HTTP response. The `on_` methods are the parser's callbacks."""

    def __init__(self, reader: asyncio.StreamReader, *, is_head_request: bool) -> None:
        self.status = 0
        self.headers: Headers = []
        self.has_begun = self.is_complete = self.is_reusable = False
        self._reader, self._is_head_request = reader, is_head_request
        self._parser = httptools.HttpResponseParser(self)
        self._body: list[bytes] = []
        self._is_framed = False
        self._head_bytes = self._bytes_without_body = 0

    async def read_head(self) -> None:
        while not self.status:
            await self._read()

    async def read_body(self) -> bytes:
        """Waits for more of the body and returns it. After a 101, that is the first of the new protocol's bytes."""
        while not (self._body or self.is_complete):
            await self._read()
        data = b"".join(self._body)
        self._body.clear()
        return data

    async def _read(self) -> None:
        data = await self._reader.read(_CHUNK_BYTES)
        if not data:
            if not self.status or self._is_framed:
                raise BadResponseError("closed the connection before it had answered")
            self.is_complete = True
            return
        self.has_begun = True
        self._bytes_without_body += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._body, self.is_reusable = [data[upgrade.args[0] :]], False
        except httptools.HttpParserCallbackError:
            raise BadResponseError(f"sent more than {_MAX_HEAD_BYTES >> 10} KiB of headers") from None
        except httptools.HttpParserError:
            if not self.is_complete:
                raise BadResponseError("does not answer in HTTP. For other protocols, use `deskbox forward`") from None
            self.is_reusable = False
        # The parser keeps a header, or a trailer, until it ends.
        if self._bytes_without_body > _MAX_HEAD_BYTES and not self.is_complete:
            raise BadResponseError(f"sent more than {_MAX_HEAD_BYTES >> 10} KiB of headers")
        if self.status and not 101 <= self.status <= 599:
            raise BadResponseError(f"answered with the status {self.status}, which HTTP does not have")

    def on_message_begin(self) -> None:
        self.is_reusable = False

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self._head_bytes += len(name) + len(value) + 4
            if self._head_bytes > _MAX_HEAD_BYTES:
                raise BadResponseError
            self.headers.append((name.lower(), value.strip(b" \t")))

    def on_headers_complete(self) -> None:
        if self.status:
            return
        status = self._parser.get_status_code()
        if 100 <= status < 200 and status != 101:
            self.headers.clear()
            return
        self.status, self._bytes_without_body = status or -1, 0
        self._is_framed = any(name in (b"content-length", b"transfer-encoding") for name, _ in self.headers)
        if status in (204, 304):
            self.headers = [header for header in self.headers if header[0] != b"content-length"]
        if self._is_head_request or status in (101, 204, 304):
            self.on_message_complete()

    def on_body(self, data: bytes) -> None:
        self._bytes_without_body = 0
        if self.is_complete:
            self.is_reusable = False
        else:
            self._body.append(data)

    def on_message_complete(self) -> None:
        if self.status and not self.is_complete:
            self.is_complete, self.is_reusable = True, self._parser.should_keep_alive()
