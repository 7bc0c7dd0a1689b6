"""Requests that never reach the application, because they are not HTTP or their head has no end."""

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from ...base.errors import DeskboxError
from .guard import error_response

_LONGEST_URL = 65535  # the parser's own limit
# Uvicorn has none, and keeps a head in memory before any token is checked.
_LONGEST_HEAD = 1 << 20
_TOO_LONG = "A URL may have 64 kB, and the headers 1 MB. Shorten the request, or send its long values in a body."
_NOT_HTTP = "That is not an HTTP/1.1 request. Check the URL's scheme, and percent-encode its spaces and other signs."


class BoundedHttp(HttpToolsProtocol):
    _bytes_outside_body = 0

    def data_received(self, data: bytes) -> None:
        if self._bytes_outside_body > _LONGEST_HEAD:
            self._refuse(DeskboxError("too_large", _TOO_LONG))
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
        is_long = len(getattr(self, "url", b"")) > _LONGEST_URL
        self._refuse(DeskboxError("too_large", _TOO_LONG) if is_long else DeskboxError("invalid_request", _NOT_HTTP))

    def _refuse(self, error: DeskboxError) -> None:
        response = error_response(error)
        headers = b"".join(b"%s: %s\r\n" % header for header in (*response.raw_headers, (b"connection", b"close")))
        self.transport.write(STATUS_LINE[error.status] + headers + b"\r\n" + response.body)
        self.transport.close()
