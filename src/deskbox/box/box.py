"""One box's life cycle: running, paused, stopped, gone."""

import asyncio
import contextlib
import dataclasses
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Protocol, TypeVar

from ..auth.principal import Principal
from ..base.errors import DeskboxError
from ..base.run_clock import RunClock
from ..base.tasks import BackgroundTasks, CancellableWait, Changes
from ..base.workspace import PROJECT_LABEL, SIDE_BOX_LABELS
from ..runtimes import BoxConfig, Instance
from ..state.clock import Clock
from ..state.database import Store
from ..state.records import LEASE, BoxRecord
from ..timeline.recorder import Timeline
from ..transport import Link
from . import errors, guest_client
from .announcement import Announcement
from .control import Control
from .projects import written
from .projects.mounts import FolderMounts
from .runner import BoxRunner
from .stored import State as State
from .stored import StoredBox
from .supervisor import Supervisor
from .timers import Timers, suspension_fields
from .traffic import Traffic

Provision = Callable[[BoxRecord], Awaitable[str | None]]
"""Prepares what a box needs before it can start, and returns the id of its image."""

_EXPIRY_RETRY_SECONDS = 30

_Result = TypeVar("_Result")

log = logging.getLogger("deskbox")


class StartHooks(Protocol):
    """What gives a box the settings that waited for its next start."""

    async def before_start(self, box: "Box") -> None:
        """Is called without the box's lock, before a stopped box is started."""

    def starting(self, box: "Box") -> contextlib.AbstractAsyncContextManager[None]:
        """Returns a context for every start, a restart included. It is entered under the box's lock."""


