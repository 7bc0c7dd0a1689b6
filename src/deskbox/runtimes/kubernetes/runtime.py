"""Starting, finding and removing boxes in a cluster."""

import asyncio
import contextlib
import dataclasses
import logging
import shutil
import weakref
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...base.errors import DeskboxError
from ...base.home import Home
from ...egress import listeners
from ...egress.worker_client import EgressClient
from ...images.config import ImageConfig
from ..box_config import BoxConfig
from ..interface import Capabilities, Finding, Instance, Runtime, diagnose_service
from ..labels import BOX_LABEL, HOME_LABEL
from ..relayed import run_record
from . import rbac, status
from .api import Api, Object
from .claims import BoxClaims, terminate_on_failure
from .guest_pod import GuestPod, Keys
from .image_store import ClusterImages
from .instance import PodInstance
from .isolation import OPEN_NETWORK_SETTING, Isolation
from .launcher import CLAIMS, Launcher
from .manifests import Plan, PodOptions
from .pods import Pods
from .snapshots.store import ClaimSnapshots
from .state import ROLE_LABEL, BoxState, Installation, is_known_format
from .warm_pool import WarmPool

_CLEANUP_TIMEOUT = 10

log = logging.getLogger("deskbox")


class KubernetesRuntime(Runtime):
    images: ClusterImages
    snapshots: ClaimSnapshots
    default_image = "python:3.12"
    default_limits = {"memory_mb": 2048, "processes": 0, "disk_mb": 0}

    @classmethod
    def check_options(cls, options: Mapping[str, Any]) -> None:
        PodOptions.validated(options)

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
            self._pool = WarmPool(pods, self._launcher)
            self.snapshots = ClaimSnapshots(settings.home, self._claims)
            await pods.watch.open()
            stack.push_async_callback(pods.watch.close)
            self._proxies = listeners.host_proxies(settings)
            self._egress = EgressClient(Home(settings.home), self._proxies, self.on_attempt)
            self._egress.start()
            stack.push_async_callback(self._egress.close)
            self._cleanup = stack.pop_all()
        if settings.kube_allow_open_network:
            log.warning("With %s, a box may reach whatever a pod can, whatever its network mode.", OPEN_NETWORK_SETTING)
        self._isolation.start_check(PodOptions.from_settings(settings, {}))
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
            missing_limits_reason="Kubernetes limits processes for each node. Set the kubelet's podPidsLimit.",
        )

    async def close(self) -> None:
        instances = list(self._instances.values())
        await asyncio.gather(*(instance.release() for instance in instances))
        with contextlib.suppress(DeskboxError, TimeoutError):  # the next server sweeps what is left
            async with asyncio.timeout(_CLEANUP_TIMEOUT):
                await asyncio.gather(self._pool.close(), self._isolation.close())
                is_idle = all(pod.is_deleted_by_us for pod in self._pods.watch.states.values())
                if is_idle and all(instance.has_ended for instance in instances):
                    await self._isolation.delete_policy()
                    await _prune_kits(self._pods)
        await self._cleanup.aclose()

    async def start(self, box: BoxConfig) -> Instance:
        if box.mounts:
            message = f"A pod cannot mount this machine's {box.mounts[0].source}. Use a volume, or `deskbox cp`."
            raise DeskboxError("unsupported", message)
        roles, plan = listeners.roles(box.network), self._launcher.plan(box)
        await self._isolation.require(plan.options)
        image_config = ImageConfig.parse(self.images.record_of(box).config)
        warm = await self._take_warm(box, plan)
        guest = warm or await self._claims.launch_on_claim(box, plan)
        run = run_record(box, image_config, roles, self._network_env(box, guest))
        run |= {"folders": plan.folders, "keys": dataclasses.asdict(guest.keys)}
        async with terminate_on_failure(guest):
            await self.snapshots.finish_rollback(box, await self._claims.mounted_in(guest, box))
            await BoxState.change(box.folder, run=run, has_files=True)
        instance = self._adopt(box, PodInstance(box, guest, run))
        if warm:
            instance.tasks.spawn(self._launcher.assign_pod(box.id, warm.pod.name))
        return instance

    async def find(self, box: BoxConfig) -> Instance | None:
        state = BoxState.read(box.folder)
        pod = self._pods.watch.states.get(state.pod or "")
        if pod and not is_known_format(pod.body["metadata"]):
            raise DeskboxError("invalid_settings", f"A newer Deskbox started box {box.name!r}. Upgrade to use it.")
        if pod and state.run and not status.why_it_ends(pod) and not self.snapshots.has_pending_rollback(box):
            guest = self._launcher.guest_for(pod, Keys(**state.run["keys"]))
            return self._adopt(box, PodInstance(box, guest, state.run, may_be_paused=state.may_be_paused))
        await self._claims.terminate_last_pod(box)
        return None

    async def set_network(self, box: BoxConfig, instance: Instance) -> None:
        assert isinstance(instance, PodInstance)
        await instance.set_network(box, self._egress)
        if not instance.relayed_roles and (roles := listeners.roles(box.network)):  # it started with no network
            env = self._network_env(box, instance.guest)
            await BoxState.change(box.folder, run={**BoxState.read(box.folder).run, "roles": roles, "late_env": env})
            instance.relayed_roles, instance.late_env = roles, env
            instance.relay_traffic(self._egress)

    def keep_warm(self, wanted: Sequence[tuple[BoxConfig, int]]) -> None:
        self._pool.resize([self._launcher.plan(box) for box, count in wanted for _ in range(count)])

    async def remove(self, box: BoxConfig) -> None:
        if lingering := await self._claims.terminate_last_pod(box):
            await self._pods.delete(lingering, grace=0)
        if claim := BoxState.read(box.folder).claim:
            await self._launcher.delete_claim(claim)
        await self.snapshots.forget(box)
        shutil.rmtree(box.folder, ignore_errors=True)

    async def remove_volume(self, name: str) -> None:
        await self._launcher.remove_volume(name)

    async def sweep(self, box_ids: Collection[str]) -> None:
        await sweep_objects(self._pods, self.settings.home, box_ids)
        if any(not instance.has_ended for instance in self._instances.values()):
            await self._isolation.apply_policy()

    async def disk_usage(self, box: BoxConfig) -> int:
        """Returns the box's disk usage. A stopped box has its last measured size, as measuring takes a pod."""
        instance = self._instances.get(box.id)
        if instance and not instance.has_ended:
            return await instance.disk_usage()
        return BoxState.read(box.folder).disk_bytes

    async def _take_warm(self, box: BoxConfig, plan: Plan) -> GuestPod | None:
        if BoxState.read(box.folder).claim or not (launching := self._pool.take(plan)):
            return None
        guest = await launching
        name = guest.pod.name
        async with terminate_on_failure(guest):
            await BoxState.change(box.folder, claim=name, claim_mb=plan.claim_mb, pod=name)
            await asyncio.gather(self._launcher.assign_claim(box.id, name), self._isolation.apply_policy())
        return guest

    def _network_env(self, box: BoxConfig, guest: GuestPod) -> dict[str, str]:
        if box.network.mode == "none":
            return {}
        return listeners.proxy_env(box.network, self._proxies) if guest.is_redirected else listeners.PROXY_ENV

    def _adopt(self, box: BoxConfig, instance: PodInstance) -> PodInstance:
        self._instances[box.id] = instance
        instance.relay_traffic(self._egress)
        return instance


