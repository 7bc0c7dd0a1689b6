"""Wrappers of ASGI's `send` that several middlewares share."""

from collections.abc import Awaitable

from starlette.types import Message, Send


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
