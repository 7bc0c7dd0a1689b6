"""One box's life cycle: running, paused, stopped, gone. Every change happens under its one lock."""

import asyncio
import contextlib
import dataclasses
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from ..auth.principal import Principal
from ..base.errors import DeskboxError
from ..base.jobs import CancellableWait
from ..runtimes import BoxConfig, Instance, Runtime
from ..state.database import BoxRecord
from ..state.handover import Handover
from ..transport import Link
from . import errors, handshake, lifecycle_requests
from .control import Control
from .guest_client import Guest
from .services import Services
from .stored_box import State as State
from .stored_box import StoredBox
from .timers import suspension
from .traffic import Traffic

_RETRY_SECONDS = 30

Provision = Callable[[BoxRecord], Awaitable[str | None]]
"""Gets what a box needs before it can start, and returns the id of its image."""

log = logging.getLogger("deskbox")


class Box(StoredBox):
    def __init__(
        self, record: BoxRecord, services: Services, on_gone: Callable[["Box"], None], provision: Provision
    ) -> None:
        super().__init__(record, services)
        self.instance: Instance | None = None
        self.control = Control(self)
        self.traffic = services.traffic[record.id] = Traffic(self)
        self.editing = asyncio.Lock()
        self._on_gone = on_gone
        self._provision = provision
        self._provision_wait = CancellableWait()
        self._guest: Guest | None = None
        self._started_with: BoxConfig | None = None
        self._watch: asyncio.Task[None] | None = None

    @property
    def workspace(self) -> str:
        """A stopped box's may turn out to be its image's WORKDIR."""
        return self.instance.workspace if self.instance else self.record.spec.workspace or "/workspace"

    async def running(self) -> Instance:
        """The instance, once the box is fit to be used."""
        if self.state != "running" or self._lock.locked() or (self.instance and self.instance.replaced_folder()):
            await self._change(self._remount_for_use)
        assert self.instance is not None
        return self.instance

    async def link(self) -> Link:
        """It does not look at the mounts: a command under way can be read and ended whatever became of them."""
        if self.state != "running" or self._lock.locked():
            await self._change(self._start_for_use)
        return await self.link_as_it_is()

    async def link_as_it_is(self) -> Link:
        """For the server's own watching, which starts no box and waits out a pause."""
        self.services.require_open()
        if self._guest is None:
            raise self.unusable()
        return await self._guest.link()

    async def before_change(self) -> None:
        await self.services.before_change(self)

    async def home(self) -> str:
        await self.link()
        return self._guest.home if self._guest else "/"

    async def settled(self, timeout: float) -> None:
        """Waits for the box to stop if it is about to, as when its guest has just hung up."""
        if self._watch:
            await asyncio.wait([self._watch], timeout=timeout)
        await self.at_rest()

    async def create(self) -> None:
        await self._change(self._create)

    async def recover(self) -> None:
        """Takes up where the last server left off."""
        await self._change(self._recover, is_news=False)

    async def start(self, *, by: Principal | None = None) -> None:
        await self._change(self._start, by)

    async def stop(self, reason: str | None = None, *, gently: bool = True, by: Principal | None = None) -> None:
        await self._change(lambda: self._stop(reason, gently), by)

    async def set_paused(self, paused: bool, *, by: Principal | None = None) -> None:
        await self._change(lambda: self._set_paused(paused, by.role if by else "owner"), None if paused else by)

    async def suspend(self, *, keep_memory: bool, by: Principal | None = None) -> bool:
        return await self._change(lambda: self._suspend(keep_memory), by)

    async def renew(self, lifetime: float, *, by: Principal | None = None, unless_suspended: bool = False) -> None:
        """For a suspended box it sets the end of its retention, which a caller that raced a pause never meant."""
        await self._change(lambda: self._renew(lifetime, unless_suspended), by)

    async def hand_over(self, change: Callable[[Handover], Handover]) -> None:
        async def store() -> None:
            await self._update(handover=change(self.record.handover))
            self.control.changes.notify()

        await self._change(store)

    async def rewire(self, changes: Callable[[], dict[str, Any]], *, by: Principal | None = None) -> None:
        """Stores the `changes` to its record, then puts its network and secrets in force as they now are."""

        async def apply() -> None:
            await self._update(**changes())
            if self.instance and self._guest and (runtime := await self.runtime()).capabilities.egress:
                await runtime.set_network(await self._wired(self._identity()), self.instance)
                self._guest.settings = handshake.hello(self.record, self.instance, self.services, has_egress=True)

        await self._change(apply, by)

    async def delete(self, *, by: Principal | None = None) -> None:
        with self._provision_wait.lost():  # a pull or a set-up can hold the lock for an hour
            await self._change(self._delete, by)

    @contextlib.asynccontextmanager
    async def frozen(self) -> AsyncIterator[None]:
        """For use within `exclusively`. After a crash the next server thaws it."""
        instance = self.instance if self.state == "running" else None
        try:
            if instance:
                await instance.set_paused(True)
            yield
        finally:
            if instance:
                await instance.set_paused(False)

    @contextlib.asynccontextmanager
    async def stopped(self) -> AsyncIterator[None]:
        """For use within `exclusively`. A box that was running or paused is running afterwards."""
        was_up = self.instance is not None
        await self._stop(None, gently=False, on_purpose=False)
        try:
            yield
        finally:
            if was_up:
                await self._start()

    async def release(self) -> None:
        """Lets go of the box as it is, because the server is ending."""
        async with self._lock:
            self._time.disarm()
            if self._watch:
                self._watch.cancel()
            if self._guest:
                self._guest.close()

    async def _create(self) -> None:
        try:
            await self._start(is_new=True)
        except Exception:
            if not self._provision_wait.is_lost:  # or the deletion that is next in line would find no box
                with contextlib.suppress(DeskboxError):
                    await self._delete()
                self._vanish()
            raise

    async def _recover(self) -> None:
        runtime = await self.runtime()
        self._identity().folder.mkdir(exist_ok=True)
        if instance := await runtime.find(await self._wired(self._identity(), is_recovery=True)):
            self._adopt(instance, runtime)
            if self.record.paused_by:
                await instance.set_paused(True)
                self.state = "paused"
            else:
                await instance.set_paused(False)
        if self.record.deleting:
            await self._delete()
        elif self._time.has_expired(self.record):
            await self._expire()
        elif self.record.starts_with_server:  # the last server may have died before it ran the start commands
            self.services.spawn(self._change(self._resume_service))

    async def _resume_service(self) -> None:
        if self.record.starts_with_server and self.state != "paused" and not self.is_suspended:
            await (self._start() if self.state == "stopped" else self._run_start_commands())

    async def _remount_for_use(self) -> None:
        if self.state == "running" and self.instance and (folder := self.instance.replaced_folder()):
            errors.require_remountable(self.record, folder)
            log.info("The folder %s, which box %r mounts, was replaced, so the box starts again.", folder, self.name)
            await self._stop(None, gently=True)
        await self._start_for_use()

    async def _start_for_use(self) -> None:
        if self.resumes_on_use or (self.state == "stopped" and self.record.spec.start_on_use):
            await self._start()
        if self.state != "running":
            raise self.unusable()

    async def _start(self, is_new: bool = False) -> None:
        if self.state != "stopped":
            await self._set_paused(False)
            return
        if self.record.deleting:
            raise DeskboxError("box_not_found", f"Box {self.name!r} is partly deleted. Delete it again.")
        self.services.require_open()
        runtime = await self.runtime()
        self.services.defaults.config(self.record, runtime.capabilities)  # a refusal should not wait for a pull
        if self.record.spec.on_expiry == "pause" and not runtime.capabilities.pause:
            raise errors.cannot_pause(self.record)
        image_id = await self._provision_wait.wait(self._provision(self.record), errors.unusable(self.record, "gone"))
        # At once, as only the record keeps the image from being removed.
        stored, self.record = self.record, dataclasses.replace(self.record, image_id=image_id)
        self.services.require_open()
        has_service = bool(self.record.template.start)
        self.record = dataclasses.replace(self.record, paused_by=None, stop_reason=None, starts_with_server=has_service)
        if is_new and (lifetime := self.record.spec.lifetime_seconds):  # the wait for its image does not count
            self.record = dataclasses.replace(self.record, expires_at=self.services.clock.now() + lifetime)
        if is_new or self.record != stored:
            await self.services.store.save(self.record)
        config = self.services.defaults.config(self.record, runtime.capabilities)
        config.folder.mkdir(exist_ok=True)
        self._started_with = await self._wired(config)
        self._adopt(await runtime.start(self._started_with), runtime, is_new)
        await self._finish_start()

    async def _finish_start(self) -> None:
        instance = self.instance
        assert instance is not None
        try:
            await self._run_start_commands()
        except lifecycle_requests.FAILURES as error:
            await self._stop(None, gently=False)
            if isinstance(error, DeskboxError):
                raise
            raise errors.not_started(self.record, instance, error) from error
        await self._update(**self._time.waking(self.record))  # last, so that a failed start leaves it its retention

    async def _run_start_commands(self) -> None:
        assert self._guest is not None
        assert self.instance is not None
        await lifecycle_requests.run_start_commands(self._guest, self.instance, self.record)

    def _stop_if_current(self, instance: Instance, reason: str) -> Awaitable[None]:
        async def stop() -> None:
            if self.instance is instance:
                log.warning("Box %r stopped, as %s.", self.name, reason)
                await self._stop(reason, gently=False, on_purpose=False)

        return self._change(stop)

    def _watch_for_the_end(self, instance: Instance) -> None:
        async def watch() -> None:
            await instance.wait()
            await self._stop_if_current(instance, instance.explain_end())

        self._watch = self.services.spawn(watch(), quiet=True)

    def _adopt(self, instance: Instance, runtime: Runtime, is_new: bool = False) -> None:
        def on_violation(violation: str) -> None:
            self.services.spawn(self._stop_if_current(instance, f"its guest broke the protocol ({violation})"))

        hello = handshake.hello(self.record, instance, self.services, runtime.capabilities.egress)
        self._guest = Guest(instance, hello, on_violation)
        self.instance, self.state = instance, "running"
        self._time.touch()
        self._watch_for_the_end(instance)
        if instance.enforced.get("disk_mb") == "soft":
            disk_mb = self.services.defaults.wanted_limits(self.record).get("disk_mb", 0)
            self.services.disk_watch.add(self, disk_mb, on_our_disk=runtime.capabilities.shares_disk, is_empty=is_new)

    async def _stop(self, reason: str | None, gently: bool, on_purpose: bool = True) -> None:
        if self.instance and self._guest:
            await self._end(self.instance, self._guest, gently)
        else:
            reason = self.record.stop_reason
        # A machine that shuts down may well end its boxes before their server.
        resumes = self.record.starts_with_server and (self.services.closing or not on_purpose)
        stored = self.record
        self.record = dataclasses.replace(stored, stop_reason=reason, starts_with_server=resumes)
        # The reason may well be a full disk, and the box has stopped whether or not that can be written down.
        if self.record != stored:
            with contextlib.suppress(DeskboxError):
                await self.services.store.save(self.record)

    async def _end(self, instance: Instance, guest: Guest, gently: bool) -> None:
        if self._watch:
            self._watch.cancel()
            await asyncio.wait([self._watch])
        if gently:
            await lifecycle_requests.ask_to_leave(guest, instance, is_paused=self.state == "paused")
        try:
            await instance.kill()
        except DeskboxError:  # its runtime is out of reach, so it counts as running until it is seen to have ended
            self._watch_for_the_end(instance)
            raise
        self.instance, self._guest, self._watch, self.state = None, None, None, "stopped"
        guest.close()
        self.services.disk_watch.discard(self)

    async def _set_paused(self, paused: bool, role: str = "owner") -> None:
        if self.instance is None:
            raise self.unusable()
        if paused != (self.state == "paused"):
            if not (await self.runtime()).capabilities.pause:
                raise errors.cannot_pause(self.record)
            await self.instance.set_paused(paused)
            self.state = "paused" if paused else "running"
            self._time.touch()
        elif role != "owner":  # pausing again does not make the owner's pause an agent's
            return
        await self._update(**{"paused_by": role} if paused else {"paused_by": None, **self._time.waking(self.record)})

    async def _suspend(self, keep_memory: bool) -> bool:
        if self.is_suspended:
            return False
        if self.instance:
            await (self._set_paused(True, "server") if keep_memory else self._stop("it was suspended", gently=True))
        await self._update(**suspension(self.services.clock.now(), self.record.spec.retention_seconds))
        return True

    async def _renew(self, lifetime: float, unless_suspended: bool) -> None:
        if unless_suspended and self.is_suspended:
            raise DeskboxError("box_paused", f"Box {self.name!r} is suspended. Resume it first.")
        if self._time.has_expired(self.record):
            await self._expire()
            raise self.unusable()
        await self._update(expires_at=self.services.clock.now() + lifetime)

    async def _delete(self) -> None:
        # Deleting is how a full disk is freed, so it must go on without its marker.
        with contextlib.suppress(DeskboxError):
            await self._update(deleting=True)
        await self._stop(None, gently=False)
        await (await self.runtime()).remove(self._identity())
        await self.services.store.forget(self.record.id)
        self._vanish()

    def _vanish(self) -> None:
        self.state = "gone"
        self.services.traffic.pop(self.record.id, None)
        self.control.changes.notify()
        self._on_gone(self)

    async def _expire(self) -> None:
        if self.record.spec.on_expiry == "delete" or self.is_suspended:
            await self._delete()
        else:  # if that fails, its alarm must not ring again at once
            self.record = dataclasses.replace(self.record, expires_at=self.services.clock.now() + _RETRY_SECONDS)
            await self._suspend(keep_memory=self.record.spec.on_expiry == "pause")

    async def _keep_time(self) -> None:
        if self._time.has_expired(self.record):
            await self._expire()
        elif self._guest and self._time.is_idle(self.record, self.state):
            if self._time.uses or await lifecycle_requests.is_working(self._guest):
                self._time.found_working()
            else:
                await self._stop(f"it was idle for {self.record.spec.idle_timeout_seconds:g} s", gently=True)