async def sweep_objects(pods: Pods, home: Path, box_ids: Collection[str]) -> None:
    """Removes unused objects. Those of another installation or a newer release are never touched."""
    installation, api = pods.installation, pods.api
    selector = f"{installation.selector},{ROLE_LABEL}=box"
    claims, _ = await api.list_all(CLAIMS, only_metadata=True, labelSelector=selector)
    states = [BoxState.read(Home(home).boxes / box_id) for box_id in box_ids]

    def orphans(objects: list[Object], needed: set[str | None]) -> list[str]:
        return [
            name
            for metadata in (item["metadata"] for item in objects)
            if (name := metadata.get("name")) and name not in needed and "deletionTimestamp" not in metadata
            if installation.is_from_earlier_server(name) and is_known_format(metadata)
            if metadata["labels"].get(HOME_LABEL) == installation.label
        ]

    for name in orphans([tracked.body for tracked in pods.watch.states.values()], {state.pod for state in states}):
        log.info("Removing the pod %s, which belongs to no box.", name)
        await pods.delete(name)
    owners = {claim["metadata"]["name"]: claim["metadata"]["labels"].get(BOX_LABEL) for claim in claims}
    for name in orphans(claims, {state.claim for state in states}):
        if not owners[name]:
            log.info("Removing the claim %s, which no box has had.", name)
            await api.delete(f"{CLAIMS}/{name}")
        elif owners[name] not in box_ids:  # as when this home is from a backup that is older than the box
            log.warning("The claim %s has the files of a box that is unknown here. Delete it if unneeded.", name)
    await _prune_kits(pods, keep=pods.manifests.kit_source)


async def _prune_kits(pods: Pods, keep: str | None = None) -> None:
    """Deletes the ConfigMaps with kit sources that no pod mounts, except `keep`."""
    remaining = [tracked.body for tracked in pods.watch.states.values() if not tracked.is_deleted_by_us]
    volumes = (volume for body in remaining for volume in body["spec"].get("volumes", ()))
    mounted = {volume.get("configMap", {}).get("name") for volume in volumes}
    selector = f"{pods.installation.selector},{ROLE_LABEL}=kit"
    for kit in (await pods.api.list_all("configmaps", only_metadata=True, labelSelector=selector))[0]:
        if kit["metadata"]["name"] not in {keep, *mounted} and is_known_format(kit["metadata"]):
            await pods.api.delete(f"configmaps/{kit['metadata']['name']}")
