"""Long jobs that several callers share. A job runs once, and continues if its callers leave."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Hashable, Iterator
from typing import Any, Generic, TypeVar

from .tasks import BackgroundTasks

_Result = TypeVar("_Result")
_Progress = TypeVar("_Progress")
_Report = Callable[[_Progress], None]


def ignore_progress(progress: object) -> None:
    """Ignores a progress report, for a caller that cannot show it."""


class SharedJobs(Generic[_Progress]):
    def __init__(self, tasks: BackgroundTasks) -> None:
        self._tasks = tasks
        self._running: dict[Hashable, tuple[asyncio.Task[Any], list[_Report[_Progress]]]] = {}

    async def join(
        self, key: Hashable, work: Callable[[_Report[_Progress]], Awaitable[_Result]], report: _Report[_Progress]
    ) -> _Result:
        """Returns the result of the job with this key, and starts `work` as that job if it is not running."""
        self._tasks.require_open()
        if key not in self._running:
            subscribers: list[_Report[_Progress]] = []

            def broadcast(progress: _Progress) -> None:
                for listener in subscribers:
                    listener(progress)

            async def run() -> _Result:
                try:
                    return await work(broadcast)
                except asyncio.CancelledError:
                    self._tasks.require_open()
                    raise
                finally:
                    del self._running[key]

            self._running[key] = self._tasks.spawn(run(), quiet=True, is_long=True), subscribers
        task, listeners = self._running[key]
        listeners.append(report)
        try:
            result: _Result = await asyncio.shield(task)
        finally:
            listeners.remove(report)
        return result


class CancellableWait:
    """A wait for a job that another task can cancel. It serves one wait at a time."""

    def __init__(self) -> None:
        self._cancellers = 0
        self._timeout: asyncio.Timeout | None = None

    @property
    def is_cancelled(self) -> bool:
        return self._cancellers > 0

    @contextlib.contextmanager
    def cancelling(self) -> Iterator[None]:
        if self._timeout and not self._timeout.expired():
            self._timeout.reschedule(0)
        self._cancellers += 1
        try:
            yield
        finally:
            self._cancellers -= 1

    async def wait(self, work: Awaitable[_Result], error_if_cancelled: Exception) -> _Result:
        timeout = self._timeout = asyncio.timeout(0 if self.is_cancelled else None)
        try:
            async with timeout:
                return await work
        except TimeoutError:
            if timeout.expired():
                raise error_if_cancelled from None
            raise
        finally:
            self._timeout = None
