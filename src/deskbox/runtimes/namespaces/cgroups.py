"""Limits, pausing and usage through cgroups, v1 or v2. Groups are only ever made below the server's own."""

import asyncio
import contextlib
import dataclasses
import errno
import os
import shutil
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path

from ...guest.shared.inodes import closing
from ...guest.shared.locations import CGROUP
from ..interface import Usage

CONTROLLER_OF_LIMIT = {"memory_mb": "memory", "cpus": "cpu", "processes": "pids"}
SERVER_LEAF = "deskbox-server"

_V1_CONTROLLERS = ("memory", "cpu", "cpuacct", "cpuset", "pids", "freezer")
# Java ignores every limit unless it finds all four, which is the only reason that a box has a cpuset.
_V1_VIEWS = ("memory", "cpu", "cpuacct", "cpuset")
_WORKERS = "workers"
_CPU_PERIOD_US = 100_000
_SETTLE_TIMEOUT = 10


def own_cgroups() -> dict[str, Path]:
    """Returns this process's cgroup folder for each v1 controller, and for v2 under the empty name."""
    own: dict[str, Path] = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        own |= dict.fromkeys(controllers.split(","), Path(path))
    folders = {}
    for line in Path("/proc/self/mountinfo").read_text().splitlines():
        before, _, after = line.partition(" - ")
        (root, mount_point), (kind, *_, options) = before.split()[3:5], after.split()
        for name in {"cgroup2": [""], "cgroup": options.split(",")}.get(kind, []):
            if name in own and own[name].is_relative_to(root):
                folders[name] = Path(mount_point, own[name].relative_to(root))
    return folders


def delegating_command() -> list[str]:
    """Returns the prefix that makes systemd run a command in a delegated v2 cgroup."""
    scope = [] if os.geteuid() == 0 else ["--user"]
    return ["systemd-run", *scope, "--scope", "--quiet", "--collect", "-p", "Delegate=yes", "--"]


def can_delegate() -> bool:
    if Hierarchy.inspect().version != 2 or not shutil.which("systemd-run"):
        return False
    try:
        argv = [*delegating_command(), "true"]
        return subprocess.run(argv, capture_output=True, timeout=10, check=False).returncode == 0
    except subprocess.TimeoutExpired:
        return False


def _is_undelegated_unit(group: Path) -> bool:
    """Returns whether the group is a unit's without `Delegate=yes`, whose limits systemd's next reload lifts."""
    if group.suffix not in (".scope", ".service"):
        return False
    scope = ["--user"] if any(parent.suffix == ".service" for parent in group.parents) else []
    argv = ["systemctl", *scope, "show", "--property=Delegate", "--", group.name]
    try:
        return subprocess.run(argv, capture_output=True, timeout=10, check=False).stdout.strip() == b"Delegate=no"
    except (OSError, subprocess.TimeoutExpired):
        return False


@dataclasses.dataclass(frozen=True)
class Hierarchy:
    """Where boxes' groups go, for each controller that we may use."""

    version: int
    parents: dict[str, Path]

    @classmethod
    def inspect(cls) -> "Hierarchy":
        """Finds the usable controllers, and changes nothing."""
        own = own_cgroups()
        if "memory" in own or "" not in own:
            usable = (name for name in _V1_CONTROLLERS if name in own and os.access(own[name], os.W_OK))
            return cls(1, {name: own[name] for name in usable})
        parent = own[""].parent if own[""].name == SERVER_LEAF else own[""]
        try:
            offered = (parent / "cgroup.controllers").read_text().split()
            members = (parent / "cgroup.procs").read_text().split()
        except OSError:
            return cls(2, {})
        # Outside the root, a group cannot have both processes and limited children, and we may move only ourselves.
        is_ours = set(members) <= {str(os.getpid())} or not (parent / "cgroup.type").exists()
        if not (is_ours and os.access(parent, os.W_OK) and os.access(parent / "cgroup.subtree_control", os.W_OK)):
            return cls(2, {})
        if _is_undelegated_unit(parent):
            return cls(2, {})
        controllers = [name for name in CONTROLLER_OF_LIMIT.values() if name in offered]
        return cls(2, dict.fromkeys([*controllers, "cpuacct", "freezer"], parent))

    @classmethod
    def claim(cls) -> "Hierarchy":
        """Enables the controllers. On v2 this moves the server into a leaf, so call it before starting any process."""
        found = cls.inspect()
        if found.version == 2 and found.parents:
            parent = found.parents["freezer"]
            try:
                if (parent / "cgroup.type").exists():
                    (parent / SERVER_LEAF).mkdir(exist_ok=True)
                    (parent / SERVER_LEAF / "cgroup.procs").write_text("0")
                controllers = (f"+{name}" for name in CONTROLLER_OF_LIMIT.values() if name in found.parents)
                (parent / "cgroup.subtree_control").write_text(" ".join(controllers))
            except OSError:
                return cls(2, {})
        return found

    @property
    def limits(self) -> frozenset[str]:
        return frozenset(limit for limit, controller in CONTROLLER_OF_LIMIT.items() if controller in self.parents)

    def group(self, box_id: str) -> "Cgroup":
        folders = {name: f"{parent}/deskbox-{box_id}" for name, parent in self.parents.items()}
        if self.version == 1 or not folders:
            return Cgroup(self.version, folders)
        return Cgroup(2, dict.fromkeys(folders, f"{folders['freezer']}/box"), outer=folders["freezer"])


