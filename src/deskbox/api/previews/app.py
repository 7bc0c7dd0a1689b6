"""Creating previews' links, and authenticating requests to previews. Those never reach the API's guard or routes."""

import contextlib
import dataclasses
import math
import socket
import weakref
from collections.abc import Callable
from typing import Annotated, NamedTuple, Protocol, cast
from urllib.parse import urlsplit

import anyio
from pydantic import Field
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from ...abilities import vscode
from ...auth.calls import Call
from ...auth.principal import OWNER, Principal
from ...base.errors import DeskboxError
from ...box.box import Box
from ...manager.manager import BoxManager
from ...transport import Stream
from ..http.asgi import TrackedSend
from ..http.forwarded import UNPREFIXED
from ..http.guard import bearer_token
from ..http.uvicorn_internals import UPGRADE, Upgrade
from . import pages
from .headers import COOKIE_PREFIX, HeaderRewriter
from .keys import EDITOR, Grant, Keys, Target
from .origins import Origins
from .pages import LINK_PATH
from .pool import ConnectionPool
from .relay import Relay

ShareSeconds = Annotated[float, Field(gt=0, le=30 * 24 * 3600)]

_PRIVATE_LINK_SECONDS = 3600
_PRIVATE_SESSION_SECONDS = 7 * 24 * 3600

_instances: "weakref.WeakValueDictionary[int, Previews]" = weakref.WeakValueDictionary()


class Link(NamedTuple):
    url: str
    expires_at: float


@dataclasses.dataclass(slots=True)
class _Request:
    scope: Scope
    headers: dict[bytes, bytes]
    target: Target | None
    """None on the API's own origin, where only a link's key says which preview is meant."""
    has_own_port: bool
    origin: bytes
    path: bytes
    prefix: bytes = b""
    """The path up to the end of a link's key."""
    upgraded: Stream | None = None
    has_session: bool = False

    @property
    def is_programs_write(self) -> bool:
        """Whether the request may change something and is not from a browser, in which a person may use any link."""
        is_browser = self.has_session or b"sec-fetch-site" in self.headers
        return not is_browser and bool(self.upgraded or self.scope["method"] not in ("GET", "HEAD", "OPTIONS"))

    @property
    def query(self) -> bytes:
        return b"?" + self.scope["query_string"] if self.scope["query_string"] else b""

    @property
    def is_navigation(self) -> bool:
        # Over plain HTTP a browser sends no Sec-Fetch headers, except to loopback.
        mode = self.headers.get(b"sec-fetch-mode")
        return mode == b"navigate" if mode else b"upgrade-insecure-requests" in self.headers

    @property
    def is_cross_origin(self) -> bool:
        if self.headers.get(b"sec-fetch-site") in (b"same-origin", b"none"):
            return False
        source = self.headers.get(b"origin") or self.headers.get(b"referer") or self.origin
        # The scheme is left out, as a proxy that ends TLS may not have told us.
        return b"sec-fetch-site" in self.headers or source.split(b"/")[2:3] != self.origin.split(b"/")[2:3]


class PortPolicy(Protocol):
    """Another API's rules for access to its boxes' ports, by their host names."""

    credential_header: bytes
    """The request header that carries its token."""

    def intercepts(self, target: Target, scope: Scope) -> bool:
        """Returns whether the API serves this request itself, instead of the box."""

    async def authorize(self, target: Target, scope: Scope) -> str | None:
        """Returns the id of the token that authorizes the request, or None to leave it to the previews' own cookies."""


