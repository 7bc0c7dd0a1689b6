"""Routing between the E2B API and the rest of the server, which share a port."""

import re

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from ...api.http.access_log import ROUTE
from ...api.http.audit import with_audit
from ...api.http.forwarded import UNPREFIXED
from ...api.http.guard import Guard
from ...api.previews.keys import Target
from ...auth.principal import Principal
from ...base.errors import DeskboxError
from ...base.lazy import Lazy
from ...manager.manager import BoxManager
from . import errors
from .credentials import Credentials
from .data_plane.gateway import ENVD, TARGET, Gateway
from .keys import token_in
from .ports import Ports

_RESOURCES = "sandboxes|snapshots|templates|default-templates|volumes|volumecontent|secrets"


class E2BApp:
    """Middleware that serves E2B's control plane and data plane, and passes every other request on to `rest`."""

    def __init__(self, boxes: BoxManager, rest: ASGIApp) -> None:
        credentials, prefix = Credentials(boxes), boxes.settings.base_path
        self.ports = Ports(boxes, credentials)
        routes: Lazy[ASGIApp] = Lazy(".control_plane.endpoints", __package__, boxes, credentials, self.ports)
        self._control_plane = _ControlPlane(boxes, routes)
        self._data_plane, self._rest = Gateway(boxes, credentials), rest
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
            return self._data_plane
        if self._control_path.match(scope["path"]):
            scope[ROUTE] = "e2b control"
            return self._control_plane
        return self._rest


class _ControlPlane(Guard):
    """The control plane's guard, which also accepts a token as an API key."""

    def __init__(self, boxes: BoxManager, routes: Lazy[ASGIApp]) -> None:
        self._routes = routes
        app = with_audit(errors.with_error_responses(self._serve, errors.control_plane_response), boxes, "e2b")
        super().__init__(app, boxes.settings, boxes.tokens)

    def authenticate(self, scope: Scope, headers: dict[bytes, str]) -> Principal | None:
        if b"x-api-key" in headers:
            headers = headers | {b"authorization": f"Bearer {token_in(headers[b'x-api-key'])}"}
        return super().authenticate(scope, headers)

    def reject(self, error: DeskboxError, scope: Scope) -> Response:
        if error.code == "unauthorized":
            error = DeskboxError(error.code, "The API key must be a Deskbox token. `deskbox connect e2b` prints one.")
        return errors.control_plane_response(error)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        routes = await self._routes.get()
        await routes(scope, receive, send)
