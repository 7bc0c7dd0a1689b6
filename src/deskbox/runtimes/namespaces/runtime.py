"""The `namespaces` runtime: each box is a bubblewrap sandbox on an overlay, in a network and cgroup of its own."""

import asyncio
import contextlib
import dataclasses
import errno
import logging
import os
import shutil
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ...base.errors import DeskboxError
from ...base.home import Home, listen_at
from ...base.state_file import disk_errors
from ...egress import listeners
from ...images.names import HOST_IMAGE
from .. import build_cache, kit, mount_protection
from ..box_config import PROJECTS_FOLDER, BoxConfig, Mount
from ..interface import Capabilities, Finding, Instance, OldReview, Runtime
from ..local import GUEST_LOG, GUEST_SOCKET, ProcessTree, builds_in_use, read_instance
from . import containers, disks, layer_store, mounts, prerequisites, sandbox, seccomp
from .box_trees import LAYERS_FILE, BoxFiles, BoxTrees
from .cgroups import Cgroup, Hierarchy, can_delegate, delegating_command
from .host_image.store import HostImages
from .ids import recorded_ids
from .image_store import ImageStore
from .instance import NamespacesInstance
from .launcher.jobs import JobResult
from .launcher_client import Launcher, LaunchError
from .layer_store import LayerStore
from .machine import identity, view
from .machine.cpus import CpuPlacement
from .networking import Networking
from .old_reviews import OldReviews
from .owners import NO_SWAP
from .snapshot_store import SnapshotStore

log = logging.getLogger("deskbox")


