"""REST calls, to this user's own server through its Unix socket, or to the server at DESKBOX_URL.

The command line uses this module directly, as it loads quickly. The SDK adds a connection pool to it.
"""

import contextlib
import json
import os
import socket
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self
from urllib.parse import SplitResult, quote, unquote, urlencode, urlsplit

from ..base.errors import DeskboxError
from ..base.home import Home, connect_to
from ..base.settings import OPTIONS, Settings, value_of
from . import http_exchange
from .http_exchange import Response

CONNECT_TIMEOUT = 30
NOTE_HEADER = "deskbox-note"
_PORTS = {"http": 80, "https": 443}
_SWITCHING_PROTOCOLS = 101


def resolve_home(folder: str | os.PathLike[str] | None = None) -> Home:
    """Returns the home at this path, or else at DESKBOX_HOME or the default path."""
    path = folder or value_of(OPTIONS["home"], os.environ) or Settings.home
    return Home(Path(os.path.realpath(os.path.expanduser(path))))


def quote_segment(name: str) -> str:
    return quote(name, safe="", errors="replace")


def box_path(box: str, route: str = "") -> str:
    return f"/v1/boxes/{quote_segment(box)}{route}"


def report_note(header: str | None) -> None:
    """Logs the note that a person left when they gave control back. By default that goes to standard error."""
    if header:
        import logging

        logging.getLogger("deskbox.sdk").warning("%s", unquote(header))


