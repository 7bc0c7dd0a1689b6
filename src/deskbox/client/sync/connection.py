# Generated from ../aio/connection.py by scripts/generate_sdk.py. Do not edit.
"""A pool of connections to one server, whose failures become the SDK's exceptions."""

import contextlib
import json
import os
import threading
import time
from collections.abc import Callable, Generator, Mapping
from typing import Any

import httpcore2

from ...base.errors import DeskboxError
from .. import primitives
from ..encoding import as_json, response_error, transport_error
from ..endpoint import Endpoint
from ..exceptions import TooLargeError, error_of, to_sdk_error
from ..rest import CONNECT_TIMEOUT, NOTE_HEADER, report_note
from ..server_settings import Use

DEFAULT_TIMEOUT = 120
MAX_RESPONSE_BYTES = 512 << 20

# Shorter than common proxies keep a connection, so that none is closed just as it is reused.
_KEEP_ALIVE_SECONDS = 30
# How long a server that has responded before is given to come back.
_RESTART_TIMEOUT = 15
# Like reading and deleting, these must work whatever settings the server has.
_RESTRAINING_PATHS = ("/shutdown", "/stop", "/pause", "/control/take", "/control/release")
_TRANSPORT_ERRORS = (httpcore2.NetworkError, httpcore2.ProtocolError, httpcore2.TimeoutException)


def _use_of(method: str, path: str) -> Use:
    if method != "POST" or path.endswith(_RESTRAINING_PATHS):
        return "other"
    return "create" if path.endswith(("/v1/boxes", "/fork")) else "run"


class Response:
    """An HTTP response whose body has not been read yet."""

    def __init__(self, response: httpcore2.Response, endpoint: Endpoint) -> None:
        self.status = response.status
        self.headers = {name.decode().lower(): value.decode("latin-1") for name, value in response.headers}
        self._response = response
        self._endpoint = endpoint

    def chunks(self, max_bytes: int | None = None) -> Generator[bytes]:
        size = 0
        try:
            for chunk in self._response.iter_stream():
                size += len(chunk)
                if max_bytes is not None and size > max_bytes:
                    message = f"That is over {max_bytes:,} bytes. Raise max_bytes, or stream it."
                    raise TooLargeError("too_large", message)
                yield chunk
        except _TRANSPORT_ERRORS as error:
            raise transport_error(error) from error

    def read(self, max_bytes: int | None = MAX_RESPONSE_BYTES) -> bytes:
        return b"".join(list(self.chunks(max_bytes)))

    def json(self) -> Any:
        return self._parse(self.read())

    def events(self) -> Generator[Any]:
        """Yields the events of a JSON Lines body. An `error` event is raised as its exception."""
        line = bytearray()
        for chunk in self.chunks():
            *line_ends, rest = chunk.split(b"\n")
            for line_end in line_ends:
                if event := self._parse(bytes(line) + line_end):
                    if event.get("type") == "error":
                        raise error_of(event["code"], event["detail"])
                    yield event
                line.clear()
            line += rest
            if len(line) > MAX_RESPONSE_BYTES:
                raise TooLargeError("too_large", "The server sent a line with no end.")

    def _parse(self, data: bytes) -> Any:
        try:
            return self._endpoint.rest.parse(data)
        except DeskboxError as error:
            raise to_sdk_error(error) from None


class Connection:
    """The connections to one server. Each process and event loop gets a new pool."""

    def __init__(self, endpoint: Endpoint, timeout: float = DEFAULT_TIMEOUT) -> None:
        self.endpoint = endpoint
        self._timeout = timeout
        self._has_responded = False
        self._pool: _Pool | None = None

    @contextlib.contextmanager
    def open(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, object] | None = None,
        body: object = None,
        content: primitives.Content | None = None,
        accept: str = "*/*",
        wait: float | None = 0,
    ) -> Generator[Response]:
        """Sends a request, and yields the response. Leaving the block early closes the connection.

        `wait` is how many seconds the server is expected to be silent, or None for no limit.
        """
        io_timeout = None if wait is None else self._timeout + max(0, wait)
        timeouts = {"connect": CONNECT_TIMEOUT, "read": io_timeout, "write": io_timeout}
        headers = {"Host": self.endpoint.authority, "Accept": accept}
        payload: bytes | Generator[bytes] = b""
        if content is None:
            payload = b"" if body is None else json.dumps(body, default=as_json).encode()
            headers |= {"Content-Type": "application/json", "Content-Length": str(len(payload))}
        else:
            payload = primitives.chunks(content)
            headers |= {"Content-Type": "application/octet-stream", "Transfer-Encoding": "chunked"}
        url = self.endpoint.url(path, query)

        def request() -> httpcore2.Request:
            lines = [*headers.items(), *self.endpoint.headers().items()]  # the server may just have made its token
            return httpcore2.Request(method, url, headers=lines, content=payload, extensions={"timeout": timeouts})

        with self._current_pool().use() as pool:
            raw = self._send(pool, request, _use_of(method, path))
            try:
                response = Response(raw, self.endpoint)
                report_note(response.headers.get(NOTE_HEADER))
                if response.status >= 300:
                    raise response_error(path, response.status, response.read())
                yield response
            finally:
                raw.close()

    def close(self) -> None:
        """Closes the pool once the calls under way have finished. A later call opens a new one."""
        pool, self._pool = self._pool, None
        if pool and pool.owner == _pool_owner():
            pool.retire()

    def _current_pool(self) -> "_Pool":
        pool = self._pool
        if pool is None or pool.owner != _pool_owner():
            pool = self._pool = _Pool(self.endpoint)
        return pool

    def _send(
        self, pool: httpcore2.ConnectionPool, request: Callable[[], httpcore2.Request], use: Use
    ) -> httpcore2.Response:
        """Sends a request. Only connecting is retried, so nothing is done twice."""
        endpoint, deadline = self.endpoint, time.monotonic() + _RESTART_TIMEOUT
        if endpoint.needs_server_check:
            primitives.offload(endpoint.ensure_server)
        while True:
            if endpoint.settings_check.is_due_for(use):
                primitives.offload(lambda: endpoint.require_settings(use))
            try:
                response = pool.handle_request(request())
            except (httpcore2.ConnectError, httpcore2.ConnectTimeout) as error:
                if time.monotonic() > deadline or not (self._has_responded or endpoint.starts_server):
                    raise to_sdk_error(endpoint.rest.unreachable_error(error)) from error
                primitives.sleep(0.1)
                if endpoint.starts_server:
                    primitives.offload(endpoint.ensure_server)
            except _TRANSPORT_ERRORS as error:
                raise transport_error(error) from error
            else:
                self._has_responded = True
                return response


class _Pool:
    """A connection pool that, once retired, closes when its last call ends."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.owner = _pool_owner()
        self._pool = httpcore2.ConnectionPool(
            ssl_context=endpoint.tls_context,
            # Calls that wait for capacity must not keep out those that would free some.
            max_connections=None,
            keepalive_expiry=_KEEP_ALIVE_SECONDS,
            uds=None if endpoint.rest.remote_url else str(endpoint.home.api_socket),
            network_backend=primitives.Backend(),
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
            with primitives.shielded():
                self._pool.close()


def _pool_owner() -> object:
    """Identifies this process and event loop. A connection cannot be shared with a forked child or another loop."""
    return os.getpid(), primitives.current_loop()
