"""Pods that wait, each on a new claim, for a box that has their plan. Nothing has run in one, and none comes back."""

import asyncio
import contextlib
import dataclasses
import logging
from collections.abc import Sequence

from ...base.errors import DeskboxError
from ..backoff import backoff
from . import status
from .guest_pod import GuestPod
from .launcher import Launcher
from .manifests import Plan
from .pods import Pods

# Making a pod's keys and objects would hold up the box that has just taken one, and its first command.
_PAUSE_BEFORE_REFILL = 0.2

log = logging.getLogger("deskbox")


@dataclasses.dataclass(eq=False)
class _Place:
    plan: Plan
    keeping: asyncio.Task[None] = dataclasses.field(init=False)
    launching: asyncio.Task[GuestPod] | None = None
    """Under way, or done with a pod that waits."""


class Pool:
    def __init__(self, pods: Pods, launcher: Launcher) -> None:
        self._pods, self._launcher = pods, launcher
        self._places: list[_Place] = []
        self._tasks: set[asyncio.Task[None]] = set()

    def keep(self, plans: Sequence[Plan]) -> None:
        """One pod for each, from now on."""
        missing, kept = list(plans), []
        for place in self._places:
            if place.plan in missing:
                missing.remove(place.plan)
                kept.append(place)
            else:
                place.keeping.cancel()
        self._places = kept + [self._new_place(plan) for plan in missing]

    def take(self, plan: Plan) -> asyncio.Task[GuestPod] | None:
        """A pod whose claim has its name. One that is on its way is still sooner than a new one."""
        fitting = [(place, place.launching) for place in self._places if place.plan == plan and place.launching]
        for place, launching in sorted(fitting, key=lambda pair: not pair[1].done()):
            if not (launching.done() and (launching.exception() or status.why_it_ends(launching.result().seen))):
                place.launching = None
                place.keeping.cancel()
                self._places.remove(place)
                self._places.append(self._new_place(plan, _PAUSE_BEFORE_REFILL))
                return launching
        return None

    async def close(self) -> None:
        self.keep([])
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _new_place(self, plan: Plan, pause: float = 0) -> _Place:
        place = _Place(plan)
        place.keeping = asyncio.create_task(self._keep_filled(place, pause))
        self._tasks.add(place.keeping)
        place.keeping.add_done_callback(self._tasks.discard)
        return place

    async def _keep_filled(self, place: _Place, pause: float) -> None:
        await asyncio.sleep(pause)
        waits, has_warned = backoff(1, 60), False
        while True:
            place.launching = asyncio.create_task(self._launch(place.plan))
            try:
                guest = await asyncio.shield(place.launching)
                waits, has_warned = backoff(1, 60), False
                await guest.seen.until(status.why_it_ends)
            except DeskboxError as error:
                if not has_warned:
                    has_warned = True
                    log.warning("A pod for the warm pool did not start, and will be tried again. %s", error)
            finally:
                launching, place.launching = place.launching, None
                if launching:  # or a box has taken it
                    await self._drop(launching)
            await asyncio.sleep(next(waits))

    async def _launch(self, plan: Plan) -> GuestPod:
        name = self._pods.installation.new_name()
        try:
            await self._launcher.make_claim(name, plan)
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
                await self._pods.delete(guest.seen.name)
            with contextlib.suppress(DeskboxError):
                await self._launcher.delete_claim(guest.seen.name)
