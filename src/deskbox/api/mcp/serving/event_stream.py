"""Sending the JSON response to an MCP request as an event stream, with pings and notifications before it.

The SDK's own streams start four tasks for each call, which takes half as long as `echo` does, and most calls have only
the one event.
"""

import asyncio
import contextlib
import json

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...http.asgi import DelayedTask

EVENT_STREAM = "deskbox.event_stream"
"""The scope key of a request's `EventStream`, if it has one."""

# Well under the 60 s after which proxies commonly close a silent connection.
_PING_SECONDS = 15
_HEADERS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]


class EventStream:
    """One request's response. Without `always`, it stays JSON if nothing had to be sent before it."""

    def __init__(self, send: Send, *, always: bool) -> None:
        self._send, self._always = send, always
        self._is_stream = self._is_ending = False

    async def run(self, app: ASGIApp, scope: Scope, receive: Receive) -> None:
        scope[EVENT_STREAM] = self
        with contextlib.closing(DelayedTask(_PING_SECONDS, self._ping)):
            try:
                await app(scope, receive, self._convert)
            finally:
                self._is_ending = True  # in a session, a call goes on after its client has left

    async def notify(self, notification: object) -> None:
        await self._send_early(_event(json.dumps(notification).encode()))

    async def _ping(self) -> None:
        while True:
            await self._send_early(b": ping\r\n\r\n")
            await asyncio.sleep(_PING_SECONDS)

    async def _send_early(self, data: bytes) -> None:
        if self._is_ending:
            return
        if not self._is_stream:
            self._is_stream = True
            await self._send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
        await self._send({"type": "http.response.body", "body": data, "more_body": True})

    async def _convert(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._is_ending = True
            if self._is_stream:
                return
            if self._always and message["status"] == 200:
                self._is_stream = True
                other_headers = [header for header in message["headers"] if not header[0].startswith(b"content-")]
                message["headers"] = other_headers + _HEADERS
        elif self._is_stream:
            message["body"] = _event(message["body"])
        await self._send(message)


def _event(data: bytes) -> bytes:
    return b"event: message\r\ndata: " + data + b"\r\n\r\n"