class NamespacesRuntime(Runtime):
    images: ImageStore

    def diagnose(self) -> list[Finding]:
        return [*prerequisites.essentials(), *prerequisites.others(), *layer_store.diagnose(self.settings.home)]

    def wrapper(self) -> list[str]:
        if sys.platform != "linux" or "memory_mb" in Hierarchy.inspect().limits or not can_delegate():
            return []
        return delegating_command()

    async def open(self) -> None:
        for finding in prerequisites.essentials():
            if finding.status == "failed":
                raise DeskboxError("runtime_unavailable", f"Boxes cannot run here: {finding.detail}. {finding.fix}")
        self._home = Home(self.settings.home)
        self._cgroups = Hierarchy.claim()
        self._cpus = CpuPlacement(self._home.boxes)
        self._ids = recorded_ids(self._home)
        if self._ids.single_user:
            log.warning("Boxes have one user, root, as you have no subordinate ids. %s", prerequisites.USERS_FIX)
        self._bubblewrap = shutil.which("bwrap")
        self._launcher = Launcher(self._home, self._ids)
        self._launcher.start()
        self._logged_warnings: set[str] = set()
        try:
            await asyncio.to_thread(self._build_kit)
            await sandbox.probe(self._launcher, self._bubblewrap, self._kit, self._home.run / "probe")
            host_images = self._host_images = HostImages(self._home, self.settings, self._ids, self._launcher)
            await host_images.open()
            self.images = ImageStore(self._home.path / "images", self._launcher, host_images)
            await self.images.clear_staging()
            folder = self._home.path / "snapshots"
            self._layer_store = LayerStore(folder, self._launcher)
            self._trees = BoxTrees(self._launcher, self._layer_store, self.images, host_images, self._ids)
            self._old_reviews = OldReviews(self._trees, self._layer_store)
            self.snapshots = SnapshotStore(folder, self._home.boxes, self._layer_store, self._trees, self.images)
        except BaseException:
            self._launcher.close()
            raise
        proxies, mirrors = listeners.host_proxies(self.settings), host_images.carried.preferences.mirrors
        self._networking = Networking(self._home, self._launcher, proxies, mirrors, self.on_attempt)
        self.capabilities = Capabilities(
            isolated=True,
            networks=frozenset({"public", "allowlist", "none"}),
            egress=True,
            limits=self._cgroups.limits | {"processes", "disk_mb"},
            pause=True,
            volumes=True,
            review=True,
            containers=True,
            warm_pool=True,
            missing_limits_reason=f"the server has no cgroup of its own. {prerequisites.CGROUP_FIX}",
        )

    def _build_kit(self) -> None:
        kits, in_use = self._home.path / "kits", builds_in_use(self._home.boxes)
        try:
            self._kit = kit.from_own_interpreter(kits)
        except OSError:  # on a full disk, the new build fits only in the place of the old ones
            with disk_errors():
                build_cache.prune(kits, in_use)
                self._kit = kit.from_own_interpreter(kits)
        build_cache.prune(kits, {*in_use, str(self._kit)})

    async def close(self) -> None:
        await self._networking.close()
        await self._host_images.close()
        self._launcher.close()

    async def start(self, box: BoxConfig) -> Instance:
        await self._trees.finish_rollback(box)
        cgroup = self._cgroups.group(box.id)
        try:
            cgroup.create({name: value for name, value in box.limits.items() if name in self._cgroups.limits})
            response, listener_fds = await self._launch(box, cgroup)
        except BaseException as error:
            await cgroup.remove()
            if os.strerror(errno.ENOSPC) in str(error):
                raise DeskboxError("disk_full", f"There is no room to start box {box.name!r}. Free some.") from error
            if isinstance(error, OSError | LaunchError):
                raise DeskboxError("runtime_unavailable", prerequisites.explain(str(error))) from error
            raise
        for warning in set(response["warnings"]) - self._logged_warnings:
            self._logged_warnings.add(warning)
            log.warning(warning)
        instance = self._instance(box, response["record"])
        try:
            await self._networking.attach(box, instance, listener_fds)
        except BaseException:
            await instance.kill()
            raise
        return instance

    def _instance(self, box: BoxConfig, record: dict[str, Any]) -> NamespacesInstance:
        return NamespacesInstance(box, record, self.settings, self._launcher, self._networking.forget)

    async def _launch(self, box: BoxConfig, cgroup: Cgroup) -> JobResult:
        files, identity_folder = await self._trees.files_of(box), box.folder / "identity"
        is_swapped = files.owner.swap != NO_SWAP  # then the box's root is not this user, who writes those files
        if is_swapped and identity_folder.exists():
            await self._launcher.chown((0, 0), [identity_folder])
        request = await asyncio.to_thread(self._prepare, box, cgroup, files)
        if is_swapped:
            await self._launcher.chown(files.owner.swap, [identity_folder])
        if box.containers:
            containers.allow(request, box, cgroup)
        with listen_at(box.folder / GUEST_SOCKET) as listener, (box.folder / GUEST_LOG).open("wb") as guest_log:
            fds = [listener.fileno(), guest_log.fileno()]
            return await self._host_images.run_job(files.host_image, "start", request, fds)

    def _prepare(self, box: BoxConfig, cgroup: Cgroup, files: BoxFiles) -> dict[str, Any]:
        disk = disks.prepare(box) if self._ids.privileged else None
        (box.folder / "layer").mkdir(exist_ok=True)
        hostname = box.name.replace("_", "-")
        identity.write(box, hostname, self._ids.root)
        cpu_claim = self._cpus.claim(box, cgroup)
        machine = view.plan(cgroup, cpu_claim.cpus if cpu_claim else None, box.limits.get("memory_mb"))
        enforced = {name: "soft" if name == "disk_mb" and not disk else "hard" for name in box.limits}
        folders = mount_protection.protected_mounts(box, self.settings)
        image = self.images.entry(box.image or HOST_IMAGE)
        host_image, layers = files.host_image, files.layers
        writes_to_host = any(mount.writes_through for mount in box.mounts)
        record = {
            "workspace": image.config.workspace(box.workspace),
            "env": (host_image.env if host_image else image.config.variables) | self._networking.env(box),
            "user": image.config.user,
            "scratch": "/",
            "enforced": enforced,
            "roles": self._networking.roles(box),
            "cgroup": dataclasses.asdict(cgroup),
            "cpu_claim": cpu_claim,
            "folders": mount_protection.folder_identities(box.mounts),
            "mounts": {
                "layout": mount_protection.layout(box.mounts),
                "targets": {mount.target: mounts.real_target(mount.target, layers, host_image) for mount in box.mounts},
                "user": files.owner.ids,
                "containers": box.containers,
            },
            "uses": [str(self._kit), *([str(host_image.folder)] if host_image else [])],
            "machine_stamp": host_image and host_image.stamp,
            "owns_mounts": self._ids.privileged or not box.mounts or files.owner.ids == files.owner.swap,
        }
        return {
            "record": record,
            "folder": str(box.folder),
            "layer": str(box.folder / "layer"),
            "disk": disk and str(disk),
            "user": files.owner.ids,
            "swap": files.owner.swap,
            "mounts": mounts.plan(
                box, self.settings, layers, host_image, self._kit, machine.mounts, folders, self._trees.base(box)
            ),
            "cgroups": cgroup.join_files,
            "process_limit": None if "processes" in self._cgroups.limits else box.limits.get("processes"),
            "seccomp": seccomp.program(forbid_set_id=writes_to_host).hex(),
            "set_id": writes_to_host and seccomp.set_id_filter() | {"cgroups": cgroup.worker_join_files},
            "bubblewrap": self._bubblewrap,
            "arguments": sandbox.arguments(hostname, machine.arguments),
            "machine": machine.inherited,
            "proxy_env": listeners.PROXY_ENV,
        }

    async def find(self, box: BoxConfig) -> Instance | None:
        with contextlib.suppress(DeskboxError):  # its next use says why
            await self._trees.finish_rollback(box)
        record = read_instance(box.folder)
        if record is None:
            await self._cgroups.group(box.id).remove()
            return None
        instance = self._instance(box, record)
        if instance.tree.alive:
            with contextlib.suppress(LaunchError, ProcessLookupError):
                await self._networking.reattach(box, instance)
                return instance
        await instance.kill()
        return None

    async def export_old_review(self, box: BoxConfig, mount: Mount) -> OldReview | None:
        return await self._old_reviews.export(box, mount)

    async def drop_old_review(self, box: BoxConfig, mount: Mount) -> None:
        await self._old_reviews.drop(box, mount)

    async def set_network(self, box: BoxConfig, instance: Instance) -> None:
        assert isinstance(instance, NamespacesInstance)
        try:
            await self._networking.reattach(box, instance)
        except LaunchError as error:
            message = f"The setting is saved, but box {box.name!r} has no network ({error}). Stop and start it."
            raise DeskboxError("runtime_unavailable", message) from error

    async def remove(self, box: BoxConfig) -> None:
        for mount in box.mounts:
            with contextlib.suppress(DeskboxError):
                await self._old_reviews.finish_apply(box, mount)
        await self.remove_folder(box.folder)
        self._layer_store.set_references(box.id)
        await self._layer_store.collect_garbage()

    async def sweep(self, box_ids: Collection[str]) -> None:
        """Removes the folders of forks that never got a record. A fork gets its folder just before its record."""
        for state_file in self._home.boxes.glob(f"*/{LAYERS_FILE}"):
            if state_file.parent.name not in box_ids and not (state_file.parent / GUEST_LOG).exists():
                await self.remove(BoxConfig(id=state_file.parent.name, name="", folder=state_file.parent))

    async def remove_folder(self, folder: Path) -> None:
        await self._launcher.run("rm", "-rf", "--", str(folder))

    async def reclaim(self, folder: Path, names: Collection[str]) -> None:
        await self._launcher.run("chown", "-hR", "0:0", "--", *(str(folder / name) for name in names), check=False)

    async def remove_volume(self, name: str) -> None:
        await self.remove_folder(mounts.volume_folder(self.settings, name))

    async def disk_usage(self, box: BoxConfig) -> int:
        projects = f"{box.folder.parent.name}/{box.folder.name}/{PROJECTS_FOLDER}"
        output = await self._launcher.run("du", "-skx", f"--exclude={projects}", "--", str(box.folder), check=False)
        usage = int((output.split() or ["0"])[0]) * 1024
        record = read_instance(box.folder)
        if record and not (box.folder / disks.DISK_FILE).exists():  # a disk's size has them already
            usage += await asyncio.to_thread(disks.unlinked_bytes, ProcessTree.recorded(record))
        return usage
