# Generated from ../aio/connection.py by scripts/generate_sdk.py. Do not edit.
"""A pool of connections to one server, whose failures become the SDK's exceptions."""

import contextlib
import functools
import json
import os
import ssl
import threading
import time
from collections.abc import Generator, Mapping
from typing import Any

import httpcore2

from ...base.errors import DeskboxError
from ..endpoint import Endpoint
from ..exceptions import PathNotFoundError, TimedOutError, TooLargeError, specific
from ..http import CONNECT_SECONDS, lost, refusal
from ..primitives import (
    Backend,
    Content,
    chunks,
    current_loop,
    offload,
    shielded,
    sleep,
)

TIMEOUT = 120
LARGEST_ANSWER = 512 << 20

# Shorter than common proxies keep a connection, so that none is closed just as it is reused.
_KEEP_ALIVE = 30
# How long a server that has answered before is given to come back.
_RESTART_SECONDS = 15
_BROKEN = (httpcore2.NetworkError, httpcore2.ProtocolError, httpcore2.TimeoutException)


class Response:
    def __init__(self, response: httpcore2.Response, endpoint: Endpoint) -> None:
        self.status = response.status
        self.headers = {name.decode().lower(): value.decode("latin-1") for name, value in response.headers}
        self._response = response
        self._endpoint = endpoint

    def pieces(self, most: int | None = None) -> Generator[bytes]:
        size = 0
        try:
            for piece in self._response.iter_stream():
                size += len(piece)
                if most is not None and size > most:
                    raise TooLargeError("too_large", f"That is over {most:,} bytes. Raise max_bytes, or stream it.")
                yield piece
        except _BROKEN as error:
            raise _broken(error) from error

    def read(self, most: int | None = LARGEST_ANSWER) -> bytes:
        return b"".join(list(self.pieces(most)))

    def json(self) -> Any:
        return self._parse(self.read())

    def events(self) -> Generator[Any]:
        """One for each line of JSON."""
        line = bytearray()
        for piece in self.pieces():
            *ends, rest = piece.split(b"\n")
            for end in ends:
                if event := self._parse(bytes(line) + end):
                    yield event
                line.clear()
            line += rest
            if len(line) > LARGEST_ANSWER:
                raise TooLargeError("too_large", "The server sent a line with no end.")

    def _parse(self, data: bytes) -> Any:
        try:
            return self._endpoint.http.parse(data)
        except DeskboxError as error:
            raise specific(error) from None


class Connection:
    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        self.endpoint = endpoint
        self._timeout = timeout
        self._has_answered = False
        self._pool: _Pool | None = None

    @contextlib.contextmanager
    def open(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, object] | None = None,
        body: object = None,
        content: Content | None = None,
        accept: str = "*/*",
        wait: float | None = 0,
    ) -> Generator[Response]:
        """`wait` is how long the server may be silent on purpose. Leaving early hangs up."""
        silence = None if wait is None else self._timeout + max(0, wait)
        timeouts = {"connect": CONNECT_SECONDS, "read": silence, "write": silence}
        headers = {"Host": self.endpoint.authority, "Accept": accept}
        payload: bytes | Generator[bytes] = b""
        if content is None:
            payload = b"" if body is None else json.dumps(body, default=_as_json).encode()
            headers |= {"Content-Type": "application/json", "Content-Length": str(len(payload))}
        else:
            payload = chunks(content)
            headers |= {"Content-Type": "application/octet-stream", "Transfer-Encoding": "chunked"}
        with self._current_pool().use() as pool:
            raw = self._send(pool, method, self.endpoint.http.target(path, query), headers, payload, timeouts)
            try:
                response = Response(raw, self.endpoint)
                if response.status >= 300:
                    raise _refused(path, response.status, response.read())
                yield response
            finally:
                raw.close()

    def close(self) -> None:
        """Calls under way finish first, and a later one connects anew."""
        pool, self._pool = self._pool, None
        if pool and pool.user == _user():
            pool.retire()

    def _current_pool(self) -> "_Pool":
        pool = self._pool
        if pool is None or pool.user != _user():
            pool = self._pool = _Pool(self.endpoint)
        return pool

    def _send(
        self,
        pool: httpcore2.ConnectionPool,
        method: str,
        target: str,
        headers: dict[str, str],
        payload: bytes | Generator[bytes],
        timeouts: dict[str, float | None],
    ) -> httpcore2.Response:
        """Only connecting is tried again, so nothing is done twice."""
        endpoint, deadline = self.endpoint, time.monotonic() + _RESTART_SECONDS
        url = httpcore2.URL(scheme=endpoint.scheme, host=endpoint.host, port=endpoint.port, target=target)
        if endpoint.needs_joining:
            offload(endpoint.join)
        while True:
            every = [*headers.items(), *endpoint.http.headers().items()]
            request = httpcore2.Request(method, url, headers=every, content=payload, extensions={"timeout": timeouts})
            try:
                response = pool.handle_request(request)
            except (httpcore2.ConnectError, httpcore2.ConnectTimeout) as error:
                if time.monotonic() > deadline or not (self._has_answered or endpoint.starts_server):
                    raise specific(endpoint.http.unreachable(error)) from error
                sleep(0.1)
                if endpoint.starts_server:
                    offload(endpoint.join)
            except _BROKEN as error:
                raise _broken(error) from error
            else:
                self._has_answered = True
                return response


class _Pool:
    def __init__(self, endpoint: Endpoint) -> None:
        self.user = _user()
        self._pool = httpcore2.ConnectionPool(
            ssl_context=_tls() if endpoint.scheme == "https" else None,
            # Calls that queue for room must not keep out those that would make some.
            max_connections=None,
            keepalive_expiry=_KEEP_ALIVE,
            uds=None if endpoint.http.remote_url else str(endpoint.home.api_socket),
            network_backend=Backend(),
        )
        self._lock = threading.Lock()
        self._calls = 0
        self._is_retired = False

    @contextlib.contextmanager
    def use(self) -> Generator[httpcore2.ConnectionPool]:
        with self._lock:
            self._calls += 1
        try:
            yield self._pool
        finally:
            with self._lock:
                self._calls -= 1
            if self._is_retired:
                self.retire()

    def retire(self) -> None:
        self._is_retired = True
        if not self._calls:
            with shielded():
                self._pool.close()


def _user() -> object:
    """A connection cannot be shared with a forked child, or with another event loop."""
    return os.getpid(), current_loop()


@functools.cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


def _as_json(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"A value of the type {type(value).__name__} cannot be sent to the server.")


def _refused(path: str, status: int, body: bytes) -> DeskboxError:
    error = refusal(status, body)
    if error.code == "not_found" and "/files/" in path:
        return PathNotFoundError(error.code, error.message)
    return specific(error, status)


def _broken(error: Exception) -> DeskboxError:
    if isinstance(error, httpcore2.TimeoutException):
        message = "The server was silent for too long, so this may or may not have been done."
        return TimedOutError("timeout", f"{message} If it is only slow, give the client a longer timeout.")
    return specific(lost(error))
