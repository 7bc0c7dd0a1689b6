"""What all boxes share."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection
from typing import TYPE_CHECKING, Any, TypeVar

from ..base.errors import DeskboxError
from ..base.home import Home
from ..base.metrics import Metrics
from ..base.settings import Settings
from ..egress.reports import Attempt
from ..runtimes import Runtime
from ..runtimes.registry import runtime_class
from ..state.clock import Clock
from ..state.database import Store
from ..state.vault import Vault
from ..timeline.recorder import Timeline
from .config import Defaults
from .disk_watch import DiskWatch
from .egress_config import Wiring
from .traffic import Traffic

if TYPE_CHECKING:
    from .box import Box

_NO_ISOLATION = (
    "The %s runtime isolates nothing: agents can do all that the server can, and can read its tokens and credentials."
)

_Result = TypeVar("_Result")

log = logging.getLogger("deskbox")


class Services:
    def __init__(
        self,
        settings: Settings,
        clock: Clock,
        *,
        box_ids: Collection[str],
        name_of_token: Callable[[str], str],
        before_change: Callable[["Box"], Awaitable[None]],
    ) -> None:
        self.settings = settings
        self.before_change = before_change
        """To be awaited before a caller changes a box's files."""
        self.clock = clock
        self.closing = False
        self.defaults = Defaults(settings)
        self.store = Store(Home(settings.home).database)
        self.metrics = Metrics(settings)
        self.timeline = Timeline(settings, clock, self.metrics, box_ids, name_of_token)
        self.disk_watch = DiskWatch(settings.home)
        self.vault = Vault(settings.home / "secrets.json")
        self.wiring = Wiring(self)
        self.traffic: dict[str, Traffic] = {}
        """By box id."""
        self._runtimes: dict[str, Runtime] = {}
        self._opening = asyncio.Lock()
        self._tasks: dict[asyncio.Task[Any], bool] = {}

    async def runtime(self, name: str) -> Runtime:
        if name not in self._runtimes:
            async with self._opening:
                if name not in self._runtimes:
                    runtime = runtime_class(name)(self.settings)
                    runtime.on_attempt = self._on_attempt
                    await runtime.open()
                    if not runtime.capabilities.isolated:
                        log.warning(_NO_ISOLATION, name)
                    self._runtimes[name] = runtime
        return self._runtimes[name]

    def _on_attempt(self, box_id: str, attempt: Attempt, count: int) -> None:
        if traffic := self.traffic.get(box_id):
            traffic.add(attempt, count)

    @property
    def opened_runtimes(self) -> list[Runtime]:
        return list(self._runtimes.values())

    def begin_to_close(self) -> None:
        if not self.closing:
            self.closing = True
            for task in (task for task, is_long in self._tasks.items() if is_long):
                task.cancel()

    def require_open(self) -> None:
        if self.closing:
            raise DeskboxError("server_unavailable", "The server is shutting down. Try again when it is back.")

    def spawn(self, work: Awaitable[_Result], *, quiet: bool = False, is_long: bool = False) -> asyncio.Task[_Result]:
        """Runs `work` in the background. A `quiet` task's refusals are its caller's to report.

        One that `is_long` is cancelled as soon as the server begins to close, since boxes may be waiting for it.
        """

        def done(task: asyncio.Task[_Result]) -> None:
            del self._tasks[task]
            error = None if task.cancelled() else task.exception()
            if isinstance(error, DeskboxError):
                log.log(logging.DEBUG if quiet or error.code == "box_not_found" else logging.WARNING, "%s", error)
            elif error:
                log.error("A background task failed.", exc_info=error)

        task = asyncio.ensure_future(work)
        self._tasks[task] = is_long
        task.add_done_callback(done)
        return task

    async def close(self) -> None:
        self.disk_watch.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for runtime in self._runtimes.values():
            await runtime.close()
        await self.timeline.close()
        await self.store.close()
