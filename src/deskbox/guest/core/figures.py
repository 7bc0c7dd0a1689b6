"""The text of /proc/meminfo and /proc/stat, from the counters of the box's cgroup, v1 or v2."""

from __future__ import annotations

import os
import time

from ..shared.locations import CGROUP, MEMINFO
from .paths import read_small

_TICKS_PER_SECOND = 100
# Each line of /proc/meminfo, and the counters that add up to it. Of two names for one thing, a kernel has one.
_MEMORY_LINES = {
    "MemTotal": "limit",
    "MemFree": "free",
    "MemAvailable": "free active_file inactive_file slab_reclaimable",
    "Buffers": "",
    "Cached": "file cache",
    "SwapCached": "",
    "Active": "active_anon active_file",
    "Inactive": "inactive_anon inactive_file",
    "Active(anon)": "active_anon",
    "Inactive(anon)": "inactive_anon",
    "Active(file)": "active_file",
    "Inactive(file)": "inactive_file",
    "Unevictable": "unevictable",
    "Mlocked": "",
    "SwapTotal": "",
    "SwapFree": "",
    "Dirty": "file_dirty dirty",
    "Writeback": "file_writeback writeback",
    "AnonPages": "anon rss",
    "Mapped": "file_mapped mapped_file",
    "Shmem": "shmem",
    "KReclaimable": "slab_reclaimable",
    "Slab": "slab_reclaimable slab_unreclaimable",
    "SReclaimable": "slab_reclaimable",
    "SUnreclaim": "slab_unreclaimable",
    "KernelStack": "kernel_stack",
    "PageTables": "pagetables",
    "CommitLimit": "limit",
    "Committed_AS": "anon rss shmem",
    "AnonHugePages": "anon_thp rss_huge",
}
_NO_HUGE_PAGES = "".join(f"HugePages_{name + ':':<6}{0:>8}\n" for name in ("Total", "Free", "Rsvd", "Surp"))
# Worked out once, as a process that seems to have another start time is taken for another process.
_BOOT_TIME = int(time.time() - time.clock_gettime(time.CLOCK_BOOTTIME))

_idle_ticks = 0


def render(path: str, fixed: str) -> str:
    """`fixed` is what the runtime put in the file."""
    return _meminfo(fixed) if path == MEMINFO else _stat()


def _meminfo(fixed: str) -> str:
    if usage := read_small(f"{CGROUP}/memory.current"):
        return meminfo(fixed, int(usage), _counters("memory.stat"))
    # v1 does not say which of the kernel's memory can be reclaimed. Most of it caches names and inodes.
    kernel = {"slab_reclaimable": _number("memory/memory.kmem.usage_in_bytes")}
    return meminfo(fixed, _number("memory/memory.usage_in_bytes"), _counters("memory/memory.stat") | kernel)


def meminfo(fixed: str, usage: int, counters: dict[str, int]) -> str:
    given = {name.rstrip(":"): int(size) for name, size, _ in map(str.split, fixed.splitlines())}
    limit = given["MemTotal"] << 10
    counters = counters | {"limit": limit, "free": max(0, limit - usage)}
    sizes = {
        line: min(limit, sum(counters.get(name, 0) for name in names.split())) >> 10
        for line, names in _MEMORY_LINES.items()
    }
    return "".join(f"{line + ':':<15} {size:>8} kB\n" for line, size in (sizes | given).items()) + _NO_HUGE_PAGES


def _stat() -> str:
    """A cgroup does not say which CPU did its work, so each is shown with an equal part."""
    global _idle_ticks
    cpus = sorted(os.sched_getaffinity(0))
    v1, v2 = _counters("cpuacct/cpuacct.stat"), _counters("cpu.stat")
    user, system = (
        v1.get(kind, 0) + v2.get(f"{kind}_usec", 0) * _TICKS_PER_SECOND // 10**6 for kind in ("user", "system")
    )
    uptime = time.clock_gettime(time.CLOCK_BOOTTIME)
    # The counters lag behind the clock, and readers rely on figures that never fall.
    _idle_ticks = max(_idle_ticks, int(uptime * _TICKS_PER_SECOND) * len(cpus) - user - system)

    def times(name: str, parts: int) -> str:
        return f"{name} {user // parts} 0 {system // parts} {_idle_ticks // parts} 0 0 0 0 0 0\n"

    last_pid = read_small("/proc/loadavg").decode().rpartition(" ")[2].strip() or 0
    return (
        times("cpu ", 1)
        + "".join(times(f"cpu{cpu}", len(cpus)) for cpu in cpus)
        + f"intr 0\nctxt 0\nbtime {_BOOT_TIME}\nprocesses {last_pid}\n"
        + f"procs_running 1\nprocs_blocked 0\nsoftirq{' 0' * 11}\n"
    )


def _counters(file: str) -> dict[str, int]:
    """Reads a table of names and numbers. On v1, the rows named total_ include the groups below, and come last."""
    rows = map(str.split, read_small(f"{CGROUP}/{file}").decode().splitlines())
    return {row[0].removeprefix("total_"): int(row[1]) for row in rows if len(row) == 2}


def _number(file: str) -> int:
    return int(read_small(f"{CGROUP}/{file}") or 0)
