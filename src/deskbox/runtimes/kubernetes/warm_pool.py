"""The warm pool: pods that wait, each on a new claim, for a box with their plan. Each is unused, and is taken once."""

import asyncio
import contextlib
import dataclasses
import logging
from collections.abc import Sequence

from ...base.errors import DeskboxError
from ...base.tasks import backoff
from . import status
from .guest_pod import GuestPod
from .launcher import Launcher
from .manifests import Plan
from .pods import Pods

# Making a pod's keys and objects would hold up the box that has just taken one, and its first command.
_REFILL_DELAY = 0.2

log = logging.getLogger("deskbox")


@dataclasses.dataclass(eq=False)
class _Slot:
    """One place in the pool, and the task that keeps it filled."""

    plan: Plan
    filler: asyncio.Task[None] = dataclasses.field(init=False)
    launching: asyncio.Task[GuestPod] | None = None
    """The launch in progress, or a finished one whose pod is waiting."""


class WarmPool:
    def __init__(self, pods: Pods, launcher: Launcher) -> None:
        self._pods, self._launcher = pods, launcher
        self._slots: list[_Slot] = []
        self._tasks: set[asyncio.Task[None]] = set()

    def resize(self, plans: Sequence[Plan]) -> None:
        """Resizes the pool to one pod for each of `plans`."""
        missing, unchanged = list(plans), []
        for slot in self._slots:
            if slot.plan in missing:
                missing.remove(slot.plan)
                unchanged.append(slot)
            else:
                slot.filler.cancel()
        self._slots = unchanged + [self._new_slot(plan) for plan in missing]

    def take(self, plan: Plan) -> asyncio.Task[GuestPod] | None:
        """Takes a pod, whose claim has the same name. One that is still starting is sooner ready than a new one."""
        matches = [(slot, slot.launching) for slot in self._slots if slot.plan == plan and slot.launching]
        for slot, launching in sorted(matches, key=lambda pair: not pair[1].done()):
            if not (launching.done() and (launching.exception() or status.why_it_ends(launching.result().pod))):
                slot.launching = None
                slot.filler.cancel()
                self._slots.remove(slot)
                self._slots.append(self._new_slot(plan, _REFILL_DELAY))
                return launching
        return None

    async def close(self) -> None:
        self.resize([])
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _new_slot(self, plan: Plan, delay: float = 0) -> _Slot:
        slot = _Slot(plan)
        slot.filler = asyncio.create_task(self._keep_filled(slot, delay))
        self._tasks.add(slot.filler)
        slot.filler.add_done_callback(self._tasks.discard)
        return slot

    async def _keep_filled(self, slot: _Slot, delay: float) -> None:
        await asyncio.sleep(delay)
        delays, has_warned = backoff(1, 60), False
        while True:
            slot.launching = asyncio.create_task(self._launch(slot.plan))
            try:
                guest = await asyncio.shield(slot.launching)
                delays, has_warned = backoff(1, 60), False
                await guest.pod.until(status.why_it_ends)
            except DeskboxError as error:
                if not has_warned:
                    has_warned = True
                    log.warning("A pod for the warm pool did not start, and will be tried again. %s", error)
            finally:
                launching, slot.launching = slot.launching, None
                if launching:  # or a box has taken it
                    await self._drop(launching)
            await asyncio.sleep(next(delays))

    async def _launch(self, plan: Plan) -> GuestPod:
        name = self._pods.installation.new_name()
        try:
            await self._launcher.create_claim(name, plan)
            return await self._launcher.launch(name, plan, name, is_new=True)
        except BaseException:
            with contextlib.suppress(DeskboxError):  # the next server sweeps it
                await self._launcher.delete_claim(name)
            raise

    async def _drop(self, launching: asyncio.Task[GuestPod]) -> None:
        launching.cancel()
        (guest,) = await asyncio.gather(launching, return_exceptions=True)
        if isinstance(guest, GuestPod):
            await guest.release()
            with contextlib.suppress(DeskboxError):
                await self._pods.delete(guest.pod.name)
            with contextlib.suppress(DeskboxError):
                await self._launcher.delete_claim(guest.pod.name)
