"""A box's record and state: what follows from them, and how a change to the record is saved."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncIterator
from typing import Any, Literal

from ..base.errors import DeskboxError
from ..base.run_clock import RunClock
from ..egress.policy import MODES, Rule, covers
from ..runtimes import Instance, Runtime
from ..state.database import Store
from ..state.records import LEASE, BoxRecord
from ..state.spec import BoxSpec
from ..transport import Link
from . import errors, guest_client
from .runner import BoxRunner
from .supervisor import Supervisor
from .timers import suspension_fields

State = Literal["running", "paused", "stopped", "gone"]


class StoredBox:
    """The base class of `Box`. Its lock must be held to change the record."""

    def __init__(self, record: BoxRecord, store: Store, runner: BoxRunner) -> None:
        self.record, self.defaults, self._store, self._runner = record, runner.defaults, store, runner
        self.state: State = "stopped"
        self._supervisor: Supervisor | None = None
        self._lock = asyncio.Lock()

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def instance(self) -> Instance | None:
        return self._supervisor.instance if self._supervisor else None

    @property
    def workspace(self) -> str:
        """The working directory. For a stopped box it is a guess, which the image's WORKDIR may override."""
        return self.instance.workspace if self.instance else self.record.spec.workspace or "/workspace"

    @property
    def is_suspended(self) -> bool:
        return self.record.suspended_at is not None

    @property
    def resumes_on_use(self) -> bool:
        if self.record.paused_by == LEASE:
            return True
        is_dormant = self.state == "paused" or self.is_suspended
        return self.record.spec.resume_on_use and is_dormant and not self._is_paused_by_owner

    @property
    def _is_paused_by_owner(self) -> bool:
        return self.state == "paused" and self.record.paused_by == "owner"

    @property
    def waits_for_disk(self) -> bool:
        return self.state == "paused" and self.record.paused_by == errors.FOR_DISK

    async def disk_usage(self) -> int:
        return await self._runner.disk_usage(self.record)

    @property
    def guest(self) -> guest_client.Guest | None:
        return self._supervisor.guest if self._supervisor else None

    def unusable(self) -> DeskboxError:
        return errors.unusable(self.record, self.state)

    async def wait_until_stable(self) -> None:
        async with self._lock:
            pass

    async def settled(self, timeout: float) -> None:
        """Waits for the box to stop if it is about to, as when its guest has just disconnected."""
        if self._supervisor:
            await self._supervisor.wait_for_exit(timeout)
        await self.wait_until_stable()

    async def require_running(self) -> None:
        """Raises unless the box is running. It resumes nothing, so it suits the next step of a stream."""
        await self.wait_until_stable()
        if self.state != "running":
            raise self.unusable()

    async def runtime(self) -> Runtime:
        return await self._runner.runtimes.get(self.record.runtime)

    @contextlib.asynccontextmanager
    async def trial_run(self, spec: BoxSpec) -> AsyncIterator[Link]:
        """Runs the stopped box's guest with `spec` during the block. It stays root, and starts no program."""
        # Nothing runs that would need a private copy of a folder under review.
        plain = {"review": False, "read_only": True}
        spec = spec.model_copy(update={"mounts": [m.model_copy(update=plain) if m.review else m for m in spec.mounts]})
        record, runner = dataclasses.replace(self.record, spec=spec), self._runner
        instance = await runner.start(record, await runner.start_config(record))
        try:
            hello = guest_client.hello(record, instance, self.defaults, None)
            hello["account"] = None
            with contextlib.closing(guest_client.Guest(instance, hello, RunClock(), lambda _: None)) as guest:
                try:
                    link = await guest.link()
                except guest_client.FAILURES as error:
                    raise errors.not_started(record, instance, error) from error
                yield link
        finally:
            await instance.kill()
            await runner.save(record)

    def frozen(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Returns a context that freezes a running box. After a crash, the next server thaws it."""
        return self._supervisor.frozen() if self._supervisor and self.state == "running" else contextlib.nullcontext()

    def held(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Like `frozen`, for a moment that cannot wait for the box's lock or for its guest."""
        return self._supervisor.held() if self._supervisor else contextlib.nullcontext()

    def clocks_stopped(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Returns a context that counts against no timeout, for work in which a runtime may freeze the box itself."""
        return self._supervisor.clocks_stopped() if self._supervisor else contextlib.nullcontext()

    async def update_record(self, **changes: Any) -> None:
        """Saves changes to the record. If saving fails, the record stays as it was."""
        changed = dataclasses.replace(self.record, **changes)
        if changed != self.record:
            await self._store.save(changed)
            self.record = changed

    def enforce(self, **changes: Any) -> None:
        """Changes the record now, and saves it as soon as that works. It is for changes that make the box safer."""
        stored, self.record = self.record, dataclasses.replace(self.record, **changes)
        if self.record != stored:
            self._store.save_soon(self.record)

    async def change_record(self, is_safer: bool, /, **changes: Any) -> None:
        if is_safer:
            self.enforce(**changes)
        else:
            await self.update_record(**changes)

    async def confirm_saved(self) -> None:
        """Raises `not_saved` if a change that `enforce` made still waits for room on the disk."""
        await self._store.confirm_saved(self.record.id)

    async def _save_if_stopped(self) -> None:
        if self.state == "stopped":
            await self._runner.save(self.record)

    async def _amend(self, fields: dict[str, Any], is_safer: bool) -> None:
        spec, since = self.record.spec.model_copy(update=fields), self.record.suspended_at
        retention = suspension_fields(since, spec.retention_seconds) if since else {}
        await self.change_record(is_safer, spec=spec, **retention)

    def _tightens_network(self, changed: BoxRecord) -> bool:
        old, new = self.defaults.network(self.record), self.defaults.network(changed)
        if changed.spec.ssh_agent > self.record.spec.ssh_agent:
            return False
        if new.mode != old.mode:
            return MODES.index(new.mode) < MODES.index(old.mode)
        if set(new.host_ports) - set(old.host_ports):
            return False
        is_narrower = set(new.allow) != set(old.allow) or changed.spec.ssh_agent < self.record.spec.ssh_agent
        is_narrower |= len(new.host_ports) < len(old.host_ports)
        return is_narrower and all(covers(old.allow, Rule.parse(rule)) for rule in new.allow)
