"""Tells the layers below who is calling, and notes any call that may have changed a box and left no event.

So a new route or tool is in the timeline from its first day, as is an attempt that was refused.
"""

from collections.abc import Awaitable

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...auth.calls import CURRENT, Call, Door
from ...timeline.recorder import Timeline

_READING = (None, "GET", "HEAD", "OPTIONS")


def note_if_silent(timeline: Timeline, call: Call, name: str, error: str | None) -> None:
    if call.box and not call.is_noted:
        timeline.note(call.box, call.principal, "call", name=name, error=error)


def only_reads() -> None:
    """For a call that changes nothing, though its method is not GET."""
    if call := CURRENT.get():
        call.is_noted = True


def with_noting(app: ASGIApp, timeline: Timeline, door: Door = "rest") -> ASGIApp:
    async def noting(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["principal"] is None:
            return await app(scope, receive, send)
        call, status = Call(scope["principal"], door if scope["type"] == "http" else "websocket"), 0

        def watching(message: Message) -> Awaitable[None]:
            nonlocal status
            status = message.get("status", status)
            return send(message)

        before = CURRENT.set(call)
        try:
            return await app(scope, receive, watching)
        finally:
            if not (call.is_noted or scope.get("method") in _READING or _only_waits(scope)):
                error = None if 0 < status < 400 else f"HTTP {status}" if status else "caller_left"
                note_if_silent(timeline, call, f"{scope['method']} {_within_box(scope)}", error)
            CURRENT.reset(before)

    return noting


def _only_waits(scope: Scope) -> bool:
    return _within_box(scope).startswith("/terminals/") and scope["route_path"].endswith("/wait")


def _within_box(scope: Scope) -> str:
    path: str = scope["route_path"]
    box = scope.get("path_params", {}).get("box")
    return path.removeprefix(f"/v1/boxes/{box}" if box else "/v1") or path
