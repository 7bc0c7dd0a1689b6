"""An OAuth sign-in as the vault stores it, and the placeholders that boxes get for its tokens."""

import base64
import hashlib
import json
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field, JsonValue

from .spec import StrictModel

_URL = r"https://[a-z0-9_.-]+/[!-~]*$"

TokenUrl = Annotated[str, Field(pattern=f"^{_URL}")]
UrlPatterns = Annotated[list[Annotated[str, Field(pattern=f"^(GET )?{_URL}")]], Field(min_length=1, max_length=200)]


class StoredSignIn(StrictModel):
    """The access token is the value of the secret that has this."""

    token_url: TokenUrl
    urls: UrlPatterns
    refresh_token: str = Field(repr=False)
    id_token: str | None = None
    """Without its signature, with which it could be exchanged for an API key."""
    expires_at: float | None = None
    details: dict[str, JsonValue] = {}
    """The parts of the agent's credentials file that are not secret, such as the name of the plan."""
    client_id: str | None = None
    """The OAuth client of the last refresh that succeeded."""
    is_expired: bool = False
    """Whether the provider has said that the refresh token is no longer valid."""

    @property
    def hosts(self) -> list[str]:
        return list(dict.fromkeys(urlsplit(url.removeprefix("GET ")).netloc for url in (*self.urls, self.token_url)))


def placeholder_for(token: str, placeholder: str) -> str:
    """Returns what a box gets for a token. Agents read a JWT's claims, and expect a refresh to change the token."""
    marked = f"{placeholder}_{hashlib.sha256(token.encode()).hexdigest()[:8]}"
    return f"{token.rpartition('.')[0]}.{marked}" if _is_jwt(token) else marked


def refresh_placeholder(placeholder: str) -> str:
    return f"{placeholder}_refresh"


def without_signature(id_token: object) -> str | None:
    return placeholder_for(id_token, "deskbox") if isinstance(id_token, str) else None


def _is_jwt(token: str) -> bool:
    try:
        header, claims, signature = token.split(".")
        parts = [json.loads(base64.urlsafe_b64decode(f"{part}==")) for part in (header, claims)]
    except (ValueError, RecursionError):
        return False
    return bool(signature) and all(isinstance(part, dict) for part in parts)
