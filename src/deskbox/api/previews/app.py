"""Making previews' links, and deciding who comes in. Requests for a preview never reach the API's guard or routes."""

import contextlib
import dataclasses
import math
import socket
import weakref
from collections.abc import Callable
from typing import Annotated, Protocol, cast
from urllib.parse import urlsplit

import anyio
from pydantic import Field
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from ...abilities import vscode
from ...auth.principal import OWNER, Principal
from ...base.errors import DeskboxError
from ...box.box import Box
from ...manager.manager import Boxes
from ...transport import Stream
from ..http.forwarded import UNPREFIXED
from ..http.uvicorn_internals import UPGRADE, Upgrade
from . import pages
from .headers import COOKIE, Rewriter
from .keys import EDITOR, Grant, Keys, Target
from .origins import Origins
from .pages import ENTRANCE
from .pool import Pool
from .relay import Relay

ShareSeconds = Annotated[float, Field(gt=0, le=30 * 24 * 3600)]

_PRIVATE_LINK_SECONDS = 3600
_PRIVATE_STAY_SECONDS = 7 * 24 * 3600

_of_boxes: "weakref.WeakValueDictionary[int, Previews]" = weakref.WeakValueDictionary()


@dataclasses.dataclass(frozen=True)
class Link:
    url: str
    expires_at: float


@dataclasses.dataclass(slots=True)
class _Visit:
    scope: Scope
    headers: dict[bytes, bytes]
    target: Target | None
    """None on the API's own origin, where only a link's key says which preview is meant."""
    origin: bytes
    path: bytes
    prefix: bytes = b""
    """The path up to the end of a link's key."""
    upgraded: Stream | None = None

    @property
    def query(self) -> bytes:
        return b"?" + self.scope["query_string"] if self.scope["query_string"] else b""

    @property
    def is_navigation(self) -> bool:
        # Over plain HTTP a browser sends no Sec-Fetch headers, except to loopback.
        mode = self.headers.get(b"sec-fetch-mode")
        return mode == b"navigate" if mode else b"upgrade-insecure-requests" in self.headers

    @property
    def is_from_elsewhere(self) -> bool:
        if self.headers.get(b"sec-fetch-site") in (b"same-origin", b"none"):
            return False
        source = self.headers.get(b"origin") or self.headers.get(b"referer") or self.origin
        # The scheme is left out, as a proxy that ends TLS may not have told us.
        return b"sec-fetch-site" in self.headers or source.split(b"/")[2:3] != self.origin.split(b"/")[2:3]


class SideDoor(Protocol):
    """Another product's rules for the names of its boxes' ports."""

    credential_header: bytes
    """The request header that carries its token."""

    def takes(self, target: Target, scope: Scope) -> bool:
        """Whether the API answers in the box's place."""

    async def admits(self, target: Target, scope: Scope) -> str | None:
        """The id of the token that lets the request in, or None to leave it to the previews' own cookies."""


