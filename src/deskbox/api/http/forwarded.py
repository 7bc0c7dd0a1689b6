"""Being behind a proxy: whose word is taken about a request, and the URL by which its client knows us."""

import dataclasses
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from ...base.errors import DeskboxError
from ...base.home import Home
from ...base.settings import OPTIONS, Settings

UNPREFIXED = "deskbox.unprefixed"
"""In the scope of a request to a port that has no BASE_PATH, and that the proxy does not front."""
PROXY_HEADERS = frozenset(
    (b"forwarded", b"via", b"x-forwarded-for", b"x-forwarded-host", b"x-forwarded-proto", b"x-real-ip")
)


def reconciled(settings: Settings) -> Settings:
    """With `public_url` ending in `base_path`, whichever of them gave the prefix."""
    if settings.no_auth and (settings.public_url or settings.trusted_proxies):
        name = OPTIONS["public_url" if settings.public_url else "trusted_proxies"].variable
        message = f"--no-auth would give your boxes to all who reach the proxy. Leave it out, or unset {name}."
        raise DeskboxError("invalid_settings", message)
    if settings.public_url is None:
        return settings
    path = urlsplit(settings.public_url).path
    if any(mark in path for mark in ("%", "{", "}", " ", "//")):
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
    """What to put before a route, such as /v1/docs, in a link for whoever made this request."""
    if settings.public_url and UNPREFIXED not in scope:
        return settings.public_url
    host = Headers(scope=scope).get("host")
    if is_own_socket(scope) or not host:
        return str((Home(settings.home).server() or {})["url"])
    prefix = "" if UNPREFIXED in scope else settings.base_path
    return f"{'https' if scope['scheme'] in ('https', 'wss') else 'http'}://{host}{prefix}"


def origin_of(url: str) -> str:
    return "{}://{}".format(*urlsplit(url))


def is_own_socket(scope: Scope) -> bool:
    """The Unix socket in DESKBOX_HOME, which no browser or proxy reaches."""
    return scope["server"] is None or scope["server"][1] is None


class Forwarding:
    """Gives a request from a trusted proxy the address, scheme and Host that the proxy saw."""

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
    # A proxy that appends leaves the client's own claim in front.
    hosts = b",".join(value for name, value in scope["headers"] if name == b"x-forwarded-host")
    if host := hosts.rpartition(b",")[2].strip():
        scope["headers"] = [*(header for header in scope["headers"] if header[0] != b"host"), (b"host", host)]