class Previews:
    """Middleware that serves previews, and passes every other request on to the API."""

    def __init__(
        self, boxes: BoxManager, api: ASGIApp, port_policy: PortPolicy, listen: Callable[[socket.socket], None]
    ) -> None:
        self.origins = Origins(boxes, listen)
        self._boxes, self._api, self._keys, self._pool = boxes, api, Keys(boxes), ConnectionPool()
        self._port_policy = port_policy
        self._now = boxes.clock.now
        self._link_paths = LINK_PATH, boxes.settings.base_path.encode() + LINK_PATH
        self._is_behind_tls = (boxes.settings.public_url or "").startswith("https:")
        self._in_flight: dict[anyio.CancelScope, str] = {}
        boxes.tokens.on_revoke.append(self._cancel_requests)
        _instances[id(boxes)] = self

    @staticmethod
    def of(boxes: BoxManager) -> "Previews":
        return _instances[id(boxes)]

    def link(self, principal: Principal, box: Box, port: int, base_url: str, share_seconds: float | None) -> Link:
        box.control.require(principal)
        grant = self._grant(principal, Target(str(port), box.record.id), share_seconds)
        origin = self.origins.origin(grant.target, base_url)
        if self.origins.is_local(base_url):
            # Browsers know that all names under localhost are loopback, but many other programs do not.
            origin = origin.replace(f"{grant.target.label}.", "") + urlsplit(base_url).path
        return Link(self._url(origin, grant), grant.expires_at)

    async def editor_link(self, principal: Principal, box: Box, base_url: str) -> str:
        box.control.require(principal)
        target = Target(EDITOR, box.record.id)
        await vscode.start(box)
        return self._url(self.origins.origin(target, base_url), self._grant(principal, target, None))

    def _grant(self, principal: Principal, target: Target, share_seconds: float | None) -> Grant:
        expires_at = math.ceil(self._now() + (share_seconds or _PRIVATE_LINK_SECONDS))
        session_expires_at = math.ceil(self._now() + (share_seconds or _PRIVATE_SESSION_SECONDS))
        return Grant(target, principal.token_id, expires_at, session_expires_at)

    def _url(self, origin: str, grant: Grant) -> str:
        return f"{origin}{LINK_PATH.decode()}{self._keys.issue(grant, 'link')}/"

    def _cancel_requests(self, token_id: str) -> None:
        for cancel_scope in [cancel_scope for cancel_scope, each in self._in_flight.items() if each == token_id]:
            cancel_scope.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        host = next((value for name, value in scope["headers"] if name == b"host"), b"").lower()
        port, upgrade = scope["server"] and scope["server"][1], cast(Upgrade | None, scope.get(UPGRADE))
        target, has_own_port = self.origins.target_of(host.decode("latin-1"), port), self.origins.has_port(port)
        is_intercepted = target and not has_own_port and self._port_policy.intercepts(target, scope)
        if scope["type"] != "http" or is_intercepted or not (target or scope["raw_path"].startswith(self._link_paths)):
            if upgrade:
                return upgrade.decline()
            return await self._api(scope, receive, send)
        is_direct = UNPREFIXED in scope or has_own_port
        is_secure = scope["scheme"] == "https" or (self._is_behind_tls and not is_direct)
        origin = (b"https://" if is_secure else b"http://") + host
        request = _Request(scope, dict(scope["headers"]), target, has_own_port, origin, scope["raw_path"])
        if not upgrade:
            return await self._serve(request, receive, send)
        request.upgraded = upgrade.take()
        with contextlib.suppress(OSError), contextlib.closing(request.upgraded[1]):
            return await self._serve(request, receive, send)

    async def _serve(self, request: _Request, receive: Receive, send: Send) -> None:
        tracked = TrackedSend(send)
        try:
            outcome = await self._authenticate(request)
            if isinstance(outcome, Grant):
                with self._boxes.open_calls.tracking(self._authorize(request, outcome)):
                    return await self._relay(request, outcome, receive, tracked)
        except DeskboxError as error:
            if tracked.has_responded:
                return None
            outcome = pages.error_page(error, request.headers.get(b"accept", b""))
        return await outcome(request.scope, receive, send)

    def _authorize(self, request: _Request, grant: Grant) -> Call:
        """Checks that the token behind a grant can still use its box."""
        box, principal = self._box(grant.target), self._boxes.tokens.principal_of(grant.token_id)
        if not (principal and principal.may_use(box.record)):
            raise DeskboxError("unauthorized", "This link has been revoked. Ask for a new one.")
        if request.is_programs_write:
            box.control.require(principal)
        return Call(principal, "rest", box.record)

    async def _authenticate(self, request: _Request) -> Grant | Response:
        """Returns the request's grant, or a response to send instead of relaying it."""
        if request.target is None or (request.path.startswith(LINK_PATH) and request.path != LINK_PATH):
            return self._authenticate_link(request)
        grant = self._grant_of_token(request.target, request.headers)
        # A host name cannot be guessed, but a preview's port can be found by scanning.
        if grant is None and not request.has_own_port:
            grant = await self._grant_of_port_policy(request.target, request.scope)
        if grant is None:
            grant, request.has_session = self._grant_of_cookie(request.target, request.scope), True
            # The browser sends the cookie whichever page asks, and that could be another preview.
            if request.is_cross_origin:
                if request.is_navigation and request.scope["method"] == "GET":
                    return pages.confirmation_page((request.origin + request.path + request.query).decode("latin-1"))
                raise DeskboxError("forbidden", "Another site's page cannot use your access to this preview.")
        return Response(status_code=204) if request.path == LINK_PATH else grant

    def _authenticate_link(self, request: _Request) -> Grant | Response:
        before, _, rest = request.path.partition(LINK_PATH)
        key, _, path = rest.partition(b"/")
        grant = self._keys.verify(key.decode("latin-1"), "link")
        if request.target not in (None, grant.target):
            raise DeskboxError("unauthorized", "This link is for another preview. Use it as it was given.")
        self._box(grant.target)
        if request.target is None:
            base_url = self._local_url(request)
            if request.is_navigation or b"sec-fetch-site" in request.headers:
                origin = self.origins.origin(grant.target, base_url)
                return RedirectResponse(origin + (LINK_PATH + rest + request.query).decode("latin-1"), 307)
        if request.is_navigation:
            return self._start_session(request, grant)
        request.prefix, request.path = before + LINK_PATH + key, b"/" + path
        return dataclasses.replace(grant, session_expires_at=grant.expires_at)

    def _local_url(self, request: _Request) -> str:
        """Returns the request's origin. It must be loopback, since only there does a browser always identify itself."""
        base_url = request.origin.decode("latin-1")
        with contextlib.suppress(ValueError):
            if self.origins.is_local(base_url) and urlsplit(base_url).port != 0:
                return base_url
        raise DeskboxError("not_found", "This link is for another address. Use it as it was given.")

    def _start_session(self, request: _Request, grant: Grant) -> Response:
        """Exchanges a link's key for a session cookie."""
        key = self._keys.issue(dataclasses.replace(grant, expires_at=grant.session_expires_at), "cookie")
        cookie = f"{COOKIE_PREFIX.decode()}{grant.target.label}={key}; Path=/; HttpOnly"
        cookie += f"; Max-Age={math.ceil(grant.session_expires_at - self._now())}"
        response = pages.bootstrap_page()
        secure = "; Secure" if request.origin.startswith(b"https:") else ""
        response.headers.append("Set-Cookie", f"{cookie}; SameSite=Lax{secure}")
        if request.headers.get(b"sec-fetch-dest") == b"iframe":  # in another site's frame, only this kind is kept
            response.headers.append("Set-Cookie", f"{cookie}; SameSite=None; Secure; Partitioned")
        return response

    def _grant_of_token(self, target: Target, headers: dict[bytes, bytes]) -> Grant | None:
        token = bearer_token(headers.get(b"authorization", b"").decode("latin-1"))
        if token is None or (principal := self._boxes.tokens.identify(token)) is None:
            return None
        self._boxes.get(principal, target.box_id)
        return self._grant(principal, target, None)

    async def _grant_of_port_policy(self, target: Target, scope: Scope) -> Grant | None:
        token_id = await self._port_policy.authorize(target, scope)
        expires_at = math.ceil(self._now() + _PRIVATE_SESSION_SECONDS)
        return None if token_id is None else Grant(target, token_id, expires_at, expires_at)

    def _grant_of_cookie(self, target: Target, scope: Scope) -> Grant:
        problem = DeskboxError("unauthorized", "This preview is private. Open it by its link, or from the dashboard.")
        start = COOKIE_PREFIX + target.label.encode() + b"="
        cookies = b";".join(value for name, value in scope["headers"] if name == b"cookie")
        # Another preview can add a cookie of the same name, but cannot make ours go away.
        for pair in map(bytes.strip, cookies.split(b";")):
            if pair.startswith(start):
                try:
                    grant = self._keys.verify(pair.removeprefix(start).decode("latin-1"), "cookie")
                except DeskboxError as error:
                    problem = error
                else:
                    if grant.target == target:
                        return grant
        raise problem

    def _box(self, target: Target) -> Box:
        with contextlib.suppress(DeskboxError):
            box = self._boxes.get(OWNER, target.box_id)
            if box.record.id == target.box_id:
                return box
        raise DeskboxError("box_not_found", "The box that served this preview has been deleted. Ask for a new link.")

    async def _relay(self, request: _Request, grant: Grant, receive: Receive, send: Send) -> None:
        target, box = grant.target, self._box(grant.target)
        if box.resumes_on_use:
            await box.running()
        if box.state != "running":  # a request starts only a box that resumes on use
            raise box.unusable()
        if target.port != EDITOR and int(target.port) > 65535:
            raise DeskboxError("invalid_request", f"There is no port {target.port}. The highest is 65535.")
        is_token, credential_header = self._boxes.tokens.identify, self._port_policy.credential_header
        rewriter = HeaderRewriter(target, request.origin, request.prefix, "own", is_token, credential_header)
        if request.has_own_port:
            rewriter.cookies = "shared"
        elif request.target is None and b"origin" in request.headers:  # a browser's, with the cookies of all localhost
            rewriter.cookies = "none"
        with anyio.move_on_after(grant.session_expires_at - self._now()) as cancel_scope, box.in_use():
            relay = Relay(self._pool, box, rewriter, receive, send, cancel_scope.cancel)
            self._in_flight[cancel_scope] = grant.token_id
            try:
                await relay.run(request.scope, request.path + request.query, request.upgraded)
            except DeskboxError:
                if not relay.has_responded:
                    raise
            finally:
                del self._in_flight[cancel_scope]
        if not relay.has_responded:
            raise DeskboxError("unauthorized", "This link has expired, or has been revoked. Ask for a new one.")
