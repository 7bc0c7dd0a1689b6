"""Each box's PersistentVolumeClaim, and the pods that run on it."""

import contextlib
import dataclasses
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence

from ...base.errors import DeskboxError
from ..box_config import BoxConfig
from . import status
from .guest_pod import GuestPod, Keys
from .instance import PodInstance
from .launcher import Launcher
from .manifests import Plan
from .pods import Pods
from .state import BoxState

_TEMPORARY_POD_LIMITS = {"memory_mb": 1024, "cpus": 2}


@dataclasses.dataclass(frozen=True, kw_only=True)
class MountedClaim:
    connect: Callable[[], Awaitable[socket.socket]]
    """Opens a new stream to the guest, even if the box is paused."""
    folders: Sequence[str]
    """Where the claim is mounted."""
    capacity: int
    """The claim's size in bytes."""


class BoxClaims:
    """Starts pods on boxes' claims, so that no two pods write to one claim."""

    def __init__(self, pods: Pods, launcher: Launcher, running: Mapping[str, PodInstance]) -> None:
        self._pods, self._launcher, self._running = pods, launcher, running

    async def launch_on_claim(self, box: BoxConfig, plan: Plan, role: str = "box") -> GuestPod:
        """Starts a pod on the box's claim, which is created at the first start."""
        if lingering := await self.terminate_last_pod(box):
            problem = f"The last pod of box {box.name!r} may still be writing its files, as its node does not answer."
            advice = f"Try again later. If the node is off, run `kubectl delete pod --force {lingering}` first."
            raise DeskboxError("runtime_unavailable", f"{problem} {advice}")
        state, name = BoxState.read(box.folder), self._pods.installation.new_name()
        if not (state.claim and await self._launcher.has_claim(state.claim)):
            if state.has_files:
                api = self._pods.api
                message = f"The namespace {api.namespace} at {api.url} has no claim {state.claim}, which held the files"
                advice = "If that is the right place, delete the box."
                raise DeskboxError("box_lost", f"{message} of box {box.name!r}. {advice}")
            state = await BoxState.change(box.folder, claim=name, claim_mb=plan.claim_mb, pod=name)
            await self._launcher.create_claim(name, plan, box.id)
        await BoxState.change(box.folder, pod=name)
        is_new = not state.has_files
        return await self._launcher.launch(name, plan, state.claim, is_new=is_new, role=role, box_id=box.id)

    async def terminate_last_pod(self, box: BoxConfig) -> str | None:
        """Terminates the box's previous pod, so that two never write at once. Returns its name if it may run on."""
        state = BoxState.read(box.folder)
        if state.pod:
            pod = self._pods.watch.states.get(state.pod)
            if pod and state.run and not status.has_terminated(pod):
                if not await self._launcher.guest_for(pod, Keys(**state.run["keys"])).terminate():
                    return state.pod
            else:  # it has ended, or never got as far as to run anything
                await self._pods.delete(state.pod)
            await BoxState.change(box.folder, pod=None, run={}, may_be_paused=False)
        return None

    @contextlib.asynccontextmanager
    async def mount(self, box: BoxConfig) -> AsyncIterator[MountedClaim]:
        """Mounts the box's claim in its pod or, if it is stopped, in a temporary pod that runs nothing of its own."""
        if (instance := self._running.get(box.id)) and not instance.has_ended:
            yield await self.mounted_in(instance.guest, box)
            return
        guest = await self.launch_on_claim(box, self._temporary_pod_plan(box), "visit")
        async with terminate_on_failure(guest):
            yield await self.mounted_in(guest, box)
        await guest.terminate()

    @contextlib.asynccontextmanager
    async def mount_image(self, box: BoxConfig) -> AsyncIterator[MountedClaim]:
        """Starts a temporary pod, whose folders are as a new box of this image has them."""
        name, plan = self._pods.installation.new_name(), self._temporary_pod_plan(box)
        guest = await self._launcher.launch(name, plan, None, is_new=True, role="visit")
        try:
            yield await self.mounted_in(guest, box)
        finally:
            await guest.release()
            with contextlib.suppress(DeskboxError):  # the next server sweeps it
                await self._pods.delete(name)

    async def mounted_in(self, guest: GuestPod, box: BoxConfig) -> MountedClaim:
        folders = self._launcher.plan(box).folders
        return MountedClaim(connect=guest.connect, folders=folders, capacity=await self.capacity(box))

    async def capacity(self, box: BoxConfig) -> int:
        """Returns the size in bytes of the box's claim, or of the one that it will get."""
        if size_mb := BoxState.read(box.folder).claim_mb:
            return size_mb << 20
        requested = box.limits.get("disk_mb") if "disk_mb" in box.requested_limits else None
        return int(requested or self._launcher.options(box).claim_mb) << 20

    def _temporary_pod_plan(self, box: BoxConfig) -> Plan:
        plan = self._launcher.plan(box)
        disk = {"disk_mb": box.limits["disk_mb"]} if {"disk_mb"} <= box.limits.keys() & box.requested_limits else {}
        options = plan.options.model_copy(update={"resources": {}})
        return dataclasses.replace(plan, volumes=(), limits=_TEMPORARY_POD_LIMITS | disk, options=options)


@contextlib.asynccontextmanager
async def terminate_on_failure(guest: GuestPod) -> AsyncIterator[None]:
    try:
        yield
    except BaseException:
        with contextlib.suppress(DeskboxError):  # its box's next start or deletion ends it
            await guest.terminate()
        await guest.release()
        raise
