"""The checks that every request passes before any route sees it: path prefix, Host, Origin, token and size."""

import asyncio
import base64
import contextlib
import ipaddress
import re
from collections import defaultdict
from urllib.parse import urlsplit

import anyio
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from ...auth.principal import TOKENLESS, Principal
from ...auth.tokens import Tokens
from ...base.errors import DeskboxError
from ...base.settings import Settings
from .asgi import TrackedSend
from .bodies import BodyLimits, is_small
from .errors import error_response
from .forwarded import PROXY_HEADERS, UNPREFIXED, is_unix_socket, origin_of
from .oauth_urls import OPEN_TO_ANY_ORIGIN, WELL_KNOWN, www_authenticate

_DOCUMENTATION = ("/v1/docs", "/v1/openapi.json", "/v1/docs/swagger-ui-bundle.js", "/v1/docs/swagger-ui.css")
_PROBES = ("/healthz", "/readyz")
_AT_THE_ROOT = (*_PROBES, "/metrics", "/favicon.ico")  # /metrics checks a token of its own
PUBLIC_PATHS = frozenset(("/", *_AT_THE_ROOT, *_DOCUMENTATION))
# Pages and their assets hold no secret, and OAuth and the one-time link are how a client gets a token.
_PUBLIC_PAGES = ("/assets/", "/vnc/", "/vscode/")
_PUBLIC_TOKEN_ROUTES = (*OPEN_TO_ANY_ORIGIN, "/v1/sessions/redeem/")
SUBPROTOCOL = "deskbox.v1"
_TOKEN_PROTOCOL = "deskbox.token."
_UPLOAD_PATHS = re.compile(
    r"/v1/((boxes/[^/]+/)?files/(upload|archive)|(images|snapshots)/import|android/(apk|files/upload))"
)


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def bearer_token(authorization: str) -> str | None:
    scheme, _, token = authorization.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


