"""The gateway for requests to envd and the interpreter, which this server serves on each sandbox's behalf."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from ....api.http.asgi import with_header
from ....api.http.audit import with_audit
from ....api.http.guard import Guard
from ....api.previews.keys import Target
from ....auth.principal import OWNER, Principal
from ....base.errors import DeskboxError
from ....base.lazy import Lazy
from ....box.box import Box
from ....manager.manager import BoxManager
from .. import errors
from ..credentials import TRAFFIC_TOKEN, Credentials
from ..sandboxes import lifecycle

ENVD, INTERPRETER = "49983", "49999"
TARGET = "deskbox.e2b.target"
"""The scope key of the port and the sandbox. The id is empty if only a signature identifies the sandbox."""
BY_NAME = "deskbox.e2b.by_name"
"""The scope key that is set if the Host is a sandbox's own name."""

_BOX = "deskbox.e2b.box"
# A signed URL is opened in browsers, on the dashboard's origin.
_SANDBOX_POLICY = b"content-security-policy", b"sandbox"


def sandbox_of(request: Request) -> Box:
    """Returns the request's sandbox, which is running and counts as in use."""
    box: Box = request.scope[_BOX]
    return box


class Gateway(Guard):
    """The data plane's guard. It authenticates by a sandbox's own tokens, and dispatches by port."""

    def __init__(self, boxes: BoxManager, credentials: Credentials) -> None:
        app = with_audit(errors.with_error_responses(self._serve, errors.data_plane_response), boxes, "e2b")
        super().__init__(app, boxes.settings, boxes.tokens)
        self._boxes, self._credentials = boxes, credentials
        self._services: dict[str, Lazy[ASGIApp]] = {
            ENVD: Lazy(".envd.endpoints", __package__),
            INTERPRETER: Lazy(".interpreter", __package__),
        }

    def authenticate(self, scope: Scope, headers: dict[bytes, str]) -> Principal:
        target: Target = scope[TARGET]
        if target.port not in self._services:
            raise errors.unsupported("reaching a program's port by header", "Use the name from get_host as the Host.")
        box = lifecycle.get(self._boxes, OWNER, target.box_id) if target.box_id else None
        path, query = scope["route_path"], scope["query_string"]
        if (target.port, path) == (ENVD, "/files") and b"signature=" in query and b"x-access-token" not in headers:
            return self._credentials.signer(scope["method"], query, box)
        principal = box and self._credentials.holder(headers.get(b"x-access-token", ""), box, "access")
        # The SDK manages contexts with the traffic token alone. To run code takes the other.
        if box and not principal and target.port == INTERPRETER and f"{path}/".startswith("/contexts/"):
            principal = self._credentials.holder(headers.get(TRAFFIC_TOKEN, ""), box, "traffic")
        if not principal:
            message = "The sandbox's access token is missing or wrong, or its API key has ended. Connect again."
            raise DeskboxError("unauthorized", message)
        return principal

    def reject(self, error: DeskboxError, scope: Scope) -> Response:
        return errors.data_plane_response(error)

    def is_upload(self, scope: Scope) -> bool:
        return (scope[TARGET].port, scope["route_path"]) == (ENVD, "/files")

    def is_stream(self, scope: Scope, headers: dict[bytes, str]) -> bool:
        is_framed = headers.get(b"content-type", "").lower().startswith("application/connect+")
        return self.is_upload(scope) or (scope[TARGET].port == ENVD and is_framed)

    def allows_host(self, name: str, scope: Scope) -> bool:
        return BY_NAME in scope or super().allows_host(name, scope)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        principal, port = scope["principal"], scope[TARGET].port
        box = self._boxes.get(principal)
        with box.in_use():
            await lifecycle.wake(box, principal)
            scope[_BOX] = box
            if scope["route_path"] == "/health":
                return await Response(status_code=204)(scope, receive, send)
            service = await self._services[port].get()
            return await service(scope, receive, with_header(send, *_SANDBOX_POLICY))
