"""A running box of the namespaces runtime. Its recorded process is bubblewrap, whose one child is the guest."""

import asyncio
import contextlib
import logging
import os
import shutil
import signal
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ...base.errors import DeskboxError
from ...base.settings import Settings
from .. import mount_protection
from ..box_config import BoxConfig, Mount
from ..interface import Usage
from ..local import INSTANCE_FILE, LocalInstance, identity_of
from . import counters, prerequisites
from .cgroups import Cgroup
from .disks import DISK_FILE
from .host_image import dpkg
from .launcher.jobs import STAGE
from .launcher_client import Launcher, LaunchError

_KILL_ATTEMPTS = 20
_MACHINE_CHANGED = (
    "The machine's packages have changed since this box started, and it may see a mix of old and new programs. "
    "Stop and start the box to bring it up to date. It keeps its files."
)
_FOREIGN_MOUNTS = (
    "The mounted folders belong to another of this box's users. Without a root server, that is settled when a box or "
    "its ancestor first starts. Create a new box with both the user and the mount."
)

log = logging.getLogger("deskbox")


class NamespacesInstance(LocalInstance):
    def __init__(
        self,
        box: BoxConfig,
        record: dict[str, Any],
        settings: Settings,
        launcher: Launcher,
        on_gone: Callable[["NamespacesInstance"], None],
    ) -> None:
        super().__init__(box.folder, record)
        self._box, self._settings, self._launcher = box, settings, launcher
        self.record = record
        self.late_env = record.get("late_env", {})
        self._cgroup = Cgroup(**record["cgroup"])
        self.worker_cgroups = self._cgroup.worker_join_files
        self._on_gone = on_gone

    async def kill(self) -> None:
        # The guest goes first: bubblewrap then ends only when every process has, and the layer is free for a new start.
        for _ in range(_KILL_ATTEMPTS):
            if not self.tree.alive:
                break
            self._kill_guest()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.tree.wait(), 0.1)
        await self.tree.wait_after_kill()
        await self._cgroup.remove()
        (self.folder / INSTANCE_FILE).unlink(missing_ok=True)
        self._on_gone(self)

    def _guest_pids(self) -> list[int]:
        try:
            return list(map(int, Path(f"/proc/{self.tree.pid}/task/{self.tree.pid}/children").read_text().split()))
        except FileNotFoundError:  # a kernel built without that file
            return [process.pid for process in self.tree.descendants()[:1]]

    def _kill_guest(self) -> None:
        for pid in self._guest_pids():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self._cgroup.thaw()
        self.tree.send(signal.SIGCONT)

    async def set_paused(self, paused: bool) -> None:
        if not self._cgroup.can_freeze:
            return await super().set_paused(paused)
        try:
            await self._cgroup.freeze(paused)
        except TimeoutError:
            self._cgroup.thaw()
            raise DeskboxError("runtime_unavailable", "A process of the box is stuck on a disk. Try again.") from None

    def begin_pause(self) -> None:
        self._cgroup.request_freeze(True)

    async def usage(self) -> Usage:
        with contextlib.suppress(OSError):
            if usage := self._cgroup.usage():
                return usage
        return await super().usage()

    def unflushed_bytes(self) -> int:
        """A disk image is sparse, and grows only when the kernel writes the box's files out, up to a minute later."""
        if self.enforced.get("disk_mb") == "hard":
            with contextlib.suppress(OSError):  # the box has ended
                used = shutil.disk_usage(f"/proc/{self.tree.pid}/root{STAGE}").used
                return max(0, used - (self.folder / DISK_FILE).stat().st_blocks * 512)
        return 0

    def write_counters(self) -> object:
        return next(map(counters.of_writes, self._guest_pids()), None)

    def cpu_counters(self) -> object:
        return next(map(counters.of_cpu, self._guest_pids()), None)

    def replaced_folder(self) -> str | None:
        return mount_protection.first_replaced(self.record["folders"])

    async def add_covers(self, mounts: Sequence[Mount]) -> bool:
        started, pids = self.record.get("mounts", {}), self._guest_pids()
        arguments = started.get("layout"), self._box, mounts, self._settings
        protected = await asyncio.to_thread(mount_protection.in_running_box, *arguments)
        if protected is None or not (pids and self.tree.alive):
            return False
        folders = [each.described() | {"target": started["targets"][each.mount.target]} for each in protected]
        request = {"pid": pids[0], "identity": identity_of(pids[0]), "user": started["user"]}
        request |= {"folders": [each for each in folders if each["covers"] or each["pinned"]]}
        try:
            await self._launcher.run_job_as_root("add_covers", request | {"containers": started["containers"]})
        except LaunchError as error:
            log.info("Cannot mount covers in the running box %r: %s.", self._box.name, error)
            return False
        return True

    def notices(self) -> list[str]:
        is_behind = self.record.get("machine_stamp") and self.record["machine_stamp"] != dpkg.machine_stamp()
        due = {_MACHINE_CHANGED: is_behind, _FOREIGN_MOUNTS: not self.record.get("owns_mounts", True)}
        return [notice for notice, applies in due.items() if applies]

    def explain_failure(self) -> str:
        if line := self.last_log_line():
            return prerequisites.explain(line)
        return "Its guest was killed as it started. If the box has a memory or process limit, raise it."
