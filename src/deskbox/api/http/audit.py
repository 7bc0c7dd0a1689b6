"""Sets the current caller for the layers below, and audits each call that may have changed a box.

A call that recorded no event of its own gets a generic one. So every route and tool appears in the timeline, and so
does an attempt that was refused.
"""

from collections.abc import Awaitable
from urllib.parse import quote

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...auth.calls import CURRENT, ApiName, Call
from ...base import lease_locks
from ...base.errors import DeskboxError
from ...manager.manager import BoxManager
from ...timeline.recorder import Timeline
from .asgi import TrackedSend
from .errors import error_response

_NOTE_HEADER = b"deskbox-note"

_READ_METHODS = (None, "GET", "HEAD", "OPTIONS")


def audit_if_unrecorded(timeline: Timeline, call: Call, name: str, error: str | None) -> None:
    """Records a generic `call` event, unless the call has recorded an event already."""
    if call.box and not call.is_audited:
        timeline.record(call.box, call.principal, "call", name=name, error=error)


def mark_read_only() -> None:
    """Keeps the current call out of the timeline. This is for a call that changes nothing but is not a GET."""
    if call := CURRENT.get():
        call.is_audited = True


def with_audit(app: ASGIApp, boxes: BoxManager, source: ApiName = "rest") -> ASGIApp:
    async def middleware(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["principal"] is None:
            return await app(scope, receive, send)
        call = Call(scope["principal"], source if scope["type"] == "http" else "websocket")
        call.client = Headers(scope=scope).get(lease_locks.HEADER)
        tracked = TrackedSend(_with_note(send, boxes, call) if call.api == "rest" else send)
        reset_token = CURRENT.set(call)
        try:
            with boxes.open_calls.tracking(call):
                return await app(scope, receive, tracked)
        except DeskboxError as refusal:
            if not tracked.has_responded:
                await error_response(refusal)(scope, receive, tracked)
        finally:
            if not (call.is_audited or scope.get("method") in _READ_METHODS or _is_terminal_wait(scope)):
                status = tracked.status
                error = None if 0 < status < 400 else f"HTTP {status}" if status else "caller_left"
                audit_if_unrecorded(boxes.timeline, call, f"{scope['method']} {_path_within_box(scope)}", error)
            CURRENT.reset(reset_token)

    return middleware


def _with_note(send: Send, boxes: BoxManager, call: Call) -> Send:
    """Returns a `send` that adds, as a header, any note that a person left for the caller."""

    def send_with_note(message: Message) -> Awaitable[None]:
        if "status" in message and (note := boxes.deliver_note(call)):
            message["headers"] = [*message.get("headers", ()), (_NOTE_HEADER, quote(note, safe=" ',:").encode())]
        return send(message)

    return send_with_note


def _is_terminal_wait(scope: Scope) -> bool:
    return _path_within_box(scope).startswith("/terminals/") and scope["route_path"].endswith("/wait")


def _path_within_box(scope: Scope) -> str:
    """Returns the request's path without its /v1 or /v1/boxes/BOX prefix."""
    path: str = scope["route_path"]
    box = scope.get("path_params", {}).get("box")
    return path.removeprefix(f"/v1/boxes/{box}" if box else "/v1") or path