class Box(StoredBox):
    """A box's record and state, which change only under one lock. Public methods take it; private ones expect it."""

    def __init__(
        self,
        record: BoxRecord,
        *,
        runner: BoxRunner,
        store: Store,
        timeline: Timeline,
        tasks: BackgroundTasks,
        clock: Clock,
        before_change: Callable[["Box"], Awaitable[None]],
        keep_work: Callable[["Box", Principal | None], Awaitable[None]],
        provision: Provision,
        on_gone: Callable[["Box"], None],
        on_reconfigured: Callable[["Box"], Awaitable[None]] | None = None,
        start_hooks: StartHooks | None = None,
        audit_state: bool = True,
    ) -> None:
        super().__init__(record, store, runner)
        self.timeline, self.tasks, self.clock = timeline, tasks, clock
        self.settings, self.egress, self.vault = runner.defaults.settings, runner.egress, runner.egress.vault
        self.run_clock = RunClock()
        """The clock of every timeout on the box. It stands still while the box is frozen."""
        self.control = Control(self, timeline)
        self.announcement = Announcement()
        self.state_changes = Changes()
        self.traffic = Traffic(self, clock, timeline, tasks)
        self.edit_lock = asyncio.Lock()
        self._mounts = FolderMounts(self, runner.histories)
        self.folders = self._mounts.folders
        self.before_change: Callable[[], Awaitable[None]] = lambda: before_change(self)
        """Takes the automatic snapshot, if one is due. Await it before a caller changes the box's files."""
        self._provision, self._on_gone, self._audit_state, self._keep_work = provision, on_gone, audit_state, keep_work
        self._on_reconfigured, self._start_hooks = on_reconfigured, start_hooks
        self._timers = Timers(clock, lambda: tasks.spawn(self.exclusively(self._on_timer)))
        self._provision_wait = CancellableWait()
        self._started_with: BoxConfig | None = None
        runner.runtimes.traffic_listeners[record.id] = self.traffic.add

    @property
    def is_ready(self) -> bool:
        """Whether the box is running, with no change under way."""
        return self.state == "running" and not self._lock.locked()

    @property
    def unused_for(self) -> float:
        """The seconds since the last request ended, or the box was started, paused or resumed."""
        return self._timers.unused_for

    async def disk_usage(self) -> int:
        return await super().disk_usage() + await written.added_bytes(self.folders.mounted)

    async def running(self) -> Instance:
        """Returns the running instance. The box is first started, resumed or remounted, if its spec allows that."""
        if not self.is_ready or (self.instance and self.instance.replaced_folder()):
            await self._before_use()
            await self.exclusively(self._remount_for_use)
        await self._mounts.before_use()
        if self.instance is None:
            raise self.unusable()
        return self.instance

    async def link(self) -> Link:
        """Returns the connection to the guest. The box is first started or resumed, if its spec allows that."""
        # The mounts are not checked, so that a running command can be read and killed whatever became of them.
        if not self.is_ready:
            await self._before_use()
            await self.exclusively(self._start_for_use)
        return await self.background_link()

    async def background_link(self) -> Link:
        """Returns the connection for the server's own monitoring, which starts no box and waits out a pause."""
        self.tasks.require_open()
        if self._supervisor is None:
            raise self.unusable()
        return await self._supervisor.guest.link()

    def in_use(self) -> contextlib.AbstractContextManager[None]:
        """Returns a context that holds off the idle timeout."""
        return self._timers.in_use()

    async def exclusively(
        self, work: Callable[[], Awaitable[_Result]], *, by: Principal | None = None, audit: bool = True
    ) -> _Result:
        """Runs `work` under the box's lock, so that new requests and other changes wait for it.

        `by` is the caller of a change that could end a pause, and None for the server's own changes.
        A new state is recorded in the timeline. Without `audit`, only a deletion is.
        """

        async def locked() -> _Result:
            async with self._lock:
                if (before := self.state) == "gone":
                    raise self.unusable()
                if by and self._is_paused_by_owner:
                    by.require_owner("change a box that the owner paused")
                try:
                    return await work()
                finally:
                    self._timers.schedule(self.record, self.state)
                    self.state_changes.notify()
                    if self._audit_state and self.state != before and (audit or self.state == "gone"):
                        self.timeline.record_transition(self.record, before, self.state, by)

        # A client that disconnects must not leave a box half started or half deleted.
        return await self.tasks.run_shielded(locked())

    async def create(self) -> None:
        """Starts the box for the first time, or takes over a spare box. If that fails, the box is deleted."""
        await self.exclusively(self._create)

    async def recover(self) -> None:
        """Takes over the box as the previous server left it."""
        await self.exclusively(self._recover, audit=False)

    async def start(self, *, by: Principal | None = None) -> None:
        await self._before_start()
        await self.exclusively(self._start, by=by)

    async def stop(
        self, reason: str | None = None, *, graceful: bool = True, save: bool = True, by: Principal | None = None
    ) -> None:
        await self.exclusively(lambda: self._stop(reason, graceful, save=save), by=by)
        if by:
            await self.confirm_saved()

    async def set_paused(self, paused: bool, *, by: Principal | None = None) -> None:
        role = by.role if by else "owner"
        await self.exclusively(lambda: self._set_paused(paused, role), by=None if paused else by)
        await self.confirm_saved()

    async def wait_for_disk(self, reason: str | None) -> None:
        """Pauses a running box because of a disk that is nearly full. With no reason, it ends such a pause."""

        async def change() -> None:
            if reason and self._supervisor and self.state == "running":
                await self._set_paused(True, errors.FOR_DISK, reason)
                self._supervisor.guest.close()  # the calls under way fail with the reason, instead of hanging
            elif not reason and self.waits_for_disk:
                await self._set_paused(False)

        await self.exclusively(change)

    async def suspend(self, *, keep_memory: bool, by: Principal | None = None) -> bool:
        has_changed = await self.exclusively(lambda: self._suspend(keep_memory), by=by)
        await self.confirm_saved()
        return has_changed

    async def hold_for_lease(self, *, keep_memory: bool) -> None:
        """Pauses or stops the box. If it was running, it runs again when it is next used."""

        async def hold() -> None:
            was_running = self.state == "running"
            await (self._set_paused(True, LEASE) if keep_memory else self._stop("its lease lapsed", graceful=True))
            if was_running:
                self.enforce(paused_by=LEASE)

        await self.exclusively(hold)

    async def renew(self, lifetime: float, *, by: Principal | None = None, unless_suspended: bool = False) -> None:
        """Sets the remaining lifetime. For a suspended box that is its retention, which a caller may not mean."""
        await self.exclusively(lambda: self._renew(lifetime, unless_suspended), by=by)

    async def amend(self, fields: dict[str, Any], *, by: Principal | None = None, is_safer: bool = False) -> None:
        """Changes fields of the spec that do not concern the runtime."""
        await self.exclusively(lambda: self._amend(fields, is_safer), by=by)

    async def reconfigure(self, changes: Callable[[], dict[str, Any]], *, by: Principal | None = None) -> None:
        """Saves `changes()` to the record, then applies the box's current network rules and secrets."""

        async def apply() -> None:
            fields = changes()
            await self.change_record(self._tightens_network(dataclasses.replace(self.record, **fields)), **fields)
            if self._supervisor:
                await self._runner.update_network(self.record, self._supervisor)

        try:
            await self.exclusively(apply, by=by)
        finally:  # the change may be saved even though the egress worker did not confirm it
            if self._on_reconfigured:
                await self.tasks.run_shielded(self._on_reconfigured(self))

    async def delete(self, *, by: Principal | None = None, keep_work: bool = False) -> None:
        """With `keep_work`, changes that have not been applied to a mounted folder go to a snapshot first."""
        with self._provision_wait.cancelling():  # a pull or a setup can hold the lock for an hour
            await self.exclusively(lambda: self._delete(keep_work, by), by=by)

    async def release(self) -> None:
        """Detaches from the box and leaves it as it is, because the server is shutting down."""
        async with self._lock:
            self._timers.cancel()
            if self._supervisor:
                self._supervisor.detach()
            await self._mounts.close()

    async def _before_use(self) -> None:
        if self.record.spec.start_on_use or self.resumes_on_use:
            await self._before_start()

    async def _before_start(self) -> None:
        await self.wait_until_stable()  # it may be stopping
        if self._start_hooks and self.state == "stopped":
            await self._start_hooks.before_start(self)

    async def _start_with_server(self) -> None:
        await self._before_start()
        await self.exclusively(self._resume_start_commands)

    # For use within `exclusively`

    @contextlib.asynccontextmanager
    async def stopped(self, *, graceful: bool = False) -> AsyncIterator[None]:
        """Stops the box during the block. A box that was running or paused is running afterwards."""
        was_up = self.instance is not None
        await self._stop(None, graceful, on_purpose=False, save=False)
        try:
            yield
        finally:
            if was_up:
                await self._start()

    async def start_locked(self) -> None:
        await self._start()

    async def stop_locked(self, reason: str) -> None:
        await self._stop(reason, graceful=False, on_purpose=False)

    async def _create(self) -> None:
        try:
            await (self._take_over_spare() if self._started_with else self._start(is_new=True))
        except Exception:
            if not self._provision_wait.is_cancelled:  # otherwise a deletion is next in line, and must find the box
                with contextlib.suppress(DeskboxError):
                    await self._delete()
                self._mark_gone()
            raise

    async def _take_over_spare(self) -> None:
        """Finishes creating a box that the warm pool started, or restarts it if it differs from a new one."""
        # The image behind its name, the package hosts or its secrets may have changed while it waited.
        image_id = await self._provision(dataclasses.replace(self.record, image_id=None))
        fresh = dataclasses.replace(self.record, image_id=image_id)
        was_running = self.state == "running"
        if was_running and await self._runner.start_config(fresh) == self._started_with:
            self.record = dataclasses.replace(self.record, starts_with_server=bool(self.record.template.start))
            await self._store.save(self.record)
            self._timers.touch()
            await self._finish_start()
        else:
            await self._stop(None, graceful=False, save=False)
            await self._runner.remove(self.record)
            self.record = dataclasses.replace(self.record, image_id=None)
            await self._start(is_new=True)
        if was_running:  # `exclusively` sees no change of state, but to the caller the box has just started
            self.timeline.record_transition(self.record, "stopped", self.state, None)

    async def _recover(self) -> None:
        if instance := await self._runner.find(self.record):
            await (await self._supervise(instance)).restore_pause(bool(self.record.paused_by))
            if self.record.paused_by:
                self.state = "paused"
        else:  # it may have ended while there was no server
            self.tasks.spawn(self.exclusively(self._save_if_stopped), quiet=True)
        await self._mounts.recover()
        if self.record.deleting:
            await self._delete()
        elif self._timers.has_expired(self.record):
            await self._expire()
        elif self.record.starts_with_server:  # the previous server may have died before it ran the start commands
            self.tasks.spawn(self._start_with_server())

    async def _resume_start_commands(self) -> None:
        if self.record.starts_with_server and self.state != "paused" and not self.is_suspended:
            await (self._supervisor.run_start_commands(self.record) if self._supervisor else self._start())

    async def _remount_for_use(self) -> None:
        if self.state == "running" and self.instance and (folder := self.instance.replaced_folder()):
            errors.require_remountable(self.record, folder)
            log.info("The folder %s, which box %r mounts, was replaced, so the box starts again.", folder, self.name)
            await self._stop(None, graceful=True, save=False)
        await self._start_for_use()

    async def _start_for_use(self) -> None:
        if self.resumes_on_use or (self.state == "stopped" and self.record.spec.start_on_use):
            self.control.require_caller()
            await self._start()
        if self.state != "running":
            raise self.unusable()

    async def _start(self, is_new: bool = False) -> None:
        if self.state != "stopped":
            await self._set_paused(False)
            return
        if self.record.deleting:
            raise DeskboxError("box_not_found", f"Box {self.name!r} is partly deleted. Delete it again.")
        self.tasks.require_open()
        async with self._start_hooks.starting(self) if self._start_hooks else contextlib.nullcontext():
            await self._launch(is_new)

    async def _launch(self, is_new: bool) -> None:
        await self._runner.require_supported(self.record)  # first, so that a refusal does not wait for a pull
        await self._runner.require_room(self.record, is_new=is_new)
        image_id = await self._provision_wait.wait(self._provision(self.record), errors.unusable(self.record, "gone"))
        # Set before the next await, because only the record keeps the image from being removed.
        stored, self.record = self.record, dataclasses.replace(self.record, image_id=image_id)
        self.tasks.require_open()
        has_service = bool(self.record.template.start)
        self.record = dataclasses.replace(self.record, paused_by=None, stop_reason=None, starts_with_server=has_service)
        if is_new and (lifetime := self.record.spec.lifetime_seconds):  # the wait for the image does not count
            self.record = dataclasses.replace(self.record, expires_at=self.clock.now() + lifetime)
        if is_new or self.record != stored:
            await self._store.save(self.record)
        self._started_with = await self._runner.start_config(self.record)
        start = self._mounts.start(self._started_with, lambda config: self._runner.start(self.record, config))
        await self._supervise(await start, is_new)
        self._mounts.started()
        await self._finish_start()

    async def _finish_start(self) -> None:
        supervisor = self._supervisor
        assert supervisor is not None
        try:
            if self.record.template.start:
                await self.folders.before_input()
            await supervisor.run_start_commands(self.record)
        except guest_client.FAILURES as error:
            await self._stop(None, graceful=False)
            if isinstance(error, DeskboxError):
                raise
            raise errors.not_started(self.record, supervisor.instance, error) from error
        # Last, so that a suspended box that fails to start keeps its retention.
        await self.update_record(**self._timers.resume_fields(self.record))

    async def _supervise(self, instance: Instance, is_new: bool = False) -> Supervisor:
        hello = self._runner.guest_settings(self.record, instance, (await self.runtime()).capabilities)
        supervisor = Supervisor(instance, hello, self.run_clock, self.tasks, self._on_instance_failure)
        self._supervisor, self.state = supervisor, "running"
        self._timers.touch()
        await self._runner.watch_disk(self, self.record, is_empty=is_new)
        return supervisor

    async def _on_instance_failure(self, instance: Instance, reason: str) -> None:
        async def stop_if_current() -> None:
            if self.instance is instance:
                log.warning("Box %r stopped, as %s.", self.name, reason)
                await self.stop_locked(reason)

        await self.exclusively(stop_if_current)

    async def _stop(self, reason: str | None, graceful: bool, on_purpose: bool = True, save: bool = True) -> None:
        """Stops the box. There is no need to `save` files that are about to be deleted or used again."""
        if was_up := self._supervisor:
            graceful &= not self.waits_for_disk  # its programs would go on writing
            await self._supervisor.terminate(graceful=graceful, is_paused=self.state == "paused")
            self._supervisor, self.state = None, "stopped"
            self._runner.unwatch_disk(self)
        else:
            reason = self.record.stop_reason
        # A host that shuts down may well kill its boxes before their server.
        restarts = self.record.starts_with_server and (self.tasks.closing or not on_purpose)
        self.enforce(stop_reason=reason, starts_with_server=restarts)
        if was_up:
            await self._mounts.stopped()
        if save:
            await self._runner.save(self.record)

    async def _set_paused(self, paused: bool, role: str = "owner", reason: str | None = None) -> None:
        if self._supervisor is None:
            raise self.unusable()
        is_change = paused != (self.state == "paused")
        # Pausing again does not make the owner's pause an agent's.
        if not (is_change or role == "owner" or self.waits_for_disk):
            return
        if not paused:
            if is_change:
                await self._runner.require_room(self.record)
            await self.update_record(paused_by=None, **self._timers.resume_fields(self.record))
        if is_change:
            if not (await self.runtime()).capabilities.pause:
                raise errors.cannot_pause(self.record)
            async with contextlib.nullcontext() if paused else self.folders.changing("resumed"):
                await self._supervisor.set_paused(paused)
                self.state = "paused" if paused else "running"
            await self.folders.settle(has_input_ended=True)
            self._timers.touch()
        self.enforce(paused_by=role if paused else None, stop_reason=reason)

    async def _suspend(self, keep_memory: bool) -> bool:
        if self.is_suspended:
            return False
        if self.instance:
            await (self._set_paused(True, "server") if keep_memory else self._stop("it was suspended", graceful=True))
        self.enforce(**suspension_fields(self.clock.now(), self.record.spec.retention_seconds))
        return True

    async def _renew(self, lifetime: float, unless_suspended: bool) -> None:
        if unless_suspended and self.is_suspended:
            raise DeskboxError("box_paused", f"Box {self.name!r} is suspended. Resume it first.")
        if self._timers.has_expired(self.record):
            await self._expire()
            raise self.unusable()
        await self.update_record(expires_at=self.clock.now() + lifetime)

    async def _delete(self, keep_work: bool = False, by: Principal | None = None) -> None:
        if keep_work:
            await self._keep_work(self, by)
        self.enforce(deleting=True)  # deleting is how a full disk is freed, so it goes on even if this is not saved
        await self._store.writer.flush()
        await self._stop(None, graceful=False, save=False)
        await self.folders.forget_all()
        await self._runner.remove(self.record)
        await self._store.forget(self.record.id)
        self._mark_gone()

    def _mark_gone(self) -> None:
        self.state = "gone"
        self._runner.runtimes.traffic_listeners.pop(self.record.id, None)
        self.control.changes.notify()
        self._on_gone(self)

    async def _expire(self) -> None:
        if self.record.spec.on_expiry == "delete" or self.is_suspended:
            await self._delete(keep_work=True)
        else:  # if suspending fails, the timer must not fire again at once
            self.record = dataclasses.replace(self.record, expires_at=self.clock.now() + _EXPIRY_RETRY_SECONDS)
            await self._suspend(keep_memory=self.record.spec.on_expiry == "pause")

    async def _on_timer(self) -> None:
        """Expires the box or stops it as idle, if either is due. The timer may fire early."""
        if self._timers.has_expired(self.record):
            await self._expire()
        elif self._supervisor and self._timers.is_idle(self.record, self.state):
            # Nobody asked for a project's timeout, so it must not end a job that was started with &.
            is_project = bool(self.record.spec.labels.keys() & {PROJECT_LABEL, *SIDE_BOX_LABELS})
            if self._timers.active_uses or await self._supervisor.is_busy(counts_leftovers=is_project):
                self._timers.mark_busy()
            else:
                await self._stop(f"it was idle for {self.record.spec.idle_timeout_seconds:g} s", graceful=True)
