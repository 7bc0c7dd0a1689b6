"""Limits on requests' bodies: on their size, on the shape of their JSON, and on how many large ones are in memory."""

import collections
import contextlib
from collections.abc import AsyncIterator
from typing import NamedTuple

from starlette.exceptions import HTTPException
from starlette.types import Message, Receive

from ...base.errors import DeskboxError
from ...base.json_limits import MAX_KEY_BYTES, JsonMeter
from ...base.settings import Settings
from ...base.tasks import Changes

_LARGE_BYTES = 1 << 20


class SizeLimit(NamedTuple):
    max_bytes: int
    message: str

    def require_declared(self, headers: dict[bytes, str]) -> None:
        if (_declared_size(headers) or 0) > self.max_bytes:
            raise DeskboxError("too_large", self.message)

    def counting(self, receive: Receive) -> Receive:
        """Returns a `receive` that limits a body which the application reads as a stream."""
        remaining = self.max_bytes

        async def receive_and_count() -> Message:
            nonlocal remaining
            received = await receive()
            remaining -= len(received.get("body", b""))
            if remaining < 0:
                raise HTTPException(413, self.message)
            return received

        return receive_and_count


class BodyLimits:
    def __init__(self, settings: Settings) -> None:
        upload, body = settings.max_upload_mb, settings.max_body_mb
        advice = "Stream a large file with PUT /v1/files/upload or `deskbox cp`, or raise DESKBOX_MAX_BODY_MB."
        self.upload = SizeLimit(upload << 20, f"The request is over {upload} MiB. Raise DESKBOX_MAX_UPLOAD_MB.")
        self.ordinary = SizeLimit(body << 20, f"The request is over {body} MiB. {advice}")
        self.anonymous = SizeLimit(32 << 10, "A request without a token may have 32 KiB. Shorten it.")
        self._reserved = collections.Counter[str]()
        """By token id, the bytes of the large bodies whose requests are in progress."""
        self._released = Changes()

    @contextlib.asynccontextmanager
    async def checked(
        self, receive: Receive, headers: dict[bytes, str], limit: SizeLimit, token_id: str
    ) -> AsyncIterator[Receive]:
        """Reads and checks a body that the application would parse whole, and yields a `receive` that replays it."""
        declared, size, meter, is_form = _declared_size(headers), 0, JsonMeter(), False
        messages: collections.deque[Message] = collections.deque()

        async def replay() -> Message:
            return messages.popleft() if messages else await receive()

        async with contextlib.AsyncExitStack() as reservation:
            while not messages or messages[-1].get("more_body"):
                messages.append(await receive())
                chunk = messages[-1].get("body", b"")
                before, size = size, size + len(chunk)
                if size > limit.max_bytes:
                    raise DeskboxError("too_large", limit.message)
                # By its first byte, since several routes parse JSON whatever the Content-Type says.
                is_form = is_form if before else chunk.startswith(b"-")
                if not is_form:
                    meter.check_request(chunk)
                if before <= _LARGE_BYTES < size:
                    await reservation.enter_async_context(self._room_for(token_id, declared or limit.max_bytes))
            yield replay

    @contextlib.asynccontextmanager
    async def _room_for(self, token_id: str, size: int) -> AsyncIterator[None]:
        """Waits until a token's large bodies total at most twice the limit. No token waits for another."""
        await self._released.until(lambda: self._reserved[token_id] + size <= 2 * self.ordinary.max_bytes)
        self._reserved[token_id] += size
        try:
            yield
        finally:
            self._reserved -= collections.Counter({token_id: size})
            self._released.notify()


def is_small(headers: dict[bytes, str]) -> bool:
    """Whether a body is too short to break any limit, as most are."""
    return (size := _declared_size(headers)) is not None and size <= MAX_KEY_BYTES


def _declared_size(headers: dict[bytes, str]) -> int | None:
    return None if b"transfer-encoding" in headers else int(headers.get(b"content-length", 0))
