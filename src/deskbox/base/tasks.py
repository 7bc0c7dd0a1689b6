"""Helpers for asyncio: background tasks, shared jobs, cancellation, waiting for a condition, and back-off."""

import asyncio
import contextlib
import logging
import random
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Iterator
from typing import Any, Generic, TypeVar

from .errors import DeskboxError
from .run_clock import RunClock

_Result = TypeVar("_Result")
_Progress = TypeVar("_Progress")
_Report = Callable[[_Progress], None]

log = logging.getLogger("deskbox")


class BackgroundTasks:
    """Keeps a reference to each background task, logs its failure, and cancels it at shutdown."""

    def __init__(self) -> None:
        self.closing = False
        self._tasks: dict[asyncio.Task[Any], bool] = {}
        """Each unfinished task, and whether it is long-running."""

    def spawn(self, work: Awaitable[_Result], *, quiet: bool = False, is_long: bool = False) -> asyncio.Task[_Result]:
        """Runs `work` in the background.

        The DeskboxError of a `quiet` task is logged only at debug level, because its caller reports it. A task that
        `is_long` is cancelled as soon as shutdown begins, because boxes may be waiting for it.
        """

        def on_done(task: asyncio.Task[_Result]) -> None:
            del self._tasks[task]
            error = None if task.cancelled() else task.exception()
            if isinstance(error, DeskboxError):
                log.log(logging.DEBUG if quiet or error.code == "box_not_found" else logging.WARNING, "%s", error)
            elif error:
                log.error("A background task failed.", exc_info=error)

        task = asyncio.ensure_future(work)
        self._tasks[task] = is_long
        task.add_done_callback(on_done)
        return task

    async def run_shielded(self, work: Awaitable[_Result]) -> _Result:
        """Awaits `work`, which runs to its end even if the caller is cancelled."""
        return await asyncio.shield(self.spawn(work, quiet=True))

    def require_open(self) -> None:
        if self.closing:
            raise DeskboxError("server_unavailable", "The server is shutting down. Try again when it is back.")

    def begin_shutdown(self) -> None:
        """Sets `closing` and cancels the long-running tasks."""
        if not self.closing:
            self.closing = True
            for task, is_long in self._tasks.items():
                if is_long:
                    task.cancel()

    async def close(self) -> None:
        """Cancels every task and waits for it to end."""
        await cancel_all(*self._tasks)


async def cancel_all(*tasks: asyncio.Task[Any]) -> None:
    """Cancels the tasks and waits for them to end. Their errors are dropped."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def run_until_first_done(*coroutines: Coroutine[Any, Any, None]) -> None:
    """Runs the coroutines until the first one returns or raises, then cancels the others."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await cancel_all(*tasks)


def ignore_progress(progress: object) -> None:
    """Ignores a progress report, for a caller that cannot show it."""


class SharedJobs(Generic[_Progress]):
    """Long jobs that several callers share. A job runs once, and continues if its callers leave."""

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


class Changes:
    """Wakes tasks that wait for a condition. Code that may have made a condition true calls `notify`."""

    def __init__(self, clock: RunClock | None = None) -> None:
        self.count = 0
        self._clock = clock or RunClock()
        self._followers: weakref.WeakSet[Changes] = weakref.WeakSet()
        self._event = asyncio.Event()

    def notify(self) -> None:
        self.count += 1
        self._event.set()
        self._event = asyncio.Event()
        for follower in self._followers:
            follower.notify()

    def add_follower(self, follower: "Changes") -> None:
        self._followers.add(follower)

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Waits until `condition` holds. Returns False if the timeout came first."""
        try:
            async with self._clock.timeout(timeout):
                while not condition():
                    await self._event.wait()
        except TimeoutError:
            return bool(condition())
        return True

    async def after(self, count: int, timeout: float | None = None) -> bool:
        return await self.until(lambda: self.count != count, timeout)


def backoff(initial: float, maximum: float) -> Iterator[float]:
    """Yields delays in seconds that double up to `maximum`. Jitter keeps callers that failed together apart."""
    delay = initial
    while True:
        yield delay * random.uniform(0.75, 1.25)
        delay = min(2 * delay, maximum)
