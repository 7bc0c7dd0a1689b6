"""Leases, which clean up after a client that has gone. Unlike a lifetime, a lease is cheap to renew.

A client that stops renewing may only be in a debugger, suspended or asleep. So its box is first paused, later stopped
to free its memory, and deleted last. A renewal or a request brings the box back.
"""

import asyncio
import logging

from ..auth import calls
from ..auth.principal import Principal
from ..base import lease_locks
from ..base.errors import DeskboxError
from ..base.home import Home
from ..box.box import Box
from ..state.records import LEASE
from .capacity import Capacity

log = logging.getLogger("deskbox")

# The bounds of the time between two checks of a box whose lease has lapsed.
_MIN_CHECK_INTERVAL, _MAX_CHECK_INTERVAL = 0.5, 15
# Half of what the SDK waits for capacity, so that a run which crashed can be started again at once.
_KEEPS_SLOT_SECONDS = 300


class Leases:
    """The lease timers. They live only in memory, because no client can renew while the server is down."""

    def __init__(self, home: Home, capacity: Capacity) -> None:
        self._home, self._capacity = home, capacity
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._lapses: dict[str, asyncio.Task[None]] = {}

    def note_client(self, box: Box) -> None:
        """Remembers which process is creating the box, if it is on this machine."""
        if box.record.spec.lease_seconds and (call := calls.CURRENT.get()) and call.client:
            lease_locks.remember(self._home, box.record.id, call.client)

    def restart(self, box: Box) -> None:
        self.forget(box)
        if (seconds := box.record.spec.lease_seconds) and box.state != "gone":
            self._timers[box.record.id] = asyncio.get_running_loop().call_later(seconds, self._lapse, box)

    def renew(self, principal: Principal, box: Box) -> bool:
        """Renews the box's lease, and returns whether it has one that this principal may renew."""
        may_renew = principal.role == "owner" or (principal.role == "agent" and box.record.made_by != "owner")
        if is_renewed := may_renew and box.record.id in self._timers and not box.record.deleting:
            has_lapsed = box.record.lapsed_at is not None or box.record.id in self._lapses
            self.restart(box)
            if has_lapsed:
                box.tasks.spawn(_restore(box))
        return is_renewed

    async def drop(self, principal: Principal, box: Box) -> None:
        """Removes the box's lease, so that the box outlives its client."""
        principal.require_all_boxes("keep its box beyond its lease")
        box.control.require(principal)
        if box.record.spec.lease_seconds:
            if box.record.made_by == "owner":
                principal.require_owner("keep a box that the owner leased")
            await box.reconfigure(lambda: {"spec": box.record.spec.model_copy(update={"lease_seconds": None})})
            self.end(box)
            box.timeline.record(box.record, principal, "box", action="keep")
            await _restore(box)

    def forget(self, box: Box) -> None:
        """Stops the lease's countdown until `restart`."""
        for pending in (self._timers.pop(box.record.id, None), self._lapses.pop(box.record.id, None)):
            if pending:
                pending.cancel()
        self._capacity.withdraw(box)

    def end(self, box: Box) -> None:
        self.forget(box)
        lease_locks.forget(self._home, box.record.id)

    def _lapse(self, box: Box) -> None:
        if not box.tasks.closing:
            self._lapses[box.record.id] = box.tasks.spawn(self._wind_down(box), is_long=True)

    async def _wind_down(self, box: Box) -> None:
        """Runs until the lease is renewed or the box is gone."""
        while seconds := box.record.spec.lease_seconds:
            try:
                if box.control.handover.state == "person":
                    await _restore(box)
                else:
                    await self._take_next_step(box, seconds)
            except DeskboxError as error:
                log.warning("Cannot clean up box %r, whose lease has lapsed: %s", box.name, error)
            await asyncio.sleep(min(max(seconds / 4, _MIN_CHECK_INTERVAL), _MAX_CHECK_INTERVAL))

    async def _take_next_step(self, box: Box, lease_seconds: float) -> None:
        if box.record.lapsed_at is None:
            await _set_lapsed_at(box, box.clock.now())
        lapsed_for = box.clock.now() - (box.record.lapsed_at or box.clock.now())
        retention = box.record.spec.retention_seconds or box.settings.lease_retention_seconds
        is_alive = lease_locks.is_client_alive(self._home, box.record.id)
        if is_alive is False or (not is_alive and lapsed_for >= retention):
            log.info("Box %r is deleted, as nobody renewed its lease.", box.name)
            await box.delete(keep_work=True)
            return
        # A request that is under way may be the client's, which then finds its answer when it comes back.
        if box.is_ready and box.unused_for >= lease_seconds and (await box.runtime()).capabilities.pause:
            await box.hold_for_lease(keep_memory=True)
        if is_alive:
            return
        if box.instance and box.unused_for >= max(lease_seconds, box.settings.lease_pause_seconds):
            await box.hold_for_lease(keep_memory=False)
        if box.state != "running" and lapsed_for >= _KEEPS_SLOT_SECONDS:
            await self._capacity.offer(box)


async def _set_lapsed_at(box: Box, when: float | None) -> None:
    async def change() -> None:
        box.enforce(lapsed_at=when)

    await box.exclusively(change)


async def _restore(box: Box) -> None:
    """Undoes a lapse. It queues for the box's lock, and so follows a pause or a stop that is under way."""
    await _set_lapsed_at(box, None)
    if box.record.paused_by == LEASE:
        await box.link()


async def resume_if_lapsed(principal: Principal, box: Box) -> None:
    """Precedes a change of state. To its client the box is running, and a renewal must not undo the change."""
    if box.record.paused_by == LEASE:
        await box.start(by=principal)
