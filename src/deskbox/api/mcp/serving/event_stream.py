"""Sending the MCP SDK's JSON response to a call as an event stream.

The SDK's own streams start four tasks for each call, which takes half as long as `echo` does, and a call of ours has
only the one event.
"""

import asyncio
import contextlib

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...http.asgi import DelayedTask

# Well under the 60 s after which proxies commonly close a silent connection.
_PING_SECONDS = 15
_HEADERS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]


async def as_event_stream(app: ASGIApp, scope: Scope, receive: Receive, send: Send, *, always: bool) -> None:
    """Sends `app`'s JSON response as an event stream with pings. Without `always`, a quick response stays JSON."""
    is_stream = False

    async def ping() -> None:
        nonlocal is_stream
        is_stream = True
        await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
        while True:
            await send({"type": "http.response.body", "body": b": ping\r\n\r\n", "more_body": True})
            await asyncio.sleep(_PING_SECONDS)

    async def convert(message: Message) -> None:
        nonlocal is_stream
        if message["type"] == "http.response.start":
            pinging.close()
            if is_stream:
                return
            if is_stream := always and message["status"] == 200:
                other_headers = [header for header in message["headers"] if not header[0].startswith(b"content-")]
                message["headers"] = other_headers + _HEADERS
        elif is_stream:
            message["body"] = b"event: message\r\ndata: " + message["body"] + b"\r\n\r\n"
        await send(message)

    with contextlib.closing(DelayedTask(_PING_SECONDS, ping)) as pinging:
        await app(scope, receive, convert)
