"""Leases, which delete a box whose client has died. Unlike a lifetime, a lease is cheap to renew."""

import asyncio
import logging

from ..auth.principal import Principal
from ..box.box import Box

log = logging.getLogger("deskbox")

# Otherwise a very short lease would keep the server busy for as long as its box cannot be deleted.
_MIN_RETRY_DELAY = 1


class Leases:
    """The lease timers. They live only in memory, because no client can renew while the server is down."""

    def __init__(self) -> None:
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def restart(self, box: Box, *, at_least: float = 0) -> None:
        self.forget(box)
        if (seconds := box.record.spec.lease_seconds) and box.state != "gone":
            loop = asyncio.get_running_loop()
            self._timers[box.record.id] = loop.call_later(max(seconds, at_least), self._expire, box)

    def renew(self, principal: Principal, box: Box) -> bool:
        """Renews the box's lease, and returns whether it has one that this principal may renew."""
        may_renew = principal.role == "owner" or (principal.role == "agent" and box.record.made_by != "owner")
        if is_renewed := may_renew and box.record.id in self._timers:
            self.restart(box)
        return is_renewed

    async def drop(self, principal: Principal, box: Box) -> None:
        """Removes the box's lease, so that the box outlives its client."""
        principal.require_all_boxes("keep its box beyond its lease")
        if box.record.spec.lease_seconds:
            if box.record.made_by == "owner":
                principal.require_owner("keep a box that the owner leased")
            await box.reconfigure(lambda: {"spec": box.record.spec.model_copy(update={"lease_seconds": None})})
            self.forget(box)
            box.timeline.record(box.record, principal, "box", action="keep")

    def forget(self, box: Box) -> None:
        if timer := self._timers.pop(box.record.id, None):
            timer.cancel()

    def _expire(self, box: Box) -> None:
        if box.tasks.closing or not box.record.spec.lease_seconds:
            return
        if box.control.handover.state == "person":
            self.restart(box, at_least=_MIN_RETRY_DELAY)
            return
        self.forget(box)
        log.info("Box %r is deleted, as nobody renewed its lease.", box.name)
        deletion = box.tasks.spawn(box.delete())
        deletion.add_done_callback(lambda _: self.restart(box, at_least=_MIN_RETRY_DELAY))  # retries a failure
