"""A box's record and state, and the one lock under which they change."""

import asyncio
import contextlib
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any, Literal, TypeVar

from ..auth.principal import Principal
from ..base.errors import DeskboxError
from ..runtimes import BoxConfig, Runtime
from ..state.database import BoxRecord
from . import errors
from .services import Services
from .timers import Timekeeper, suspension

State = Literal["running", "paused", "stopped", "gone"]

_Result = TypeVar("_Result")


class StoredBox(ABC):
    def __init__(self, record: BoxRecord, services: Services) -> None:
        self.record = record
        self.state: State = "stopped"
        self.services = services
        self.tasks, self.settings, self.clock = services, services.settings, services.clock
        self.timeline, self.defaults, self.vault = services.timeline, services.defaults, services.vault
        self._lock = asyncio.Lock()
        self._time = Timekeeper(services.clock, lambda: services.spawn(self._change(self._keep_time)))

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def is_gone(self) -> bool:
        return self.state == "gone"

    @property
    def is_suspended(self) -> bool:
        return self.record.suspended_at is not None

    @property
    def resumes_on_use(self) -> bool:
        is_held = self.state == "paused" and self.record.paused_by == "owner"
        return self.record.spec.resume_on_use and (self.state == "paused" or self.is_suspended) and not is_held

    def on_new_state(self, before: State, by: Principal | None) -> None:  # noqa: B027
        """For a subclass. To find a box as the last server left it is no change."""

    def in_use(self) -> contextlib.AbstractContextManager[None]:
        """Holds off the idle timeout."""
        return self._time.in_use()

    async def amend(self, fields: dict[str, Any], *, by: Principal | None = None) -> None:
        """Changes fields of its spec that its runtime is not told of."""

        async def store() -> None:
            spec, since = self.record.spec.model_copy(update=fields), self.record.suspended_at
            await self._update(spec=spec, **(suspension(since, spec.retention_seconds) if since else {}))

        await self._change(store, by)

    async def exclusively(self, work: Callable[[], Awaitable[_Result]], *, by: Principal | None = None) -> _Result:
        """Its state does not change meanwhile, and new requests wait."""
        return await self._change(work, by)

    async def at_rest(self) -> None:
        """Returns once no change is half made."""
        async with self._lock:
            pass

    async def require_running(self) -> None:
        """For the next step of a stream, which must not count as a use that resumes the box."""
        await self.at_rest()
        if self.state != "running":
            raise self.unusable()

    async def disk_usage(self) -> int:
        return await (await self.runtime()).disk_usage(self._identity())

    def unusable(self) -> DeskboxError:
        return errors.unusable(self.record, self.state)

    async def _change(
        self, change: Callable[[], Awaitable[_Result]], by: Principal | None = None, *, is_news: bool = True
    ) -> _Result:
        """`by` is who asks for a change that could end a pause. The server's own changes have nobody."""

        async def locked() -> _Result:
            async with self._lock:
                if self.is_gone:
                    raise self.unusable()
                if by and self.state == "paused" and self.record.paused_by == "owner":
                    by.require_owner("change a box that the owner paused")
                before = self.state
                try:
                    return await change()
                finally:
                    self._time.arm(self.record, self.state)
                    if self.state != before and (is_news or self.is_gone):
                        self.on_new_state(before, by)

        # A client that hangs up must not leave a box half started or half deleted.
        return await asyncio.shield(self.services.spawn(locked(), quiet=True))

    @abstractmethod
    async def _keep_time(self) -> None:
        """Does whatever is due. It may be called early."""

    async def _update(self, **changes: Any) -> None:
        changed = dataclasses.replace(self.record, **changes)
        if changed != self.record:
            await self.services.store.save(changed)
            self.record = changed

    async def runtime(self) -> Runtime:
        return await self.services.runtime(self.record.runtime)

    async def _wired(self, config: BoxConfig, is_recovery: bool = False) -> BoxConfig:
        return await self.services.wiring.complete(config, self.record, is_recovery=is_recovery)

    def _identity(self) -> BoxConfig:
        return self.services.defaults.identity(self.record)
