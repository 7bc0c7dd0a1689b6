"""Progress notifications for a tool call that takes a while."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator

from ...base.errors import DeskboxError
from ..http.asgi import DelayedTask

ReportProgress = Callable[[float, str], Awaitable[None]]
"""Sends a progress notification, with a number that only grows and a message."""

_INTERVAL_SECONDS = 2


class Progress:
    """Reports the seconds that a call has taken so far. A quick call costs one timer, and sends nothing."""

    def __init__(self, tool_name: str, report: ReportProgress) -> None:
        self.status: Callable[[], Awaitable[str]] | None = None
        """A tool sets this if it can say what it is doing."""
        self._tool_name, self._report = tool_name, report
        self._started_at = time.monotonic()

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        with contextlib.closing(DelayedTask(_INTERVAL_SECONDS, self._report_forever)):
            yield

    async def _report_forever(self) -> None:
        while True:
            message = ""
            with contextlib.suppress(DeskboxError):  # the call itself reports what is wrong
                message = await self.status() if self.status else ""
            await self._report(
                round(time.monotonic() - self._started_at, 1), message or f"{self._tool_name} is running"
            )
            await asyncio.sleep(_INTERVAL_SECONDS)
