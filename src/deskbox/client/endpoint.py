"""Choosing the server that the SDK talks to, and starting this user's own when it is not running."""

import functools
import os
import ssl
from collections.abc import Mapping
from urllib.parse import urlsplit

import httpcore2

from ..base import lease_locks
from ..base.errors import DeskboxError
from ..base.settings import OPTIONS
from ..base.settings.loading import read_toml
from .exceptions import InvalidRequestError, to_sdk_error
from .local_server import ensure_server
from .options import AnyPath
from .rest import RestClient, resolve_home
from .server_settings import SettingsCheck, Use

# A server that the SDK starts stays up for a script's next run, and takes no port that the script may need.
_PRIVATE_SERVER_DEFAULTS = {"idle_exit_seconds": "60", "addr": "127.0.0.1:0"}
_BACKGROUND_CALL_TIMEOUT = 20

_ensured_homes: set[str] = set()
_default_tls_context = functools.cache(ssl.create_default_context)


class Endpoint:
    """A server's address and token: from the arguments, from DESKBOX_URL and DESKBOX_TOKEN, or from a home."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        home: AnyPath | None = None,
        *,
        start_server: bool = True,
    ) -> None:
        if url and home:
            raise InvalidRequestError("invalid_settings", "Give a server's url or its home, not both.")
        if not home:
            url = url or os.environ.get("DESKBOX_URL", "").strip()
            token = token or os.environ.get("DESKBOX_TOKEN", "").strip()
        self.home = resolve_home(home)
        self.starts_server = start_server and not url
        self.key = url or str(self.home.path), token or None
        try:
            self.rest = RestClient(self.home, url, token or None, timeout=_BACKGROUND_CALL_TIMEOUT)
            parts = urlsplit(url or "http://localhost")
            self._scheme, self._host, self._port = parts.scheme, parts.hostname or "", parts.port
        except DeskboxError as error:
            raise to_sdk_error(error) from None
        except ValueError as error:
            raise InvalidRequestError("invalid_settings", f"The server's URL is not valid: {error}.") from None
        self.authority = parts.netloc.rpartition("@")[2]
        self.settings_check = SettingsCheck(self.rest, self.home)

    def url(self, path: str, query: Mapping[str, object] | None) -> httpcore2.URL:
        target = self.rest.target(path, query)
        return httpcore2.URL(scheme=self._scheme, host=self._host, port=self._port, target=target)

    def headers(self) -> dict[str, str]:
        return self.rest.headers() | ({} if self.rest.remote_url else lease_locks.client_headers(self.home))

    @property
    def tls_context(self) -> ssl.SSLContext | None:
        return _default_tls_context() if self._scheme == "https" else None

    @property
    def needs_server_check(self) -> bool:
        """Whether `ensure_server` must run first. A server has its socket before its tokens, so both are waited for."""
        return self.starts_server and (str(self.home.path) not in _ensured_homes or not self.rest.token("owner"))

    def ensure_server(self) -> None:
        """Blocks until the home has a server, which then does not exit for idleness while this process lives."""
        try:
            ensure_server(self.home, os.environ.get("PATH", os.defpath), self._defaults())
        except DeskboxError as error:
            raise to_sdk_error(error) from None
        _ensured_homes.add(str(self.home.path))

    def require_settings(self, use: Use) -> None:
        """Blocks, and raises if the server lacks a setting of this process's that matters to this use."""
        try:
            self.settings_check.require(use)
        except DeskboxError as error:
            raise to_sdk_error(error) from None

    def _defaults(self) -> dict[str, str]:
        """Returns the private server's defaults as environment variables, less those that config.toml sets."""
        configured = {name.lower().replace("-", "_") for name in read_toml(self.home.config)}
        return {
            OPTIONS[key].variable: value
            for key, value in _PRIVATE_SERVER_DEFAULTS.items()
            if configured.isdisjoint((key, OPTIONS[key].variable.lower()))
        }
