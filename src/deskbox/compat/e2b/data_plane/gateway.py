"""Requests for envd and the interpreter, which this server answers in each sandbox's place."""

from collections.abc import Awaitable

from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ....api.http.audit import with_noting
from ....api.http.guard import Guard
from ....api.previews.keys import Target
from ....auth.principal import OWNER, Principal
from ....base.errors import DeskboxError
from ....base.lazy import Lazy
from ....manager.manager import Boxes
from .. import errors
from ..credentials import TRAFFIC_TOKEN, Credentials
from ..sandboxes import lifecycle
from .context import VISIT, Visit

ENVD, INTERPRETER = "49983", "49999"
TARGET = "deskbox.e2b.target"
"""In the scope: the port and the sandbox, whose id is empty if only a signature tells it."""
BY_NAME = "deskbox.e2b.by_name"
"""In the scope, if the Host is a sandbox's own name."""

_SIGNED = "deskbox.e2b.signed"
# A signed URL is opened in browsers, on the dashboard's origin.
_NEVER_A_PAGE = b"content-security-policy", b"sandbox"


class Traffic(Guard):
    def __init__(self, boxes: Boxes, credentials: Credentials) -> None:
        app = with_noting(errors.with_failures(self._serve, errors.of_sandbox), boxes.timeline, "e2b")
        super().__init__(app, boxes.settings, boxes.tokens)
        self._boxes, self._credentials = boxes, credentials
        self._services: dict[str, Lazy[ASGIApp]] = {
            ENVD: Lazy(".envd.endpoints", __package__),
            INTERPRETER: Lazy(".interpreter", __package__),
        }

    def caller(self, scope: Scope, headers: dict[bytes, str]) -> Principal:
        target: Target = scope[TARGET]
        if target.port not in self._services:
            raise errors.lacking("reaching a program's port by header", "Use the name from get_host as the Host.")
        box = lifecycle.get(self._boxes, OWNER, target.box_id) if target.box_id else None
        path, query = scope["route_path"], scope["query_string"]
        if (target.port, path) == (ENVD, "/files") and b"signature=" in query and b"x-access-token" not in headers:
            scope[_SIGNED] = True
            return self._credentials.signer(scope["method"], query, box)
        principal = box and self._credentials.holder(headers.get(b"x-access-token", ""), box, "access")
        # The SDK manages contexts with the traffic token alone. To run code takes the other.
        if box and not principal and target.port == INTERPRETER and f"{path}/".startswith("/contexts/"):
            principal = self._credentials.holder(headers.get(TRAFFIC_TOKEN, ""), box, "traffic")
        if not principal:
            message = "The sandbox's access token is missing or wrong, or its API key has ended. Connect again."
            raise DeskboxError("unauthorized", message)
        return principal

    def refusal(self, error: DeskboxError, scope: Scope) -> Response:
        return errors.of_sandbox(error)

    def is_upload(self, scope: Scope) -> bool:
        return bool(scope["route_path"] == "/files")

    def answers_to(self, name: str, scope: Scope) -> bool:
        return BY_NAME in scope or super().answers_to(name, scope)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        def marking(message: Message) -> Awaitable[None]:
            if "status" in message:
                message["headers"] = [*message.get("headers", ()), _NEVER_A_PAGE]
            return send(message)

        principal, port = scope["principal"], scope[TARGET].port
        box = self._boxes.get(principal)
        with box.in_use():
            await lifecycle.wake(box, principal)
            scope[VISIT] = Visit(box, principal, box.record.user, _SIGNED in scope)
            if scope["route_path"] == "/health":
                return await Response(status_code=204)(scope, receive, send)
            service = await self._services[port].get()
            return await service(scope, receive, marking)
