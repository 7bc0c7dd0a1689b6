"""Each box's claim, and the pods that run on it."""

import contextlib
import dataclasses
from collections.abc import AsyncIterator, Mapping

from ...base.errors import DeskboxError
from ..box_config import BoxConfig
from . import status
from .guest_pod import GuestPod
from .instance import PodInstance
from .keys import Keys
from .launcher import Launcher
from .manifests import Plan
from .pods import Pods
from .snapshots import Claims, Visit
from .state import Page

_VISITS_LIMITS = {"memory_mb": 1024, "cpus": 2}


class BoxClaims(Claims):
    def __init__(self, pods: Pods, launcher: Launcher, running: Mapping[str, PodInstance]) -> None:
        self._pods, self._launcher, self._running = pods, launcher, running

    async def launch_on_claim(self, box: BoxConfig, plan: Plan, role: str = "box") -> GuestPod:
        if lingering := await self.end_last_pod(box):
            problem = f"The last pod of box {box.name!r} may still be writing its files, as its node does not answer."
            step = f"Try again later. If the node is off, run `kubectl delete pod --force {lingering}` first."
            raise DeskboxError("runtime_unavailable", f"{problem} {step}")
        page, name = Page.read(box.folder), self._pods.installation.new_name()
        if not (page.claim and await self._launcher.has_claim(page.claim)):
            if page.has_files:
                api = self._pods.api
                message = f"The namespace {api.namespace} at {api.url} has no claim {page.claim}, which held the files"
                raise DeskboxError(
                    "box_lost", f"{message} of box {box.name!r}. If that is the right place, delete the box."
                )
            page = await Page.change(box.folder, claim=name, claim_mb=plan.claim_mb, pod=name)
            await self._launcher.make_claim(name, plan, box.id)
        await Page.change(box.folder, pod=name)
        return await self._launcher.launch(name, plan, page.claim, is_new=not page.has_files, role=role, box_id=box.id)

    async def end_last_pod(self, box: BoxConfig) -> str | None:
        """It must not write on the claim beside the next. Returns its name if it may still be running."""
        page = Page.read(box.folder)
        if page.pod:
            seen = self._pods.watch.sightings.get(page.pod)
            if seen and page.run and not status.is_over(seen):
                if not await self._launcher.guest_in(seen, Keys(**page.run["keys"])).end():
                    return page.pod
            else:  # it has ended, or never got as far as to run anything
                await self._pods.delete(page.pod)
            await Page.change(box.folder, pod=None, run={}, may_be_paused=False)
        return None

    @contextlib.asynccontextmanager
    async def visit(self, box: BoxConfig) -> AsyncIterator[Visit]:
        if (instance := self._running.get(box.id)) and not instance.has_ended:
            yield await self.visit_through(instance.guest, box)
            return
        guest = await self.launch_on_claim(box, self._plan_of_a_visit(box), "visit")
        async with ending_on_failure(guest):
            yield await self.visit_through(guest, box)
        await guest.end()

    @contextlib.asynccontextmanager
    async def visit_image(self, box: BoxConfig) -> AsyncIterator[Visit]:
        name, plan = self._pods.installation.new_name(), self._plan_of_a_visit(box)
        guest = await self._launcher.launch(name, plan, None, is_new=True, role="visit")
        try:
            yield await self.visit_through(guest, box)
        finally:
            await guest.release()
            with contextlib.suppress(DeskboxError):  # the next server sweeps it
                await self._pods.delete(name)

    async def visit_through(self, guest: GuestPod, box: BoxConfig) -> Visit:
        return Visit(connect=guest.connect, folders=self._launcher.plan(box).folders, capacity=await self.capacity(box))

    async def capacity(self, box: BoxConfig) -> int:
        if size_mb := Page.read(box.folder).claim_mb:
            return size_mb << 20
        asked = box.limits.get("disk_mb") if "disk_mb" in box.requested_limits else None
        return int(asked or self._launcher.options(box).claim_mb) << 20

    def _plan_of_a_visit(self, box: BoxConfig) -> Plan:
        plan = self._launcher.plan(box)
        disk = {"disk_mb": box.limits["disk_mb"]} if {"disk_mb"} <= box.limits.keys() & box.requested_limits else {}
        options = plan.options.model_copy(update={"resources": {}})
        return dataclasses.replace(plan, volumes=(), limits=_VISITS_LIMITS | disk, options=options)


@contextlib.asynccontextmanager
async def ending_on_failure(guest: GuestPod) -> AsyncIterator[None]:
    try:
        yield
    except BaseException:
        with contextlib.suppress(DeskboxError):  # its box's next start or deletion ends it
            await guest.end()
        await guest.release()
        raise
