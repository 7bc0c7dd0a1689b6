"""Which server the SDK talks to, and starting this user's own when it is not running."""

import os
from urllib.parse import urlsplit

from ..base.errors import DeskboxError
from ..base.settings import OPTIONS
from ..base.settings.loading import read_toml
from .detached import ensure_server
from .exceptions import InvalidRequestError, specific
from .http import Client, home_at

# It stays for the next run of a script that is being worked on, and takes no port that the script may want.
_PRIVATE_SERVER = {"idle_exit_seconds": "60", "addr": "127.0.0.1:0"}
_CHORE_SECONDS = 20

_joined: set[str] = set()


class Endpoint:
    def __init__(
        self, url: str | None, token: str | None, home: str | os.PathLike[str] | None, *, start_server: bool
    ) -> None:
        if url and home:
            raise InvalidRequestError("invalid_settings", "Give a server's url or its home, not both.")
        if not home:
            url = url or os.environ.get("DESKBOX_URL", "").strip()
            token = token or os.environ.get("DESKBOX_TOKEN", "").strip()
        self.home = home_at(home)
        self.starts_server = start_server and not url
        self.key = url or str(self.home.path), token or None
        try:
            self.http = Client(self.home, url, token or None, timeout=_CHORE_SECONDS)
            parts = urlsplit(url or "http://localhost")
            self.scheme, self.host, self.port = parts.scheme, parts.hostname or "", parts.port
        except DeskboxError as error:
            raise specific(error) from None
        except ValueError as error:
            raise InvalidRequestError("invalid_settings", f"The server's URL is not valid: {error}.") from None
        self.authority = parts.netloc.rpartition("@")[2]

    @property
    def needs_joining(self) -> bool:
        """A server has its socket before its tokens, so one that has announced none is waited for."""
        return self.starts_server and (str(self.home.path) not in _joined or not self.http.token("owner"))

    def join(self) -> None:
        """Blocks until the home has a server, which then does not end for idleness while this process lives."""
        try:
            ensure_server(self.home, os.environ.get("PATH", os.defpath), self._defaults())
        except DeskboxError as error:
            raise specific(error) from None
        _joined.add(str(self.home.path))

    def _defaults(self) -> dict[str, str]:
        """As variables, which would win over config.toml."""
        configured = {name.lower().replace("-", "_") for name in read_toml(self.home.config)}
        return {
            OPTIONS[key].variable: value
            for key, value in _PRIVATE_SERVER.items()
            if configured.isdisjoint((key, OPTIONS[key].variable.lower()))
        }
