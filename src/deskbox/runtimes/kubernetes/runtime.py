"""Starting, finding and removing boxes in a cluster."""

import asyncio
import contextlib
import dataclasses
import logging
import shutil
import weakref
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ...base.errors import DeskboxError
from ...base.home import Home
from ...egress import listeners
from ...egress.worker_client import Egress
from ...images.config import ImageConfig
from ..box_config import BoxConfig
from ..interface import Capabilities, Finding, Instance, Runtime, diagnose_service
from . import garbage_collection, rbac, status
from .api import Api
from .claims import BoxClaims, ending_on_failure
from .guest_pod import GuestPod
from .image_store import ClusterImages
from .instance import PodInstance
from .isolation import OPT_OUT, Isolation
from .keys import Keys
from .launcher import Launcher
from .manifests import Plan
from .options import PodOptions
from .pods import Pods
from .snapshots import ClaimSnapshots
from .state import Installation, Page, is_known_format
from .warm_pool import Pool

_TIDYING_TIMEOUT = 10

log = logging.getLogger("deskbox")


class KubernetesRuntime(Runtime):
    images: ClusterImages
    snapshots: ClaimSnapshots
    default_image = "python:3.12"
    default_limits = {"memory_mb": 2048, "processes": 0, "disk_mb": 0}

    @classmethod
    def check_options(cls, options: Mapping[str, Any]) -> None:
        PodOptions.checked(options)

    def diagnose(self) -> list[Finding]:
        return diagnose_service("cluster", lambda: rbac.examine(self.settings))

    async def open(self) -> None:
        settings = self.settings
        self._instances: weakref.WeakValueDictionary[str, PodInstance] = weakref.WeakValueDictionary()
        async with contextlib.AsyncExitStack() as stack:
            api = await stack.enter_async_context(Api.connected(settings))
            self._pods = pods = Pods(api, Installation(settings.home), settings)
            self._isolation = Isolation(pods, settings)
            self.images = ClusterImages(pods, self._isolation, settings)
            self._launcher = Launcher(pods, self.images, self._isolation, settings)
            self._claims = BoxClaims(pods, self._launcher, self._instances)
            self._pool = Pool(pods, self._launcher)
            self.snapshots = ClaimSnapshots(settings.home, self._claims)
            await pods.watch.open()
            stack.push_async_callback(pods.watch.close)
            self._proxies = listeners.machine_proxies(settings)
            self._egress = Egress(Home(settings.home), self._proxies, self.on_attempt)
            self._egress.start()
            stack.push_async_callback(self._egress.close)
            self._closing = stack.pop_all()
        if settings.kube_allow_open_network:
            log.warning("With %s, a box may reach whatever a pod can, whatever its network mode.", OPT_OUT)
        self._isolation.begin_check(PodOptions.under(settings, {}))
        self.warm_templates = dict(settings.kube_warm_pool)
        self.capabilities = Capabilities(
            isolated=True,
            networks=frozenset({"public", "allowlist", "none"}),
            egress=True,
            limits=frozenset({"memory_mb", "cpus", "disk_mb"}),
            pause=True,
            volumes=True,
            shares_files=False,
            shares_disk=False,
            no_limits_because="Kubernetes limits processes for each node. Set the kubelet's podPidsLimit.",
        )

    async def close(self) -> None:
        instances = list(self._instances.values())
        await asyncio.gather(*(instance.release() for instance in instances))
        with contextlib.suppress(DeskboxError, TimeoutError):  # the next server sweeps what is left
            async with asyncio.timeout(_TIDYING_TIMEOUT):
                await asyncio.gather(self._pool.close(), self._isolation.close())
                is_idle = all(seen.is_dismissed for seen in self._pods.watch.sightings.values())
                if is_idle and all(instance.has_ended for instance in instances):
                    await self._isolation.withdraw_policy()
                    await garbage_collection.prune_kits(self._pods)
        await self._closing.aclose()

    async def start(self, box: BoxConfig) -> Instance:
        if box.mounts:
            message = f"A pod cannot mount this machine's {box.mounts[0].source}. Use a volume, or `deskbox cp`."
            raise DeskboxError("unsupported", message)
        roles, plan = listeners.roles(box.network), self._launcher.plan(box)
        await self._isolation.require(plan.options)
        wishes = ImageConfig.parse(self.images.record_of(box).config)
        warm = await self._take_warm(box, plan)
        guest = warm or await self._claims.launch_on_claim(box, plan)
        run = {
            "workspace": wishes.workspace(box.workspace),
            "env": wishes.variables | self._variables(box, guest),
            "user": wishes.user,
            "enforced": {name: "soft" if name == "disk_mb" else "hard" for name in box.limits},
            "roles": roles,
            "folders": plan.folders,
            "keys": dataclasses.asdict(guest.keys),
        }
        async with ending_on_failure(guest):
            await self.snapshots.settle(box, await self._claims.visit_through(guest, box))
            await Page.change(box.folder, run=run, has_files=True)
        instance = self._adopt(box, PodInstance(box, guest, run))
        if warm:
            instance.meanwhile(self._launcher.give_pod(box.id, warm.seen.name))
        return instance

    async def find(self, box: BoxConfig) -> Instance | None:
        page = Page.read(box.folder)
        seen = self._pods.watch.sightings.get(page.pod or "")
        if seen and not is_known_format(seen.pod["metadata"]):
            raise DeskboxError("invalid_settings", f"A newer Deskbox started box {box.name!r}. Upgrade to use it.")
        if seen and page.run and not status.why_it_ends(seen) and not self.snapshots.is_unsettled(box):
            guest = self._launcher.guest_in(seen, Keys(**page.run["keys"]))
            return self._adopt(box, PodInstance(box, guest, page.run, may_be_paused=page.may_be_paused))
        await self._claims.end_last_pod(box)
        return None

    async def set_network(self, box: BoxConfig, instance: Instance) -> None:
        assert isinstance(instance, PodInstance)
        await instance.set_network(box, self._egress)
        if not instance.carried_roles and (roles := listeners.roles(box.network)):  # it started with no network
            env = self._variables(box, instance.guest)
            await Page.change(box.folder, run={**Page.read(box.folder).run, "roles": roles, "late_env": env})
            instance.carried_roles, instance.late_env = roles, env
            instance.carry_traffic(self._egress)

    def keep_warm(self, wanted: Sequence[tuple[BoxConfig, int]]) -> None:
        self._pool.keep([plan for box, count in wanted for plan in [self._launcher.plan(box)] * count])

    async def remove(self, box: BoxConfig) -> None:
        if lingering := await self._claims.end_last_pod(box):
            await self._pods.delete(lingering, grace=0)
        if claim := Page.read(box.folder).claim:
            await self._launcher.delete_claim(claim)
        await self.snapshots.forget(box)
        shutil.rmtree(box.folder, ignore_errors=True)

    async def remove_volume(self, name: str) -> None:
        await self._launcher.remove_volume(name)

    async def sweep(self, box_ids: Collection[str]) -> None:
        await garbage_collection.sweep(self._pods, self.settings.home, box_ids)
        if any(not instance.has_ended for instance in self._instances.values()):
            await self._isolation.provide_policy()

    async def disk_usage(self, box: BoxConfig) -> int:
        """Measuring a stopped box would take a pod, so it has the size that it last had."""
        instance = self._instances.get(box.id)
        return await instance.disk_usage() if instance and not instance.has_ended else Page.read(box.folder).disk_bytes

    async def _take_warm(self, box: BoxConfig, plan: Plan) -> GuestPod | None:
        if Page.read(box.folder).claim or not (launching := self._pool.take(plan)):
            return None
        guest = await launching
        name = guest.seen.name
        async with ending_on_failure(guest):
            await Page.change(box.folder, claim=name, claim_mb=plan.claim_mb, pod=name)
            await asyncio.gather(self._launcher.give_claim(box.id, name), self._isolation.provide_policy())
        return guest

    def _variables(self, box: BoxConfig, guest: GuestPod) -> dict[str, str]:
        if box.network.mode == "none":
            return {}
        return listeners.variables(box.network, self._proxies) if guest.is_redirected else listeners.PROXY_ENV

    def _adopt(self, box: BoxConfig, instance: PodInstance) -> PodInstance:
        self._instances[box.id] = instance
        instance.carry_traffic(self._egress)
        return instance
