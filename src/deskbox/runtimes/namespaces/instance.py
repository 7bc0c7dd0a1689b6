"""A running box of the namespaces runtime. Its recorded process is bubblewrap, whose one child is the guest."""

import asyncio
import contextlib
import os
import shutil
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...base.errors import DeskboxError
from .. import mount_protection
from ..interface import Usage
from ..local import INSTANCE_FILE, LocalInstance
from . import prerequisites
from .cgroups import Cgroup
from .disks import DISK_FILE
from .host_image import dpkg
from .launcher.jobs import STAGE

_KILL_ATTEMPTS = 20
_MACHINE_CHANGED = (
    "The machine's packages have changed since this box started, and it may see a mix of old and new programs. "
    "Stop and start the box to bring it up to date. It keeps its files."
)
_FOREIGN_MOUNTS = (
    "The mounted folders belong to another of this box's users. Without a root server, that is settled when a box or "
    "its ancestor first starts. Create a new box with both the user and the mount."
)


class NamespacesInstance(LocalInstance):
    def __init__(self, folder: Path, record: dict[str, Any], on_gone: Callable[["NamespacesInstance"], None]) -> None:
        super().__init__(folder, record)
        self.record = record
        self.late_env = record.get("late_env", {})
        self.read_only_git = record.get("read_only_git", False)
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

    def _kill_guest(self) -> None:
        try:
            children = map(int, Path(f"/proc/{self.tree.pid}/task/{self.tree.pid}/children").read_text().split())
        except FileNotFoundError:  # a kernel built without that file
            children = (process.pid for process in self.tree.descendants()[:1])  # type: ignore[assignment]
        for pid in children:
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

    def replaced_folder(self) -> str | None:
        return mount_protection.first_replaced(self.record["folders"])

    def notices(self) -> list[str]:
        is_behind = self.record.get("machine_stamp") and self.record["machine_stamp"] != dpkg.machine_stamp()
        due = {_MACHINE_CHANGED: is_behind, _FOREIGN_MOUNTS: not self.record.get("owns_mounts", True)}
        return [notice for notice, applies in due.items() if applies]

    def explain_failure(self) -> str:
        if line := self.last_log_line():
            return prerequisites.explain(line)
        return "Its guest was killed as it started. If the box has a memory or process limit, raise it."
