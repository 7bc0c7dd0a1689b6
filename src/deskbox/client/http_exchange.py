"""One HTTP/1.1 request and its response, on a connected socket. Every failure is an OSError.

`http.client` would do, but importing it, with `email` and `ssl`, is a fifth of the time that a quick command takes.
"""

import collections
import contextlib
import io
import socket
from collections.abc import Iterable, Mapping
from typing import Any

import httptools

_BUFFER_BYTES = 1 << 18


class _Receiver(io.RawIOBase):
    """Parses a response, and reads as its body. The `on_` methods are the parser's callbacks."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection, self.parser = connection, httptools.HttpResponseParser(self)
        self.owns_connection = True
        self.headers: dict[str, str] = {}
        self.has_head = self._is_complete = False
        self._pieces: collections.deque[memoryview] = collections.deque()

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        status = self.parser.get_status_code()
        self.has_head = status >= 200 or status == 101  # any other comes before the real response

    def on_body(self, piece: bytes) -> None:
        self._pieces.append(memoryview(piece))

    def on_message_complete(self) -> None:
        self._is_complete = self.has_head

    def receive(self) -> None:
        data = self.connection.recv(_BUFFER_BYTES)
        if not data:
            if not self.has_head or self.headers.keys() & {"content-length", "transfer-encoding"}:
                raise ConnectionResetError("The response ended early")
            self._is_complete = True
        try:
            with contextlib.suppress(httptools.HttpParserUpgrade):
                self.parser.feed_data(data)
        except httptools.HttpParserError as error:
            raise ConnectionError(f"The response is not HTTP: {error}") from None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (self._pieces or self._is_complete):
            self.receive()
        if not self._pieces:
            return 0
        piece = self._pieces.popleft()
        size = min(len(piece), len(buffer))
        buffer[:size] = piece[:size]
        if size < len(piece):
            self._pieces.appendleft(piece[size:])
        return size

    def close(self) -> None:
        if self.owns_connection:
            self.connection.close()
        super().close()


class Response(io.BufferedReader):
    """A response, which reads as its body. Closing it closes the socket."""

    def __init__(self, receiver: _Receiver) -> None:
        super().__init__(receiver, _BUFFER_BYTES)
        self.status = receiver.parser.get_status_code()
        self.headers = receiver.headers
        """By their names in lower case."""
        self._receiver = receiver

    def take_socket(self) -> socket.socket:
        """Returns the socket after a switch of protocols. Closing the response then leaves it open."""
        self._receiver.owns_connection = False
        return self._receiver.connection


def exchange(
    connection: socket.socket,
    method: str,
    target: str,
    headers: Mapping[str, str],
    body: bytes | Iterable[bytes] | None,
) -> Response:
    """Sends a request, and returns once the response's head has come. The socket is the response's from then on."""
    receiver = _Receiver(connection)
    try:
        with contextlib.suppress(ConnectionError):  # the server may have refused early, and said why
            _send(connection, f"{method} {target} HTTP/1.1", headers, body or b"")
        while not receiver.has_head:
            receiver.receive()
    except BaseException:
        receiver.close()
        raise
    return Response(receiver)


def _send(connection: socket.socket, line: str, headers: Mapping[str, str], body: bytes | Iterable[bytes]) -> None:
    framing = f"Content-Length: {len(body)}" if isinstance(body, bytes) else "Transfer-Encoding: chunked"
    lines = [line, *(f"{name}: {value}" for name, value in headers.items()), framing]
    if not all(each.isascii() and each.isprintable() for each in lines):
        raise OSError("The request's address or a header holds a character that HTTP does not allow")
    head = "\r\n".join([*lines, "", ""]).encode()
    if isinstance(body, bytes):
        connection.sendall(head + body)
        return
    connection.sendall(head)
    for chunk in filter(None, body):
        connection.sendall(b"%x\r\n%b\r\n" % (len(chunk), chunk))
    connection.sendall(b"0\r\n\r\n")