@dataclasses.dataclass(frozen=True)
class Cgroup:
    """One box's group. It is recorded with the box, since the next server's own group may be another."""

    version: int
    folders: dict[str, str]
    outer: str = ""
    """On v2, the group that holds the box's and its workers' to their limits together. Only the box's is frozen."""

    @property
    def _with_workers(self) -> "Cgroup":
        return Cgroup(2, dict.fromkeys(self.folders, self.outer)) if self.outer else self

    def create(self, limits: Mapping[str, float]) -> None:
        if self.outer:
            self._with_workers.create({name: value for name, value in limits.items() if name != "processes"})
            controllers = (f"+{name}" for name in CONTROLLER_OF_LIMIT.values() if name in self.folders)
            Path(self.outer, "cgroup.subtree_control").write_text(" ".join(controllers))
            Path(self.outer, _WORKERS).mkdir(exist_ok=True)
        for folder in set(self.folders.values()):
            with contextlib.suppress(FileExistsError):
                os.mkdir(folder)
        if "cpuset" in self.folders:
            self._fill_cpuset()
        if megabytes := limits.get("memory_mb"):
            size = int(megabytes) << 20
            self._write("memory", "memory.max" if self.version == 2 else "memory.limit_in_bytes", size)
            # With swap to spill into, a hog would drag the machine down instead of being killed.
            with contextlib.suppress(FileNotFoundError):
                self._write("memory", *(("memory.swap.max", 0) if self.version == 2 else ("memory.swappiness", 0)))
            with contextlib.suppress(FileNotFoundError):
                self._write("memory", "memory.memsw.limit_in_bytes", size)
        if cpus := limits.get("cpus"):
            quota = int(cpus * _CPU_PERIOD_US)
            setting = ("cpu.max", f"{quota} {_CPU_PERIOD_US}") if self.version == 2 else ("cpu.cfs_quota_us", quota)
            self._write("cpu", *setting)
        # Without the controller, the launcher holds this limit with an rlimit.
        if (processes := limits.get("processes")) and "pids" in self.folders:
            self._write("pids", "pids.max", int(processes))

    def _fill_cpuset(self) -> None:
        """Copies the parent's CPUs and memory nodes, since no process can join a v1 cpuset that has none."""
        try:
            for file in ("cpuset.cpus", "cpuset.mems"):
                self._write("cpuset", file, self._read("cpuset", f"../{file}"))
        except OSError:  # another group holds some exclusively, and the limits need no cpuset
            _try_remove(self.folders.pop("cpuset"))

    @property
    def join_files(self) -> list[str]:
        """The files that a process writes 0 to in order to join. On v1, `tasks` saves it a wait of some 10 ms."""
        return [f"{folder}/{'cgroup.procs' if self.version == 2 else 'tasks'}" for folder in set(self.folders.values())]

    @property
    def worker_join_files(self) -> list[str]:
        """The `join_files` for a worker, which shares the box's memory and CPU, but not its freezer or process limit.

        There are none for a v2 box from before `outer`, whose one group is frozen as a whole.
        """
        if not {"memory", "cpu"} <= self.folders.keys():
            return []
        if self.version == 2:
            return [f"{self.outer}/{_WORKERS}/cgroup.procs"] if self.outer else []
        shared = {name: folder for name, folder in self.folders.items() if name not in ("freezer", "pids")}
        return [] if self.folders.get("freezer") in shared.values() else Cgroup(1, shared).join_files

    @property
    def views(self) -> dict[str, str]:
        """Where in the box each folder is shown, so that Java, Node and the guest can read the limits."""
        if self.version == 2:
            return {CGROUP: self.folders["freezer"]} if self.folders else {}
        return {f"{CGROUP}/{name}": self.folders[name] for name in _V1_VIEWS if name in self.folders}

    @property
    def can_freeze(self) -> bool:
        return "freezer" in self.folders

    async def freeze(self, frozen: bool) -> None:
        if self.version == 2:
            self._write("freezer", "cgroup.freeze", int(frozen))
            file, settled = "cgroup.events", f"frozen {int(frozen)}"
        else:
            file, settled = "freezer.state", "FROZEN" if frozen else "THAWED"
            self._write("freezer", file, settled)
        async with asyncio.timeout(_SETTLE_TIMEOUT):
            while settled not in self._read("freezer", file):  # noqa: ASYNC110 - v1 has no event for it
                await asyncio.sleep(0.002)

    def thaw(self) -> None:
        """Thaws the group without waiting. On v1, a frozen process does not even die."""
        self.request_freeze(False)

    def request_freeze(self, frozen: bool) -> None:
        if self.can_freeze:
            v1_state = "FROZEN" if frozen else "THAWED"
            with contextlib.suppress(OSError):
                self._write(
                    "freezer", *(("cgroup.freeze", int(frozen)) if self.version == 2 else ("freezer.state", v1_state))
                )

    def usage(self) -> Usage | None:
        if not {"memory", "cpuacct", "pids"} <= self.folders.keys():
            return None
        whole = self._with_workers
        if self.version == 2:
            memory = int(whole._read("memory", "memory.current"))
            seconds = whole._statistic("cpuacct", "cpu.stat", "usage_usec") / 1e6
        else:
            memory = int(self._read("memory", "memory.usage_in_bytes"))
            seconds = int(self._read("cpuacct", "cpuacct.usage")) / 1e9
        reclaimable = whole._statistic("memory", "memory.stat", "inactive_file")
        processes = int(self._read("pids", "pids.current"))
        return Usage(memory_bytes=max(0, memory - reclaimable), cpu_seconds=seconds, processes=processes)

    async def remove(self) -> None:
        """Removes the group, killing whatever is still in it, as a guest is when something killed its bubblewrap."""
        self.thaw()
        around = [f"{self.outer}/{_WORKERS}", self.outer] if self.outer else []
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SETTLE_TIMEOUT):
                for folder in (*set(self.folders.values()), *around):
                    while not _try_remove(folder):
                        _kill_members(folder)
                        await asyncio.sleep(0.002)  # an ended process leaves its group a moment later

    def _statistic(self, controller: str, file: str, name: str) -> int:
        return int(dict(line.split() for line in self._read(controller, file).splitlines())[name])

    def _read(self, controller: str, file: str) -> str:
        with open(f"{self.folders[controller]}/{file}", "rb", buffering=0) as opened:
            return opened.read().decode()

    def _write(self, controller: str, file: str, value: object) -> None:
        with closing(os.open(f"{self.folders[controller]}/{file}", os.O_WRONLY)) as fd:
            os.write(fd, str(value).encode())


def _kill_members(folder: str) -> None:
    with contextlib.suppress(OSError):
        for pid in map(int, Path(folder, "cgroup.procs").read_text().split()):
            if pid:  # one in another pid namespace shows as 0, which to `kill` means our own group
                os.kill(pid, signal.SIGKILL)


def _try_remove(folder: str) -> bool:
    try:
        os.rmdir(folder)
    except OSError as error:
        return error.errno != errno.EBUSY
    return True
