"""The server's background tasks, and the flag that says it is shutting down."""

import asyncio
import logging
from collections.abc import Awaitable
from typing import Any, TypeVar

from .errors import DeskboxError

_Result = TypeVar("_Result")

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
