"""The processes that work for one box from outside it, held to the box's limits.

They run in the box's cgroup, but in none of its namespaces, so the box can neither see nor signal them. Where there is
no such cgroup, the server measures them, and allows them as much memory and CPU time again as the box itself.
"""

import asyncio
import contextlib
import logging
import subprocess
import threading
import time
import weakref

import psutil

from ..base.cpu_budget import CpuBudget
from ..base.home import Home
from ..base.workers import Command, RpcClient
from ..runtimes import Instance
from .box import Box

# A smaller box has no room for a worker beside its own programs, so its workers are measured instead.
_MIN_MEMORY_MB = 64
_MEASURE_INTERVAL = 1
# It joins before it runs, as memory stays charged where it was first used. Out of memory, the kernel then kills the
# box's commands (1000) before a worker, and a worker before the guest (0).
_JOIN = """
echo 500 > /proc/self/oom_score_adj
until [ "$1" = -- ]; do echo 0 > "$1" || exit; shift; done
shift; exec "$@"
"""

log = logging.getLogger("deskbox")


class BoxWorkers:
    def __init__(self, box: Box, instance: Instance) -> None:
        limits = box.defaults.effective_limits(box.record)
        self.memory_mb = int(limits.get("memory_mb", 0))
        """The box's memory limit, or 0."""
        self._box = box
        self._cgroups = () if 0 < self.memory_mb < _MIN_MEMORY_MB else instance.worker_cgroups
        self._cpu = CpuBudget(limits.get("cpus", 0))
        self._measured: dict[subprocess.Popen[bytes], _Meter] = {}
        self._watcher: asyncio.Task[None] | None = None
        self._resting_until = 0.0

    @classmethod
    def of(cls, box: Box, instance: Instance) -> "BoxWorkers":
        return _OF_INSTANCE.get(instance) or _OF_INSTANCE.setdefault(instance, cls(box, instance))

    async def start(self, rpc: RpcClient, command: Command, *, has_children: bool = False) -> subprocess.Popen[bytes]:
        """Starts a worker, which the caller must `stop`."""
        if self._cgroups:
            command = Command(["/bin/sh", "-c", _JOIN, "sh", *self._cgroups, "--", *command.argv], command.env)
        process = await rpc.start(command, Home(self._box.settings.home).logs / "workers.log")
        if not self._cgroups and (self.memory_mb or self._cpu.cpus):
            self._measured[process] = _Meter(process.pid, has_children)
            if self._watcher is None or self._watcher.done():
                self._watcher = self._box.tasks.spawn(self._watch(), is_long=True)
        return process

    def stop(self, process: subprocess.Popen[bytes]) -> None:
        if meter := self._measured.pop(process, None):
            self._charge(meter)
        process.kill()
        # Not waited for: in a cgroup that has used up its CPU time, even dying has to wait.
        threading.Thread(target=process.wait, daemon=True).start()

    async def turn(self) -> None:
        """Waits until the workers may use the CPU again. Call it before giving one more to do."""
        if (rest := self._resting_until - time.monotonic()) > 0:
            await asyncio.sleep(rest)

    def _charge(self, meter: "_Meter") -> None:
        self._resting_until = time.monotonic() + self._cpu.charge(meter.measure())

    async def _watch(self) -> None:
        while self._measured:
            for meter in self._measured.values():
                self._charge(meter)
            sizes = {process: meter.memory_bytes for process, meter in self._measured.items()}
            if self.memory_mb and sum(sizes.values()) > max(self.memory_mb, _MIN_MEMORY_MB) << 20:
                log.warning("The workers of box %r are over its memory limit; ending the largest.", self._box.name)
                max(sizes, key=sizes.__getitem__).kill()
            await asyncio.sleep(_MEASURE_INTERVAL)


class _Meter:
    def __init__(self, pid: int, has_children: bool) -> None:
        self.memory_bytes = 0
        self._pid, self._has_children = pid, has_children
        self._cpu_seconds = 0.0

    def measure(self) -> float:
        """Updates `memory_bytes`, and returns the CPU seconds that were used since the last call."""
        before = self._cpu_seconds
        with contextlib.suppress(psutil.Error):
            worker = psutil.Process(self._pid)
            tree = [worker, *(worker.children(recursive=True) if self._has_children else ())]
            # Less the pages of programs and libraries, which Linux tells apart, and which all workers share.
            usages = [process.memory_info() for process in tree]
            self.memory_bytes = sum(usage.rss - getattr(usage, "shared", 0) for usage in usages)
            self._cpu_seconds = max(before, sum(sum(process.cpu_times()[:2]) for process in tree))
        return self._cpu_seconds - before


_OF_INSTANCE: weakref.WeakKeyDictionary[Instance, BoxWorkers] = weakref.WeakKeyDictionary()
