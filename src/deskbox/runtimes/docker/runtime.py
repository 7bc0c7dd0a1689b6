"""Starting, finding and removing boxes in an engine."""

import asyncio
import contextlib
import json
import logging
import os
import shutil
import subprocess
import weakref
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ...base.errors import DeskboxError
from ...base.home import Home
from ...base.tasks import BackgroundTasks
from ...egress import listeners
from ...egress.worker_client import EgressClient
from ...images.config import ImageConfig
from ...images.engine import Engine
from .. import mount_protection
from ..box_config import PROJECTS_FOLDER, BoxConfig
from ..interface import Capabilities, Finding, Instance, Runtime, diagnose_service
from ..labels import BOX_LABEL, HOME_LABEL
from ..mount_protection import ProtectedMount
from ..relayed import run_record
from . import plan
from .box_files import BoxFiles
from .containers import Containers
from .copies import Copies
from .covers import CoverHelper, without_litter
from .image_store import EngineImages
from .instance import DockerInstance, is_running
from .kits import Kits
from .snapshot_store import EngineSnapshots
from .state import BoxState, Installation, container_name
from .volumes import Volumes

# Under any other OCI runtime, such as gVisor or Kata, a second container cannot join a box's network.
_SHARED_KERNEL_RUNTIMES = ("runc", "crun", "io.containerd.runc.v2")
_CONTAINER_MARKERS = ("/.dockerenv", "/run/.containerenv")

log = logging.getLogger("deskbox")


class _NotCoveredError(Exception):
    """A helper could not mount a starting box's covers."""


