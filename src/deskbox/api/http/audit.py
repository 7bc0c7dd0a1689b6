"""Sets the current caller for the layers below, and audits each call that may have changed a box.

A call that recorded no event of its own gets a generic one. So every route and tool appears in the timeline, and so
does an attempt that was refused.
"""

from starlette.types import ASGIApp, Receive, Scope, Send

from ...auth.calls import CURRENT, ApiName, Call
from ...timeline.recorder import Timeline
from .asgi import TrackedSend

_READ_METHODS = (None, "GET", "HEAD", "OPTIONS")


def audit_if_unrecorded(timeline: Timeline, call: Call, name: str, error: str | None) -> None:
    """Records a generic `call` event, unless the call has recorded an event already."""
    if call.box and not call.is_audited:
        timeline.record(call.box, call.principal, "call", name=name, error=error)


def mark_read_only() -> None:
    """Keeps the current call out of the timeline. This is for a call that changes nothing but is not a GET."""
    if call := CURRENT.get():
        call.is_audited = True


def with_audit(app: ASGIApp, timeline: Timeline, source: ApiName = "rest") -> ASGIApp:

    async def middleware(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["principal"] is None:
            return await app(scope, receive, send)
        call, tracked = Call(scope["principal"], source if scope["type"] == "http" else "websocket"), TrackedSend(send)
        reset_token = CURRENT.set(call)
        try:
            return await app(scope, receive, tracked)
        finally:
            if not (call.is_audited or scope.get("method") in _READ_METHODS or _is_terminal_wait(scope)):
                status = tracked.status
                error = None if 0 < status < 400 else f"HTTP {status}" if status else "caller_left"
                audit_if_unrecorded(timeline, call, f"{scope['method']} {_path_within_box(scope)}", error)
            CURRENT.reset(reset_token)

    return middleware


def _is_terminal_wait(scope: Scope) -> bool:
    return _path_within_box(scope).startswith("/terminals/") and scope["route_path"].endswith("/wait")


def _path_within_box(scope: Scope) -> str:
    """Returns the request's path without its /v1 or /v1/boxes/BOX prefix."""
    path: str = scope["route_path"]
    box = scope.get("path_params", {}).get("box")
    return path.removeprefix(f"/v1/boxes/{box}" if box else "/v1") or path