class RestClient:
    """A blocking REST client. It opens a connection for each call, so several threads can share it.

    A call may wait on a command for any time, so without `timeout` only connecting has a deadline.
    """

    def __init__(
        self, home: Home, url: str | None = None, token: str | None = None, *, timeout: float | None = None
    ) -> None:
        self._home = home
        self._timeout = timeout
        self._url = urlsplit(url) if url else None
        self._token = token
        if token and not (token.isascii() and token.isprintable() and token == token.strip()):
            raise DeskboxError("invalid_settings", "The token holds a character that no token has. Copy it again.")
        if self._url and not (self._url.scheme in ("http", "https") and self._url.hostname):
            raise DeskboxError("invalid_settings", f"DESKBOX_URL must be like http://127.0.0.1:8080, not {url!r}.")

    @classmethod
    def from_environment(cls, home: Home) -> Self:
        url, token = (os.environ.get(name, "").strip() or None for name in ("DESKBOX_URL", "DESKBOX_TOKEN"))
        return cls(home, url, token)

    @property
    def remote_url(self) -> str | None:
        return self._url.geturl().rstrip("/") if self._url else None

    def token(self, role: str) -> str | None:
        """Returns the given token, or else the home's for `role`. A home's tokens are never sent to a URL."""
        return self._token or (None if self._url else self._home.active_token(role))

    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {token}"} if (token := self.token("owner")) else {}

    def target(self, path: str, query: Mapping[str, object] | None = None) -> str:
        """Returns the request target for a path and a query. Parameters that are None are left out."""
        prefix = self._url.path.rstrip("/") if self._url else ""
        query = {name: value for name, value in (query or {}).items() if value is not None}
        return prefix + path + (f"?{urlencode(query, doseq=True, errors='replace')}" if query else "")

    def call(self, method: str, path: str, body: object = None, /, **query: object) -> Any:
        """Sends a request with a JSON body, and returns the parsed response."""
        with self.open(method, path, body, query=query) as response:
            data = self.read(response)
        return self.parse(data)

    def parse(self, data: bytes) -> Any:
        try:
            return json.loads(data) if data else None
        except ValueError:
            raise DeskboxError("server_unavailable", f"What answers at {self.remote_url} is not Deskbox.") from None

    def open(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, object] | None = None,
        stream: Iterable[bytes] | None = None,
        accept: str = "*/*",
    ) -> Response:
        """Sends `body` as JSON, or the bytes of `stream`. Raises DeskboxError for an error response."""
        headers = {"Accept": accept} | ({} if body is None else {"Content-Type": "application/json"})
        content = stream if body is None else json.dumps(body).encode()
        try:
            response = self.exchange(self.connect(), method, self.target(path, query), headers, content)
        except OSError as error:
            raise connection_lost_error(error) from None
        report_note(response.headers.get(NOTE_HEADER))
        if response.status >= 300:
            with response:
                raise error_from_response(response.status, self.read(response))
        return response

    def upgrade(self, path: str, query: Mapping[str, object], headers: Mapping[str, str]) -> socket.socket:
        """Switches a connection to another protocol, in which the server must not be the first to speak."""
        connection = self.connect()
        try:
            upgrading = {"Connection": "Upgrade", **headers}
            with self.exchange(connection, "GET", self.target(path, query), upgrading) as response:
                if response.status != _SWITCHING_PROTOCOLS:
                    raise error_from_response(response.status, response.read())
                return response.take_socket()
        except OSError as error:
            raise self.unreachable_error(error) from None

    def exchange(
        self,
        connection: socket.socket,
        method: str,
        target: str,
        headers: Mapping[str, str],
        body: bytes | Iterable[bytes] | None = None,
    ) -> Response:
        """Sends a request with the token on a new connection, and returns the response, whatever its status."""
        host = self._url.netloc.rpartition("@")[2] if self._url else "localhost"
        host = host if host.isascii() else host.encode("idna").decode()
        all_headers = {"Host": host, "Connection": "close", **self.headers(), **headers}
        return http_exchange.exchange(connection, method, target, all_headers, body)

    def read(self, response: Response, size: int | None = None) -> bytes:
        """Reads the response's body, or `size` bytes of it. Raises DeskboxError if the body breaks off."""
        try:
            return response.read(size)
        except OSError as error:
            raise connection_lost_error(error) from None

    def events(self, response: Response) -> Iterator[dict[str, Any]]:
        """Yields the events of a JSON Lines body until it ends or breaks off. An `error` event is raised."""
        with contextlib.suppress(OSError, ValueError):
            for event in map(json.loads, response):
                if event.get("type") == "error":
                    raise DeskboxError(event["code"], event["detail"])
                yield event

    def connect_unix_socket(self) -> socket.socket:
        try:
            return connect_to(self._home.api_socket, timeout=CONNECT_TIMEOUT)
        except OSError as error:
            raise self.unreachable_error(error) from None

    def unreachable_error(self, error: Exception) -> DeskboxError:
        if self._url:
            return DeskboxError("server_unavailable", f"Cannot reach {self.remote_url}: {error}.")
        message = f"No server is running on {self._home.path}. Start one with `deskbox serve`."
        return DeskboxError("server_unavailable", message)

    def connect(self) -> socket.socket:
        try:
            connection = _connect_over_tcp(self._url) if self._url else self.connect_unix_socket()
        except (OSError, ValueError) as error:
            raise self.unreachable_error(error) from None
        connection.settimeout(self._timeout)
        return connection


def _connect_over_tcp(url: SplitResult) -> socket.socket:
    connection = socket.create_connection((url.hostname, url.port or _PORTS[url.scheme]), CONNECT_TIMEOUT)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if url.scheme == "http":
        return connection
    import ssl

    return ssl.create_default_context().wrap_socket(connection, server_hostname=url.hostname)


def connection_lost_error(error: Exception | None = None) -> DeskboxError:
    what = f"broke ({type(error).__name__})" if error else "ended before the result came"
    return DeskboxError(
        "outcome_unknown", f"The connection to the server {what}, so this may or may not have been done."
    )


def format_validation_error(location: Iterable[object], message: str) -> str:
    return f"{'.'.join(map(str, location))}: {message}"


def error_from_response(status: int, body: bytes) -> DeskboxError:
    if status == 401:
        message = "The server does not accept the token. Set DESKBOX_TOKEN to one of its own."
        return DeskboxError("unauthorized", message)
    try:
        error = json.loads(body)
        detail = error["detail"]
        if isinstance(detail, list):
            detail = "; ".join(format_validation_error(item["loc"][1:], item["msg"]) for item in detail)
        return DeskboxError(error["code"], detail)
    except (ValueError, KeyError, TypeError):
        return DeskboxError("server_unavailable", f"The server answered {status}. Check DESKBOX_URL.")