class DockerRuntime(Runtime):
    images: EngineImages
    snapshots: EngineSnapshots
    default_image = "python:3.12"

    def diagnose(self) -> list[Finding]:
        async def check() -> list[Finding]:
            async with Engine.connected() as engine:
                info = await self._checked_info(engine)
                name = f"{'Podman' if engine.is_podman else 'Docker'} {engine.version['Version']}"
                return [Finding("engine", "ok", f"{name} at {engine.address.host}, with {self._oci_runtime(info)}")]

        return diagnose_service("engine", check)

    async def open(self) -> None:
        async with contextlib.AsyncExitStack() as stack:
            self._engine = engine = await stack.enter_async_context(Engine.connected())
            self._info = info = await self._checked_info(engine)
            self._installation = Installation(self.settings.home)
            self.images = EngineImages(engine, self._installation)
            self._kits = Kits(engine, self.images, self._installation, self.settings, info["Architecture"])
            copies = Copies(engine, self._installation, self._kits)
            self._files = BoxFiles(engine, self._installation, copies)
            self._containers = Containers(engine, self._files, self._installation)
            self._volumes = Volumes(engine, self._installation, copies, self._kits)
            self.snapshots = EngineSnapshots(engine, self._installation, self._files, copies, self._kits)
            self._tasks = BackgroundTasks()
            stack.push_async_callback(self._tasks.close)
            self._instances: weakref.WeakSet[DockerInstance] = weakref.WeakSet()
            self._proxies = listeners.host_proxies(self.settings)
            self._egress = EgressClient(Home(self.settings.home), self._proxies, self.on_attempt)
            self._egress.start()
            stack.push_async_callback(self._egress.close)
            self._cleanup = stack.pop_all()
        self._has_warned = False
        self._shares_kernel = self._has_seccomp = self._oci_runtime(info) in _SHARED_KERNEL_RUNTIMES
        self._covers = CoverHelper(self._kits, shares_kernel=self._shares_kernel)
        supported = {"memory_mb": info["MemoryLimit"], "cpus": info["CpuCfsQuota"], "processes": info["PidsLimit"]}
        self.capabilities = Capabilities(
            isolated=True,
            networks=frozenset({"public", "allowlist", "none"}),
            egress=True,
            limits=frozenset({"disk_mb", *(name for name, is_supported in supported.items() if is_supported)}),
            pause=True,
            volumes=True,
            review=True,
            keeps_files_open=not self._shares_kernel,
            shares_files=engine.address.is_local and not any(map(os.path.exists, _CONTAINER_MARKERS)),
            shares_disk=False,
            # An engine in a virtual machine or beside a container usually keeps its disk on that of DESKBOX_HOME.
            storage=(self.settings.home, Path(info["DockerRootDir"])) if engine.address.is_local else (),
            missing_limits_reason="the engine has no cgroup for them. `docker info` says more.",
        )

    async def close(self) -> None:
        for instance in list(self._instances):
            await instance.release()
        await self._cleanup.aclose()

    async def start(self, box: BoxConfig) -> Instance:
        folders = await asyncio.to_thread(mount_protection.protected_mounts, box, self.settings)
        by_helper = self._covers.is_usable and not any(folder.around_mounts for folder in folders)
        if by_helper:
            with contextlib.suppress(_NotCoveredError):
                return await self._start(box, folders, by_helper=True)
        with without_litter(folders):
            instance = await self._start(box, folders, by_helper=False)
        if by_helper:
            self._covers.give_up_unless_proven()
        return instance

    async def _start(self, box: BoxConfig, folders: list[ProtectedMount], *, by_helper: bool) -> Instance:
        """Starts the box. A helper can mount its covers afterwards, as the guest runs nothing before it is greeted."""
        planned = [folder.bare() for folder in folders] if by_helper else folders
        image = await self._engine.image(box.image)
        config = await self._kits.image_config(image) if image else BoxState.read(box.folder).image_config
        if config is None:
            raise DeskboxError("box_lost", f"Docker no longer has the image of box {box.name!r}. Delete the box.")
        for mount in box.mounts:
            if os.path.realpath(mount.source) != mount.source or not os.path.exists(mount.source):
                problem = f"{mount.source}, which box {box.name!r} mounts, is gone or has become a symlink."
                raise DeskboxError("mount_replaced", f"{problem} Put it back.")
        roles, image_config = listeners.roles(box.network), ImageConfig.parse(config)
        kit = await self._kits.volume()
        if writes_to_host := any(not mount.read_only for mount in box.mounts):
            await self._require_seccomp()
        seccomp = await self._kits.seccomp_option(kit, forbid_set_id=writes_to_host, shares_kernel=self._shares_kernel)
        options = {"SecurityOpt": ["no-new-privileges", seccomp], "Runtime": self.settings.oci_runtime or ""}
        body = plan.container(
            box, config, planned, self._installation, self._kits.mount(kit), options, is_podman=self._engine.is_podman
        )
        await self._volumes.prepare(box)
        state = await self._containers.ensure(box, body, config)
        await self._containers.require_shared_mounts(box, planned)
        run = run_record(box, image_config, roles, listeners.proxy_env(box.network, self._proxies))
        run["folders"] = mount_protection.folder_identities(box.mounts)
        run["layout"] = mount_protection.layout(box.mounts)
        changes = {"has_container": True, "is_copied": False, "has_volumes_inline": True}
        state = state.write(box.folder, image_config=config, run={}, **changes)
        instance = DockerInstance(self._engine, box, run, self.settings, self._covers)
        try:
            await self._engine.call("POST", f"/containers/{container_name(box.id)}/start")
            await self._volumes.mark_in_use(box)
            if not self._shares_kernel:
                await self._files.require_visible(box, await self._engine.container(container_name(box.id)))
            if by_helper and not await self._covers.add(box, folders):
                raise _NotCoveredError
            if roles and not await self._redirect(box):
                instance.env = run["env"] = {**instance.env, **listeners.PROXY_ENV}
            state.write(box.folder, run=run)
        except BaseException:
            with contextlib.suppress(DeskboxError):
                await instance.kill()
                if state.layers:  # a new box is deleted instead
                    await self.save(box)
            raise
        return self._adopt(instance)

    async def save(self, box: BoxConfig) -> None:
        try:
            await self._files.save(box)
        finally:
            await self._save_volumes(box)

    async def find(self, box: BoxConfig) -> Instance | None:
        container = await self._engine.container(container_name(box.id))
        run = BoxState.read(box.folder).run
        # One that was caught in mid-start is ended by its next start, or by its deletion.
        if not (is_running(container) and run):
            return None
        is_paused = container["State"]["Paused"]
        return self._adopt(DockerInstance(self._engine, box, run, self.settings, self._covers, is_paused))

    async def set_network(self, box: BoxConfig, instance: Instance) -> None:
        assert isinstance(instance, DockerInstance)
        await instance.set_network(box, self._egress)
        if not instance.relayed_roles and (roles := listeners.roles(box.network)):  # it started with no network
            env = listeners.proxy_env(box.network, self._proxies) if await self._redirect(box) else listeners.PROXY_ENV
            state = BoxState.read(box.folder)
            state.write(box.folder, run={**state.run, "roles": roles, "late_env": env})
            instance.relayed_roles, instance.late_env = roles, env
            instance.relay_traffic(self._egress)

    async def remove(self, box: BoxConfig) -> None:
        try:
            await self._save_volumes(box)
        except DeskboxError as error:  # deleting is how a full disk is freed
            log.warning("The volumes of box %r are only in Docker for now. %s", box.name, error)
        await self._containers.remove(box.id)
        await self.remove_folder(box.folder / PROJECTS_FOLDER)
        shutil.rmtree(box.folder, ignore_errors=True)

    async def remove_folder(self, folder: Path) -> None:
        def run(*argv: str) -> bool:
            return subprocess.run([*argv, folder], capture_output=True, check=False).returncode == 0

        if await asyncio.to_thread(run, "/bin/rm", "-rf"):  # unlike shutil, it goes to any depth
            return
        await self.reclaim(folder.parent, [folder.name])
        await asyncio.to_thread(run, "/bin/chmod", "-R", "u+rwX")
        if not await asyncio.to_thread(run, "/bin/rm", "-rf"):
            log.warning("Cannot delete %s. Delete it as root.", folder)

    async def reclaim(self, folder: Path, names: Collection[str]) -> None:
        if failure := await self._kits.reclaim(str(folder), names):
            log.warning("Cannot take over what a box's other users made in %s: %s", folder, failure)

    async def remove_volume(self, name: str) -> None:
        await self._volumes.remove(name)

    async def sweep(self, box_ids: Collection[str]) -> None:
        filters = json.dumps({"label": [f"{HOME_LABEL}={self._installation.label}"]})
        for container in await self._engine.call("GET", "/containers/json", all=True, filters=filters):
            name, box_id = container["Names"][0].lstrip("/"), container["Labels"].get(BOX_LABEL, "")
            # The name is checked too, as a user's own container gets our labels from an image that we made.
            if self._kits.is_stale_helper(name):
                await self._engine.call_or_none("DELETE", f"/containers/{name}", force=True, v=True)
            elif name != container_name(box_id) or box_id in box_ids:
                continue
            elif (Home(self.settings.home).boxes / box_id).exists():
                log.info("Removing the container %s, which belongs to no box.", name)
                await self._containers.remove(box_id)
            else:  # as when this home is from a backup that is older than the box
                log.warning("The container %s has the files of an unknown box. Delete it if unneeded.", name)
        await self._containers.sweep(box_ids)
        await self._files.sweep()
        await self.images.collect_garbage()
        for name in await self._volumes.uncopied():
            self._tasks.spawn(self._volumes.save(name))
        self._tasks.spawn(self.snapshots.copy_old_snapshots())

    async def disk_usage(self, box: BoxConfig) -> int:
        return await self._files.disk_usage(box)

    async def _save_volumes(self, box: BoxConfig) -> None:
        for volume in box.volumes:
            await self._volumes.save(volume.name)

    def _adopt(self, instance: DockerInstance) -> DockerInstance:
        self._instances.add(instance)
        instance.relay_traffic(self._egress)
        return instance

    async def _require_seccomp(self) -> None:
        self._has_seccomp = self._has_seccomp or await self._kits.applies_seccomp()
        if not self._has_seccomp:
            problem = "The OCI runtime applies no seccomp profile, so a box could leave setuid files in a mount."
            advice = "Give runsc --oci-seccomp, set Kata's disable_guest_seccomp to false, or mount read-only."
            raise DeskboxError("unsupported", f"{problem} {advice}")

    async def _redirect(self, box: BoxConfig) -> bool:
        oci_runtime = self._oci_runtime(self._info)
        failure = await self._kits.redirect(container_name(box.id)) if self._shares_kernel else oci_runtime
        if failure and not self._has_warned:
            self._has_warned = True
            message = "A box's traffic cannot be redirected (%s), so only programs that honour HTTP_PROXY get out."
            log.warning(message, failure)
        return not failure

    def _oci_runtime(self, info: dict[str, Any]) -> str:
        return self.settings.oci_runtime or str(info["DefaultRuntime"])

    async def _checked_info(self, engine: Engine) -> dict[str, Any]:
        info: dict[str, Any] = await engine.call("GET", "/info")
        if info["OSType"] != "linux":
            raise DeskboxError("runtime_unavailable", "Docker runs Windows containers. Switch it to Linux containers.")
        if not any("seccomp" in option for option in info.get("SecurityOptions") or ()):
            raise DeskboxError("runtime_unavailable", "This engine has no seccomp, which boxes need. Use another.")
        if self.settings.oci_runtime and self.settings.oci_runtime not in info["Runtimes"]:
            message = f"Docker has no OCI runtime {self.settings.oci_runtime!r}. Set DESKBOX_OCI_RUNTIME to one of: "
            raise DeskboxError("invalid_settings", f"{message}{', '.join(sorted(info['Runtimes']))}.")
        return info