class Previews:
    def __init__(
        self, boxes: Boxes, api: ASGIApp, side_door: SideDoor, listen: Callable[[socket.socket], None]
    ) -> None:
        self.origins = Origins(boxes, listen)
        self._boxes, self._api, self._keys, self._pool = boxes, api, Keys(boxes), Pool()
        self._side_door = side_door
        self._now = boxes.clock.now
        self._entrances = ENTRANCE, boxes.settings.base_path.encode() + ENTRANCE
        self._is_behind_tls = (boxes.settings.public_url or "").startswith("https:")
        self._open: dict[anyio.CancelScope, str] = {}
        boxes.tokens.on_revoke.append(self._cut_off)
        _of_boxes[id(boxes)] = self

    @staticmethod
    def of(boxes: Boxes) -> "Previews":
        return _of_boxes[id(boxes)]

    def link(self, principal: Principal, box: Box, port: int, base_url: str, share_seconds: float | None) -> Link:
        grant = self._grant(principal, Target(str(port), box.record.id), share_seconds)
        origin = self.origins.origin(grant.target, base_url)
        if self.origins.is_local(base_url):
            # Browsers know that all names under localhost are loopback, but many other programs do not.
            origin = origin.replace(f"{grant.target.label}.", "") + urlsplit(base_url).path
        return Link(self._url(origin, grant), grant.until)

    async def editor_link(self, principal: Principal, box: Box, base_url: str) -> str:
        target = Target(EDITOR, box.record.id)
        await vscode.start(box)
        return self._url(self.origins.origin(target, base_url), self._grant(principal, target, None))

    def _grant(self, principal: Principal, target: Target, share_seconds: float | None) -> Grant:
        until, stay = (
            math.ceil(self._now() + (share_seconds or usual))
            for usual in (_PRIVATE_LINK_SECONDS, _PRIVATE_STAY_SECONDS)
        )
        return Grant(target, principal.token_id, until, stay)

    def _url(self, origin: str, grant: Grant) -> str:
        return f"{origin}{ENTRANCE.decode()}{self._keys.make(grant, 'link')}/"

    def _cut_off(self, token_id: str) -> None:
        for block in [block for block, each in self._open.items() if each == token_id]:
            block.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        host = next((value for name, value in scope["headers"] if name == b"host"), b"").lower()
        port, upgrade = scope["server"] and scope["server"][1], cast(Upgrade | None, scope.get(UPGRADE))
        target = self.origins.target_of(host.decode("latin-1"), port)
        is_taken = target and not self.origins.has_port(port) and self._side_door.takes(target, scope)
        if scope["type"] != "http" or is_taken or not (target or scope["raw_path"].startswith(self._entrances)):
            if upgrade:
                return upgrade.decline()
            return await self._api(scope, receive, send)
        is_direct = UNPREFIXED in scope or self.origins.has_port(port)
        is_secure = scope["scheme"] == "https" or (self._is_behind_tls and not is_direct)
        origin = (b"https://" if is_secure else b"http://") + host
        visit = _Visit(scope, dict(scope["headers"]), target, origin, scope["raw_path"])
        if not upgrade:
            return await self._serve(visit, receive, send)
        visit.upgraded = upgrade.take()
        with contextlib.suppress(OSError), contextlib.closing(visit.upgraded[1]):
            return await self._serve(visit, receive, send)

    async def _serve(self, visit: _Visit, receive: Receive, send: Send) -> None:
        try:
            outcome = await self._admit(visit)
            if isinstance(outcome, Grant):
                return await self._relay(visit, outcome, receive, send)
        except DeskboxError as error:
            outcome = pages.refusal(error, visit.headers.get(b"accept", b""))
        return await outcome(visit.scope, receive, send)

    async def _admit(self, visit: _Visit) -> Grant | Response:
        if visit.target is None or (visit.path.startswith(ENTRANCE) and visit.path != ENTRANCE):
            return self._admit_by_link(visit)
        grant = self._grant_of_token(visit.target, visit.headers)
        grant = grant or await self._grant_of_side_door(visit.target, visit.scope)
        if grant is None:
            grant = self._grant_of_cookie(visit.target, visit.scope)
            # The browser sends the cookie whichever page asks, and that could be another preview.
            if visit.is_from_elsewhere:
                if visit.is_navigation and visit.scope["method"] == "GET":
                    return pages.confirming((visit.origin + visit.path + visit.query).decode("latin-1"))
                raise DeskboxError("forbidden", "Another site's page cannot use your access to this preview.")
        return Response(status_code=204) if visit.path == ENTRANCE else grant

    def _admit_by_link(self, visit: _Visit) -> Grant | Response:
        before, _, rest = visit.path.partition(ENTRANCE)
        key, _, path = rest.partition(b"/")
        grant = self._keys.check(key.decode("latin-1"), "link")
        if visit.target not in (None, grant.target):
            raise DeskboxError("unauthorized", "This link is for another preview. Use it as it was given.")
        self._box(grant.target)
        if visit.target is None:
            base_url = self._local_url(visit)
            if visit.is_navigation or b"sec-fetch-site" in visit.headers:
                origin = self.origins.origin(grant.target, base_url)
                return RedirectResponse(origin + (ENTRANCE + rest + visit.query).decode("latin-1"), 307)
        if visit.is_navigation:
            return self._entering(visit, grant)
        visit.prefix, visit.path = before + ENTRANCE + key, b"/" + path
        return dataclasses.replace(grant, stay=grant.until)

    def _local_url(self, visit: _Visit) -> str:
        """Only on loopback does a browser always say that it is one."""
        base_url = visit.origin.decode("latin-1")
        with contextlib.suppress(ValueError):
            if self.origins.is_local(base_url) and urlsplit(base_url).port != 0:
                return base_url
        raise DeskboxError("not_found", "This link is for another address. Use it as it was given.")

    def _entering(self, visit: _Visit, grant: Grant) -> Response:
        key = self._keys.make(dataclasses.replace(grant, until=grant.stay), "cookie")
        cookie = f"{COOKIE.decode()}{grant.target.label}={key}; Path=/; HttpOnly"
        cookie += f"; Max-Age={math.ceil(grant.stay - self._now())}"
        response = pages.entering()
        secure = "; Secure" if visit.origin.startswith(b"https:") else ""
        response.headers.append("Set-Cookie", f"{cookie}; SameSite=Lax{secure}")
        if visit.headers.get(b"sec-fetch-dest") == b"iframe":  # in another site's frame, only this kind is kept
            response.headers.append("Set-Cookie", f"{cookie}; SameSite=None; Secure; Partitioned")
        return response

    def _grant_of_token(self, target: Target, headers: dict[bytes, bytes]) -> Grant | None:
        scheme, _, token = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
        principal = self._boxes.tokens.identify(token.strip()) if scheme.lower() == "bearer" else None
        if principal is None:
            return None
        self._boxes.get(principal, target.box_id)
        return self._grant(principal, target, None)

    async def _grant_of_side_door(self, target: Target, scope: Scope) -> Grant | None:
        # A name has to be known, while a port of ours can be found by trying.
        if self.origins.has_port(scope["server"] and scope["server"][1]):
            return None
        token_id, until = await self._side_door.admits(target, scope), math.ceil(self._now() + _PRIVATE_STAY_SECONDS)
        return None if token_id is None else Grant(target, token_id, until, until)

    def _grant_of_cookie(self, target: Target, scope: Scope) -> Grant:
        problem = DeskboxError("unauthorized", "This preview is private. Open it by its link, or from the dashboard.")
        start = COOKIE + target.label.encode() + b"="
        cookies = b";".join(value for name, value in scope["headers"] if name == b"cookie")
        # A neighbour can add a cookie of the same name, but cannot make ours go away.
        for pair in map(bytes.strip, cookies.split(b";")):
            if pair.startswith(start):
                try:
                    grant = self._keys.check(pair.removeprefix(start).decode("latin-1"), "cookie")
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

    async def _relay(self, visit: _Visit, grant: Grant, receive: Receive, send: Send) -> None:
        target, box = grant.target, self._box(grant.target)
        if box.resumes_on_use:
            await box.running()
        if box.state != "running":  # a visit starts no other box
            raise box.unusable()
        if target.port != EDITOR and int(target.port) > 65535:
            raise DeskboxError("invalid_request", f"There is no port {target.port}. The highest is 65535.")
        rewriter = Rewriter(
            target, visit.origin, visit.prefix, "own", self._boxes.tokens.identify, self._side_door.credential_header
        )
        if self.origins.has_port(visit.scope["server"] and visit.scope["server"][1]):
            rewriter.cookies = "shared"
        elif visit.target is None and b"origin" in visit.headers:  # a browser's, with the cookies of all localhost
            rewriter.cookies = "none"
        with anyio.move_on_after(grant.stay - self._now()) as block, box.in_use():
            relay = Relay(self._pool, box, rewriter, receive, send, block.cancel)
            self._open[block] = grant.token_id
            try:
                await relay.run(visit.scope, visit.path, visit.upgraded)
            except DeskboxError:
                if not relay.has_answered:
                    raise
            finally:
                del self._open[block]
        if not relay.has_answered:
            raise DeskboxError("unauthorized", "This link has expired, or has been revoked. Ask for a new one.")
