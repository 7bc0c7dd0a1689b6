"""Long work that several callers may want at once. It is done once, and goes on if they leave."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Hashable, Iterator
from typing import Any, TypeVar

from ..box.services import Services
from ..runtimes import Progress, Report

_Result = TypeVar("_Result")


def unheard(progress: Progress) -> None:
    """For a caller who has no way to show it."""


class SharedJobs:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._running: dict[Hashable, tuple[asyncio.Task[Any], list[Report]]] = {}

    async def join(self, key: Hashable, work: Callable[[Report], Awaitable[_Result]], report: Report) -> _Result:
        self._services.require_open()
        if key not in self._running:
            audience: list[Report] = []

            def tell(progress: Progress) -> None:
                for listener in audience:
                    listener(progress)

            async def run() -> _Result:
                try:
                    return await work(tell)
                except asyncio.CancelledError:
                    self._services.require_open()
                    raise
                finally:
                    del self._running[key]

            self._running[key] = self._services.spawn(run(), quiet=True, is_long=True), audience
        task, listeners = self._running[key]
        listeners.append(report)
        try:
            result: _Result = await asyncio.shield(task)
        finally:
            listeners.remove(report)
        return result


class CancellableWait:
    """For waiting on such work, one wait at a time, unless someone has lost patience with it."""

    def __init__(self) -> None:
        self._impatient = 0
        self._limit: asyncio.Timeout | None = None

    @property
    def is_lost(self) -> bool:
        return self._impatient > 0

    @contextlib.contextmanager
    def lost(self) -> Iterator[None]:
        if self._limit and not self._limit.expired():
            self._limit.reschedule(0)
        self._impatient += 1
        try:
            yield
        finally:
            self._impatient -= 1

    async def wait(self, work: Awaitable[_Result], otherwise: Exception) -> _Result:
        limit = self._limit = asyncio.timeout(0 if self.is_lost else None)
        try:
            async with limit:
                return await work
        except TimeoutError:
            if limit.expired():
                raise otherwise from None
            raise
        finally:
            self._limit = None
