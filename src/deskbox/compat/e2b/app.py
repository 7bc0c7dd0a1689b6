"""Telling the E2B API's requests from the rest, as they share a port."""

import re

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from ...api.http.access_log import ROUTE
from ...api.http.audit import with_noting
from ...api.http.forwarded import UNPREFIXED
from ...api.http.guard import Guard
from ...api.previews.keys import Target
from ...auth.principal import Principal
from ...base.errors import DeskboxError
from ...base.lazy import Lazy
from ...manager.manager import Boxes
from . import errors
from .credentials import Credentials
from .data_plane.gateway import ENVD, TARGET, Traffic
from .keys import token_in
from .ports import Ports

_RESOURCES = "sandboxes|snapshots|templates|default-templates|volumes|volumecontent|secrets"


class Door:
    def __init__(self, boxes: Boxes, rest: ASGIApp) -> None:
        credentials, prefix = Credentials(boxes), boxes.settings.base_path
        self.ports = Ports(boxes, credentials)
        self._control = _Control(boxes, Lazy(".control_plane.endpoints", __package__, boxes, credentials, self.ports))
        self._traffic, self._rest = Traffic(boxes, credentials), rest
        self._control_path = re.compile(rf"(?:{re.escape(prefix)})?(?:/v2|/v3|/unstable)?/(?:{_RESOURCES})(?:/|$)")
        self._files = "/files", f"{prefix}/files"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._app_for(scope) if scope["type"] == "http" else self._rest)(scope, receive, send)

    def _app_for(self, scope: Scope) -> ASGIApp:
        headers = dict(scope["headers"])
        if TARGET not in scope and (b"e2b-sandbox-id" in headers or scope["path"] in self._files):
            port = headers.get(b"e2b-sandbox-port", b"").decode("latin-1") or ENVD
            scope[TARGET] = Target(port, headers.get(b"e2b-sandbox-id", b"").decode("latin-1"))
            if scope["path"] == "/files":  # the SDK leaves a path prefix out of the URLs that it signs
                scope[UNPREFIXED] = True
        if TARGET in scope:
            scope[ROUTE] = "e2b sandbox"
            return self._traffic
        if self._control_path.match(scope["path"]):
            scope[ROUTE] = "e2b control"
            return self._control
        return self._rest


class _Control(Guard):
    def __init__(self, boxes: Boxes, routes: Lazy[ASGIApp]) -> None:
        self._routes = routes
        app = with_noting(errors.with_failures(self._serve, errors.of_control), boxes.timeline, "e2b")
        super().__init__(app, boxes.settings, boxes.tokens)

    def caller(self, scope: Scope, headers: dict[bytes, str]) -> Principal | None:
        if b"x-api-key" in headers:
            headers = headers | {b"authorization": f"Bearer {token_in(headers[b'x-api-key'])}"}
        return super().caller(scope, headers)

    def refusal(self, error: DeskboxError, scope: Scope) -> Response:
        if error.code == "unauthorized":
            error = DeskboxError(error.code, "The API key must be a Deskbox token. `deskbox connect e2b` prints one.")
        return errors.of_control(error)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        routes = await self._routes.get()
        await routes(scope, receive, send)
