"""Running behind a reverse proxy: trusted forwarded headers, and the URL by which a client reaches the server."""

import dataclasses
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from ...base.errors import DeskboxError
from ...base.home import Home
from ...base.settings import OPTIONS, Settings

UNPREFIXED = "deskbox.unprefixed"
"""The scope key that marks a request to a port that has no BASE_PATH and is not behind the proxy."""
PROXY_HEADERS = frozenset(
    (b"forwarded", b"via", b"x-forwarded-for", b"x-forwarded-host", b"x-forwarded-proto", b"x-real-ip")
)


def reconcile_proxy_settings(settings: Settings) -> Settings:
    """Validates the proxy settings, and returns them with the same path prefix in `public_url` and `base_path`."""
    if settings.no_auth and (settings.public_url or settings.trusted_proxies):
        name = OPTIONS["public_url" if settings.public_url else "trusted_proxies"].variable
        message = f"--no-auth would give your boxes to all who reach the proxy. Leave it out, or unset {name}."
        raise DeskboxError("invalid_settings", message)
    if settings.public_url is None:
        return settings
    path = urlsplit(settings.public_url).path
    if any(character in path for character in ("%", "{", "}", " ", "//")):
        raise DeskboxError("invalid_settings", f"DESKBOX_PUBLIC_URL must have a plain path like /lab, not {path!r}.")
    if path and settings.base_path and path != settings.base_path:
        raise DeskboxError(
            "invalid_settings",
            f"DESKBOX_PUBLIC_URL has the path {path}, but BASE_PATH is {settings.base_path}. "
            "Set only one, and have the proxy pass the path on unchanged.",
        )
    prefix = path or settings.base_path
    return dataclasses.replace(settings, base_path=prefix, public_url=origin_of(settings.public_url) + prefix)


def external_url(scope: Scope, settings: Settings) -> str:
    """Returns the server's base URL as this request's client sees it, for building links such as /v1/docs."""
    if settings.public_url and UNPREFIXED not in scope:
        return settings.public_url
    host = Headers(scope=scope).get("host")
    if is_unix_socket(scope) or not host:
        return announced_url(settings)
    prefix = "" if UNPREFIXED in scope else settings.base_path
    return f"{'https' if scope['scheme'] in ('https', 'wss') else 'http'}://{host}{prefix}"


def announced_url(settings: Settings) -> str:
    """Returns the base URL that the server printed when it started, which is how its owner reaches it."""
    return str((Home(settings.home).server() or {})["url"])


def origin_of(url: str) -> str:
    return "{}://{}".format(*urlsplit(url))


def is_unix_socket(scope: Scope) -> bool:
    """Returns whether the request came over the Unix socket in DESKBOX_HOME, which no browser or proxy reaches."""
    return scope["server"] is None or scope["server"][1] is None


class Forwarding:
    """Middleware that gives a request from a trusted proxy the address, scheme and Host that the proxy saw."""

    def __init__(self, app: ASGIApp, trusted: tuple[str, ...]) -> None:
        self._next = ProxyHeadersMiddleware(app, list(trusted))  # type: ignore[arg-type]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["client"]:
            # A listener on every interface sees an IPv4 peer as an IPv6 one.
            address, port = scope["client"]
            scope["client"] = address.removeprefix("::ffff:"), port
            if scope["client"][0] in self._next.trusted_hosts:
                _restore_host(scope)
        await self._next(scope, receive, send)  # type: ignore[arg-type]


def _restore_host(scope: Scope) -> None:
    # Only the last value is the proxy's. Any before it came from the client.
    hosts = b",".join(value for name, value in scope["headers"] if name == b"x-forwarded-host")
    if host := hosts.rpartition(b",")[2].strip():
        scope["headers"] = [*(header for header in scope["headers"] if header[0] != b"host"), (b"host", host)]
