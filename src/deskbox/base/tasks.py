"""The server's background tasks, the long jobs that callers share, and the flag that says it is shutting down."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Hashable, Iterator
from typing import Any, Generic, TypeVar

from .errors import DeskboxError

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
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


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
