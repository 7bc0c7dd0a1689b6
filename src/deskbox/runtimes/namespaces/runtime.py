"""The `namespaces` runtime: each box is a bubblewrap sandbox on an overlay, in a network and cgroup of its own."""

import asyncio
import contextlib
import dataclasses
import logging
import os
import shutil
import sys
import urllib.request
from pathlib import Path
from typing import Any

from ...errors import DeskboxError
from ...home import Home, listen_at
from ..interface import BoxConfig, Capabilities, Finding, Instance, Runtime
from ..local import GUEST_LOG, GUEST_SOCKET, ProcessTree, read_instance
from . import disks, kit, mounts, nameless, prerequisites, repositories, seccomp, shelf
from .cgroups import Cgroup, Hierarchy, can_delegate, delegating_command
from .host_image import HostImage
from .ids import recorded_ids
from .instance import NamespacesInstance
from .launch import Launcher, LaunchError
from .launcher.jobs import STAGE
from .networking import PROXY_ENV, Networking

# Enough to be root over the box's own files and processes, and nothing that reaches further into the kernel.
_CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID", "SETPCAP", "SYS_CHROOT")
_SANDBOX = (
    *("--as-pid-1", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup", "--cap-drop", "ALL"),
    *(word for name in _CAPABILITIES for word in ("--cap-add", f"CAP_{name}")),
    *("--bind", STAGE, "/", "--proc", "/proc", "--dev", "/dev", "--bind", f"{STAGE}/dev/shm", "/dev/shm"),
    *("--remount-ro", "/dev", "--remount-ro", "/sys", "--chdir", "/"),
)

log = logging.getLogger("deskbox")


class NamespacesRuntime(Runtime):
    def diagnose(self) -> list[Finding]:
        return [*prerequisites.essentials(), *prerequisites.others()]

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
        self._ids = recorded_ids(self._home)
        if self._ids.single_user:
            log.warning("Boxes have one user, root, as you have no subordinate ids. `deskbox doctor` has the fix.")
        self._bubblewrap = shutil.which("bwrap")
        self._launcher = Launcher(self._home, self._ids)
        self._launcher.start()
        self._noted: set[str] = set()
        try:
            await asyncio.to_thread(self._stock_shelves)
        except BaseException:
            self._launcher.close()
            raise
        proxies = urllib.request.getproxies_environment() if self.settings.carry_over else {}
        self._networking = Networking(self._home, self._launcher, proxies, self._image.mirrors)
        self.capabilities = Capabilities(
            isolated=True,
            networks=frozenset({"public", "none"}),
            limits=self._cgroups.limits | {"processes", "disk_mb"},
            pause=True,
            no_limits_because=f"the server has no cgroup of its own. {prerequisites.CGROUP_FIX}",
        )

    def _stock_shelves(self) -> None:
        kits, images = self._home.path / "kits", self._home.path / "host-images"
        self._kit, self._guest_command = kit.ensure(kits), kit.command()
        self._image = HostImage.ensure(images, self.settings, self._ids)
        in_use = {str(self._kit), str(self._image.folder)}
        for record in filter(None, map(read_instance, self._home.boxes.iterdir())):
            in_use.update(record.get("uses", ()) if ProcessTree.recorded(record).alive else ())
        shelf.prune(kits, in_use)
        shelf.prune(images, in_use)

    async def close(self) -> None:
        await self._networking.close()
        self._launcher.close()

    async def start(self, box: BoxConfig) -> Instance:
        if box.image not in (None, "host"):
            message = f"There is no image {box.image!r}: boxes run this machine's own programs. Leave out `image`."
            raise DeskboxError("unsupported", message)
        cgroup = self._cgroups.group(box.id)
        try:
            cgroup.create({name: value for name, value in box.limits.items() if name in self._cgroups.limits})
            answer, listeners = await self._launch(box, cgroup)
        except BaseException as error:
            await cgroup.remove()
            if isinstance(error, OSError | LaunchError):
                raise DeskboxError("runtime_unavailable", prerequisites.explain(str(error))) from error
            raise
        for note in set(answer["notes"]) - self._noted:
            self._noted.add(note)
            log.warning(note)
        instance = NamespacesInstance(box.folder, answer["record"], self._networking.forget)
        try:
            await self._networking.attach(box, instance, listeners)
        except BaseException:
            await instance.kill()
            raise
        return instance

    async def _launch(self, box: BoxConfig, cgroup: Cgroup) -> tuple[dict[str, Any], list[int]]:
        request = await asyncio.to_thread(self._prepare, box, cgroup)
        with listen_at(box.folder / GUEST_SOCKET) as listener, (box.folder / GUEST_LOG).open("wb") as guest_log:
            return await self._launcher.ask_as_root("start", request, [listener.fileno(), guest_log.fileno()])

    def _prepare(self, box: BoxConfig, cgroup: Cgroup) -> dict[str, Any]:
        disk = disks.prepare(box) if self._ids.privileged else None
        (box.folder / "layer").mkdir(exist_ok=True)
        hostname = box.name.replace("_", "-")
        self._write_identity(box.folder / "identity", hostname)
        enforced = {name: "soft" if name == "disk_mb" and not disk else "hard" for name in box.limits}
        git_controls = {} if self.settings.writable_git else repositories.to_freeze(box)
        record = {
            "workspace": box.workspace or "/workspace",
            "env": self._image.env | self._networking.env(box),
            "scratch": "/",
            "enforced": enforced,
            "roles": self._networking.roles(box),
            "cgroup": dataclasses.asdict(cgroup),
            "folders": {mount.source: found for mount in box.mounts if (found := mounts.identity_of(mount.source))},
            "read_only_git": any(git_controls.values()),
            "uses": [str(self._kit), str(self._image.folder)],
        }
        return {
            "record": record,
            "folder": str(box.folder),
            "layer": str(box.folder / "layer"),
            "disk": disk and str(disk),
            "mounts": mounts.plan(box, self.settings, self._image, self._kit, cgroup.views, git_controls),
            "cgroups": cgroup.entrances,
            "process_limit": None if "processes" in self._cgroups.limits else box.limits.get("processes"),
            "seccomp": seccomp.program(forbid_set_id=any(not mount.read_only for mount in box.mounts)).hex(),
            "bubblewrap": self._bubblewrap,
            "arguments": [*_SANDBOX, "--hostname", hostname, *self._guest_command],
            "guest_env": kit.ENV,
            "proxy_env": PROXY_ENV,
        }

    def _write_identity(self, folder: Path, hostname: str) -> None:
        etc = folder / "etc"
        etc.mkdir(parents=True, exist_ok=True)
        (etc / "hostname").write_text(f"{hostname}\n")
        (etc / "hosts").write_text(f"127.0.0.1 localhost\n::1 localhost\n127.0.1.1 {hostname}\n")
        for path, mode in ((etc, 0o755), (etc / "hostname", 0o644), (etc / "hosts", 0o644)):
            path.chmod(mode)
            os.chown(path, *self._ids.root)

    async def find(self, box: BoxConfig) -> Instance | None:
        record = read_instance(box.folder)
        if record is None:
            await self._cgroups.group(box.id).remove()
            return None
        instance = NamespacesInstance(box.folder, record, self._networking.forget)
        if instance.tree.alive:
            with contextlib.suppress(LaunchError, ProcessLookupError):
                await self._networking.reattach(box, instance)
                return instance
        await instance.kill()
        return None

    async def remove(self, box: BoxConfig) -> None:
        done = await self._run("rm", "-rf", "--", str(box.folder))
        if done["status"]:
            raise DeskboxError("runtime_unavailable", f"Cannot delete the box's files: {done['stderr']}")

    async def disk_usage(self, box: BoxConfig) -> int:
        done = await self._run("du", "-skx", "--", str(box.folder))
        usage = int((done["stdout"].split() or ["0"])[0]) * 1024
        record = read_instance(box.folder)
        if record and not (box.folder / disks.DISK_FILE).exists():  # a disk's size has them already
            tree = ProcessTree.recorded(record)
            usage += await asyncio.to_thread(lambda: nameless.held_by(process.pid for process in tree.descendants()))
        return usage

    async def _run(self, *argv: str) -> dict[str, Any]:
        try:
            return (await self._launcher.ask_as_root("run", {"argv": argv}))[0]
        except LaunchError as error:
            raise DeskboxError("runtime_unavailable", prerequisites.explain(str(error))) from error
