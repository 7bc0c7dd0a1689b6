"""What a box finds in /proc and /sys in place of the machine's CPUs, memory and boot id."""

import collections
import functools
import os
import re
import uuid
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from ....guest.shared.locations import CPU_FOLDER, LIVE_PROC_FILES, MEMINFO, PROC_STAT
from ..cgroups import Cgroup
from ..host_image.image import read_only_bind
from ..launcher.jobs import STAGE
from ..mounts import Step

_MACHINES_CPUS = ".machine"
# Where the files that cover /proc's are kept. bubblewrap mounts the real one on top, which hides the folder.
_COVERS = "/proc"
_CONTROLLERS_FOR_JAVA = ("cpuset", "cpu", "cpuacct", "memory")


class View(NamedTuple):
    mounts: list[Step]
    """Steps of the mount plan, which follow the one that makes /sys."""
    arguments: list[str]
    """bubblewrap's options, which follow the one that mounts /proc."""
    inherited: dict[str, object]
    """The arguments of the launcher's `machine.enter`."""


def plan(cgroup: Cgroup, cpus: list[int] | None, memory_mb: float | None) -> View:
    covers = {"/proc/sys/kernel/random/boot_id": f"{uuid.uuid4()}\n"}
    if memory_mb:
        covers[MEMINFO] = meminfo(_machines("/proc/meminfo"), int(memory_mb) << 10)
    if cpus:
        covers |= {"/proc/cpuinfo": cpuinfo(_machines("/proc/cpuinfo"), cpus), PROC_STAT: "\n"}
    if cgroup.version == 2 and cgroup.folders and (table := completed_controllers(_machines("/proc/cgroups"))):
        covers["/proc/cgroups"] = table
    mounts = [
        _tmpfs(_COVERS, files={os.path.basename(path): text for path, text in covers.items()}),
        *(_cpu_folder(cpus) if cpus else [read_only_bind(CPU_FOLDER, CPU_FOLDER)]),
        *(read_only_bind(source, target) for target, source in cgroup.views.items()),
    ]
    arguments = ["--remount-ro", CPU_FOLDER] if cpus else []
    for path in covers:
        arguments += [
            "--bind" if path in LIVE_PROC_FILES else "--ro-bind",
            f"{STAGE}{_COVERS}/{os.path.basename(path)}",
            path,
        ]
    return View(mounts, arguments, {"cpus": cpus, "memory_mb": int(memory_mb or 0)})


@functools.cache
def _machines(path: str) -> str:
    """Reads a file of the machine's once, for the parts that do not change. A large machine's cpuinfo is slow."""
    try:
        return Path(path).read_text()
    except FileNotFoundError:
        return ""


def meminfo(machines: str, limit_kb: int) -> str:
    """Returns the lines of /proc/meminfo that never change. The guest adds the others."""
    fixed = {name: int(size) for name, size in re.findall(r"^(MemTotal|Hugepagesize): *(\d+)", machines, re.MULTILINE)}
    fixed["MemTotal"] = min(fixed["MemTotal"], limit_kb)
    return "".join(f"{name}: {size} kB\n" for name, size in fixed.items())


def cpuinfo(machines: str, cpus: Collection[int]) -> str:
    """Leaves the other CPUs out of /proc/cpuinfo. The box's keep their numbers, which the kernel's calls use too."""

    def field(block: str, name: str) -> int | None:
        found = re.search(rf"^{name}\s*: (\d+)$", block, re.MULTILINE)
        return int(found[1]) if found else None

    blocks = [block for block in machines.strip().split("\n\n") if field(block, "processor") in (None, *cpus)]
    in_socket = collections.Counter(field(block, "physical id") for block in blocks)
    counts = re.compile(r"^((?:siblings|cpu cores)\s*: )\d+$", re.MULTILINE)
    return "".join(counts.sub(rf"\g<1>{in_socket[field(block, 'physical id')]}", block) + "\n\n" for block in blocks)


def completed_controllers(machines: str) -> str | None:
    """Returns /proc/cgroups with the rows that it lacks, or None if it lacks none.

    Since Linux 6.12 it may leave out controllers that only v2 has, and Java before 25 then ignores every limit.
    """
    listed = {line.split()[0] for line in machines.splitlines()}
    rows = "".join(f"{name}\t0\t1\t1\n" for name in _CONTROLLERS_FOR_JAVA if name not in listed)
    return (machines or "#subsys_name\thierarchy\tnum_cgroups\tenabled\n") + rows if rows else None


def cpu_list(cpus: Iterable[int]) -> str:
    """Writes ascending CPU numbers as the kernel does, such as 0-3,8."""
    ranges: list[list[int]] = []
    for cpu in cpus:
        if ranges and ranges[-1][-1] == cpu - 1:
            ranges[-1][1:] = [cpu]
        else:
            ranges.append([cpu])
    return ",".join("-".join(map(str, ends)) for ends in ranges)


def _cpu_folder(cpus: list[int]) -> list[Step]:
    """Shows a machine from which the other CPUs were unplugged.

    They stay possible, and keep empty folders, as programs size by those the arrays that they index by CPU number.
    """
    files = {name: _machines(f"{CPU_FOLDER}/{name}") for name in ("possible", "kernel_max")}
    files |= dict.fromkeys(("online", "present"), f"{cpu_list(cpus)}\n")
    folders = [path.name for path in Path(CPU_FOLDER).glob("cpu[0-9]*")]
    kept = ["vulnerabilities", *(f"cpu{cpu}/{name}" for cpu in cpus for name in os.listdir(f"{CPU_FOLDER}/cpu{cpu}"))]
    symlinks = [(name, f"{CPU_FOLDER}/{_MACHINES_CPUS}/{name}") for name in kept]
    return [
        _tmpfs(CPU_FOLDER, files=files, folders=folders, symlinks=symlinks),
        read_only_bind(CPU_FOLDER, f"{CPU_FOLDER}/{_MACHINES_CPUS}"),
    ]


def _tmpfs(target: str, **contents: object) -> Step:
    """It has no size, so that `df` leaves it out. What a box writes there counts against its memory."""
    return {"kind": "tmpfs", "target": target, "options": "size=0,mode=755", **contents}
