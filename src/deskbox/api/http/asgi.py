"""ASGI helpers that several middlewares share."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine

from starlette.types import Message, Receive, Send

WATCH_DELAY = 0.05
"""Most requests finish sooner than this, and so never pay for a task that watches the connection."""


class DelayedTask:
    """A task that is created only after a delay. Closing it cancels it, whether it has started or not."""

    def __init__(self, seconds: float, work: Callable[[], Coroutine[None, None, None]]) -> None:
        self._work, loop = work, asyncio.get_running_loop()
        self._pending: asyncio.Handle | asyncio.Task[None] = loop.call_later(seconds, self._start)

    def _start(self) -> None:
        self._pending = asyncio.create_task(self._work())

    def close(self) -> None:
        self._pending.cancel()


async def cancel_on_disconnect(receive: Receive, cancel: Callable[[], None]) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    cancel()


class TrackedSend:
    """A `send` that records whether the response has begun, and its HTTP status."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self.has_responded, self.status = False, 0

    def __call__(self, message: Message) -> Awaitable[None]:
        self.has_responded, self.status = True, message.get("status", self.status)
        return self._send(message)


def with_header(send: Send, name: bytes, value: bytes) -> Send:
    def send_with_header(message: Message) -> Awaitable[None]:
        if "status" in message:
            message["headers"] = [*message.get("headers", ()), (name, value)]
        return send(message)

    return send_with_header