class Guard:
    """Middleware that authenticates a request, and cancels it if its token is revoked.

    It puts the caller in `scope["principal"]`, and the path without its prefix in `scope["route_path"]`. Another
    product's API overrides the public methods.
    """

    def __init__(self, app: ASGIApp, settings: Settings, tokens: Tokens) -> None:
        self._app = app
        self._settings = settings
        self._tokens = tokens
        self._bodies = BodyLimits(settings)
        self._hosts = [_host_name(host) for host in settings.allowed_hosts]
        self._origins = {origin.lower().rstrip("/") for origin in settings.allowed_origins}
        if settings.public_url:
            self._hosts.append(_host_name(urlsplit(settings.public_url).netloc))
            self._origins.add(origin_of(settings.public_url))
        self._in_flight: defaultdict[str, dict[anyio.CancelScope, object]] = defaultdict(dict)
        tokens.on_revoke.append(self._cancel_requests)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = {name: value.decode("latin-1") for name, value in scope["headers"]}
        try:
            self._strip_prefix(scope)
            # A health check may use any Host.
            if scope["route_path"] not in _PROBES or b"origin" in headers:
                self._check_host_and_origin(scope, headers)
            scope["principal"] = principal = self.authenticate(scope, headers)
        except DeskboxError as error:
            return await self.reject(error, scope)(scope, receive, send)
        if principal is None:
            return await self._serve_within_limits(scope, headers, receive, send)
        return await self._serve_until_revoked(principal.token_id, scope, headers, receive, send)

    def authenticate(self, scope: Scope, headers: dict[bytes, str]) -> Principal | None:
        """Returns the request's principal, or None for an anonymous request to a public path."""
        is_public = _is_public(scope)
        principal = self._identify(_authorization(scope, headers), optional=is_public)
        if principal is TOKENLESS and not is_public:
            _require_local(headers)
        return principal

    def reject(self, error: DeskboxError, scope: Scope) -> Response:
        if error.code == "unauthorized":  # clients match these exact words, in plain text
            return PlainTextResponse(f"{error}\n", 401, {"WWW-Authenticate": www_authenticate(scope, self._settings)})
        return error_response(error)

    def is_upload(self, scope: Scope) -> bool:
        """Returns whether the upload limit applies to the request, instead of the smaller limit for bodies."""
        return bool(_UPLOAD_PATHS.fullmatch(scope["route_path"]))

    def is_stream(self, scope: Scope, headers: dict[bytes, str]) -> bool:
        """Returns whether the route reads the body as it arrives. Any other body is checked before the route runs."""
        return self.is_upload(scope)

    def allows_host(self, name: str, scope: Scope) -> bool:
        try:
            ipaddress.ip_address(name)
        except ValueError:
            wildcards = (host[1:] for host in self._hosts if host.startswith("*"))
            return name in ("localhost", *self._hosts) or name.endswith(tuple(wildcards))
        return True

    async def _serve_until_revoked(
        self, token_id: str, scope: Scope, headers: dict[bytes, str], receive: Receive, send: Send
    ) -> None:
        tracked, open_requests = TrackedSend(send), self._in_flight[token_id]
        with anyio.CancelScope() as revoked:
            open_requests[revoked] = asyncio.current_task()
            try:
                await self._serve_within_limits(scope, headers, receive, tracked)
            finally:
                del open_requests[revoked]
        if revoked.cancelled_caught and not tracked.has_responded:
            error = DeskboxError("unauthorized", "invalid bearer token")
            await self.reject(error, scope)(scope, receive, send)

    def _cancel_requests(self, token_id: str) -> None:
        for revoked, task in self._in_flight.pop(token_id, {}).items():
            if task is not asyncio.current_task():  # the request that revokes its own token still gets its response
                revoked.cancel()

    def _strip_prefix(self, scope: Scope) -> None:
        prefix, path = self._settings.base_path, scope["path"]
        if path in _AT_THE_ROOT or path.startswith(WELL_KNOWN) or is_unix_socket(scope) or UNPREFIXED in scope:
            prefix = ""
        if not f"{path}/".startswith(f"{prefix}/"):
            raise DeskboxError("not_found", f"Nothing is here. This server's routes are under {prefix}/ (BASE_PATH).")
        path = path.removeprefix(prefix)
        # A redirect would turn some clients' POST into a GET, so both spellings are simply served.
        path = (path.removeprefix("/api") if path.startswith("/api/v1/") else path).rstrip("/") or "/"
        scope.update(root_path=prefix, path=prefix + path, route_path=path)

    def _check_host_and_origin(self, scope: Scope, headers: dict[bytes, str]) -> None:
        host, origin = headers.get(b"host", "").lower(), headers.get(b"origin")
        if scope["route_path"].startswith(OPEN_TO_ANY_ORIGIN):
            origin = None
        if is_unix_socket(scope):
            return
        # Stops DNS rebinding: a page can point its own name at loopback. Other addresses always need a token.
        if (self._hosts or is_loopback(scope["server"][0])) and not self.allows_host(_host_name(host), scope):
            message = f"This server does not answer to the name {host[:100]!r}. Add it to DESKBOX_ALLOWED_HOSTS."
            raise DeskboxError("forbidden", message)
        if origin is not None and origin.lower() not in {f"http://{host}", f"https://{host}", *self._origins}:
            message = f"Requests from {origin[:100]!r} are refused. Add it to DESKBOX_ALLOWED_ORIGINS."
            raise DeskboxError("forbidden", message)

    def _identify(self, authorization: str, *, optional: bool) -> Principal | None:
        if (token := bearer_token(authorization)) is None:
            if self._settings.no_auth or optional:
                return TOKENLESS if self._settings.no_auth else None
            raise DeskboxError("unauthorized", "missing bearer token")
        principal = self._tokens.identify(token)
        if principal is None and not optional:
            raise DeskboxError("unauthorized", "invalid bearer token")
        return principal

    async def _serve_within_limits(self, scope: Scope, headers: dict[bytes, str], receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or is_small(headers):
            return await self._app(scope, receive, send)
        principal = scope["principal"]
        limit = self._bodies.upload if self.is_upload(scope) else self._bodies.ordinary
        limit = limit if principal else self._bodies.anonymous
        async with contextlib.AsyncExitStack() as stack:
            try:
                limit.require_declared(headers)
                if self.is_stream(scope, headers):
                    receive = limit.counting(receive)
                else:
                    checking = self._bodies.checked(receive, headers, limit, principal.token_id if principal else "")
                    receive = await stack.enter_async_context(checking)
            except DeskboxError as error:
                return await self.reject(error, scope)(scope, receive, send)
            return await self._app(scope, receive, send)


def _is_public(scope: Scope) -> bool:
    path, method = scope["route_path"], scope.get("method")
    if method in ("GET", "HEAD") and (path in PUBLIC_PATHS or f"{path}/".startswith(_PUBLIC_PAGES)):
        return True
    return method is not None and f"{path}/".startswith(_PUBLIC_TOKEN_ROUTES)


def _require_local(headers: dict[bytes, str]) -> None:
    """Rejects a tokenless request from a proxy or another site's page, which nothing else stops under --no-auth."""
    # A browser sends no Origin with a link or an image.
    if headers.get(b"sec-fetch-site") in ("cross-site", "same-site") and b"origin" not in headers:
        raise DeskboxError("forbidden", "Another site's page cannot make requests here. Send a token.")
    if not PROXY_HEADERS.isdisjoint(headers):
        raise DeskboxError("forbidden", "--no-auth does not cover requests that come through a proxy. Send a token.")


def _authorization(scope: Scope, headers: dict[bytes, str]) -> str:
    """Returns the request's credentials, in the form of an Authorization header."""
    # A browser cannot set a WebSocket's headers, and URLs end up in logs, so it sends the token as a subprotocol.
    for offered in scope.get("subprotocols", ()):
        if offered.startswith(_TOKEN_PROTOCOL):
            with contextlib.suppress(ValueError):
                return "Bearer " + base64.urlsafe_b64decode(offered.removeprefix(_TOKEN_PROTOCOL) + "==").decode()
    return headers.get(b"authorization", "")


def _host_name(host: str) -> str:
    try:
        return (urlsplit(f"//{host}").hostname or "").rstrip(".")
    except ValueError:
        return ""
