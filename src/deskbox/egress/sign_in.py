"""What the egress worker knows of an OAuth sign-in, besides its access token. The refresh token stays in the server."""

import dataclasses
import fnmatch
import re
from collections.abc import Sequence

# Servers differ in how they resolve dots, escapes and semicolons, so a path with one may not be what it seems.
_PLAIN_PATH = re.compile(r"(/[\w:~-][\w.:~-]*)+/?", re.ASCII)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SignInRules:
    urls: Sequence[str]
    """The only requests that get the access token, as `[GET ]https://host/path`. A path may have `*`."""
    token_url: str
    socket: str
    """Where the server takes requests to refresh the token."""
    box_id: str

    def allows(self, method: str, host: str, path: str) -> bool:
        url = f"https://{host}{path}"
        return bool(_PLAIN_PATH.fullmatch(path)) and any(
            fnmatch.fnmatchcase(text, pattern) for pattern in self.urls for text in (url, f"{method} {url}")
        )
