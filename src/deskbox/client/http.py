"""REST calls, to this user's own server by its Unix socket, or to the one at DESKBOX_URL.

The command line uses this as it is, as it loads quickly. The SDK adds a pool of connections to its parts.
"""

import contextlib
import http.client
import json
import os
import socket
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from ..base.errors import DeskboxError
from ..base.home import Home, connect_to
from ..base.settings import OPTIONS, Settings, value_of

CONNECT_SECONDS = 30


def home_at(given: str | os.PathLike[str] | None = None) -> Home:
    path = given or value_of(OPTIONS["home"], os.environ) or Settings.home
    return Home(Path(os.path.realpath(os.path.expanduser(path))))


def box_path(box: str, rest: str = "") -> str:
    return f"/v1/boxes/{quote(box, safe='', errors='replace')}{rest}"


class Client:
    """One connection for each call, so it can be used from several threads.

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
    def from_environment(cls, home: Home) -> "Client":
        url, token = (os.environ.get(name, "").strip() or None for name in ("DESKBOX_URL", "DESKBOX_TOKEN"))
        return cls(home, url, token)

    @property
    def remote_url(self) -> str | None:
        return self._url.geturl().rstrip("/") if self._url else None

    def token(self, role: str) -> str | None:
        """The home's own tokens never go to a URL, which could be anyone's."""
        return self._token or (None if self._url else self._home.token_in_force(role))

    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {token}"} if (token := self.token("owner")) else {}

    def target(self, path: str, query: Mapping[str, object] | None = None) -> str:
        prefix = self._url.path.rstrip("/") if self._url else ""
        query = {name: value for name, value in (query or {}).items() if value is not None}
        return prefix + path + (f"?{urlencode(query, doseq=True, errors='replace')}" if query else "")

    def call(self, method: str, path: str, body: object = None, /, **query: object) -> Any:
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
    ) -> http.client.HTTPResponse:
        """Sends `body` as JSON, or the bytes of `stream`. Raises DeskboxError for an error response."""
        headers = {"Connection": "close", "Accept": accept, **self.headers()}
        headers |= {"Content-Type": "application/json"} if body is not None else {}
        target = self.target(path, query)
        connection = self._connect()
        try:
            with contextlib.suppress(ConnectionError):  # the server may have refused early, and said why
                connection.request(method, target, stream if body is None else json.dumps(body).encode(), headers)
            response = connection.getresponse()
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            raise lost(error) from None
        if response.status >= 300:
            with response:
                raise refusal(response.status, self.read(response))
        return response

    def read(self, response: http.client.HTTPResponse, size: int | None = None) -> bytes:
        """Never takes a response that broke off for a whole one."""
        try:
            data = response.read(size)
            if size and not data and response.length:
                raise http.client.IncompleteRead(b"")
        except (OSError, http.client.HTTPException) as error:
            raise lost(error) from None
        return data

    def follow(self, response: http.client.HTTPResponse, report: Callable[[dict[str, Any]], None]) -> Any:
        """The result at the end of a stream of progress."""
        try:
            for line in response:
                event = json.loads(line)
                match event.get("type"):
                    case "result":
                        return event["result"]
                    case "error":
                        raise DeskboxError(event["code"], event["detail"])
                    case "progress":
                        report(event)
            raise http.client.IncompleteRead(b"")
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise lost(error) from None

    def own_socket(self) -> socket.socket:
        try:
            return connect_to(self._home.api_socket, timeout=CONNECT_SECONDS)
        except OSError as error:
            raise self.unreachable(error) from None

    def unreachable(self, error: Exception) -> DeskboxError:
        if self._url:
            return DeskboxError("server_unavailable", f"Cannot reach {self.remote_url}: {error}.")
        message = f"No server is running on {self._home.path}. Start one with `deskbox serve`."
        return DeskboxError("server_unavailable", message)

    def _connect(self) -> http.client.HTTPConnection:
        if self._url is None:
            connection = http.client.HTTPConnection("localhost")
            connection.sock = self.own_socket()
        else:
            kind = http.client.HTTPSConnection if self._url.scheme == "https" else http.client.HTTPConnection
            try:
                connection = kind(self._url.netloc, timeout=CONNECT_SECONDS)
                connection.connect()
            except (OSError, http.client.InvalidURL) as error:
                raise self.unreachable(error) from None
        connection.sock.settimeout(self._timeout)
        return connection


def lost(error: Exception) -> DeskboxError:
    message = f"The connection to the server broke ({type(error).__name__}), so this may or may not have been done."
    return DeskboxError("outcome_unknown", message)


def refusal(status: int, body: bytes) -> DeskboxError:
    if status == 401:
        return DeskboxError(
            "unauthorized", "The server does not accept the token. Set DESKBOX_TOKEN to one of its own."
        )
    try:
        error = json.loads(body)
        detail = error["detail"]
        if isinstance(detail, list):
            detail = "; ".join(f"{'.'.join(map(str, item['loc'][1:]))}: {item['msg']}" for item in detail)
        return DeskboxError(error["code"], detail)
    except (ValueError, KeyError, TypeError):
        return DeskboxError("server_unavailable", f"The server answered {status}. Check DESKBOX_URL.")
