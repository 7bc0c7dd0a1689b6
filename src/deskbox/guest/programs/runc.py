"""Stands in front of runc for the box's engine, and fits each container to the box.

A box cannot make cgroups. Its containers stay in the box's, whose limits cover them all, and are shown those.
"""

import json
import os
import sys
from collections.abc import Iterator

from ..shared.locations import BOX_SYS, CGROUP, CPU_FOLDER, ENGINE_PROGRAMS, LIVE_PROC_FILES
from .wrappers import exec_wrapped

Mount = dict[str, object]


def main() -> None:
    arguments = sys.argv[1:]
    if "--bundle" in arguments[:-1]:
        _fit_to_box(os.path.join(arguments[arguments.index("--bundle") + 1], "config.json"))
    try:
        exec_wrapped(["runc", *arguments], ENGINE_PROGRAMS)
    except FileNotFoundError:
        sys.exit("runc is not installed. Install it with: sudo apt-get install runc")


def _fit_to_box(path: str) -> None:
    with open(path, "rb") as file:
        config = json.load(file)
    for key in ("cgroupsPath", "resources"):
        config.get("linux", {}).pop(key, None)
    config.get("process", {}).pop("oomScoreAdj", None)  # so that, like a command, it is killed before the guest
    config["mounts"] = [each for mount in config.get("mounts", ()) for each in _with_box_view(mount)]
    with open(path, "w") as output:
        json.dump(config, output)


def _with_box_view(mount: Mount) -> Iterator[Mount]:
    """Yields the mount, and over it the files from which programs in the box read their CPUs and memory."""
    place = mount.get("type"), mount["destination"]
    if place == ("cgroup", CGROUP) and os.path.isdir(_in_box(CGROUP)):
        yield _bind(CGROUP)
        return
    yield mount
    if place == ("proc", "/proc"):
        yield from map(_bind, filter(os.path.ismount, (*LIVE_PROC_FILES, "/proc/cpuinfo")))
    elif place == ("sysfs", "/sys"):
        yield _bind(CPU_FOLDER)


def _bind(path: str) -> Mount:
    return {"type": "bind", "source": _in_box(path), "destination": path, "options": ["rbind"]}


def _in_box(path: str) -> str:
    return BOX_SYS + path.removeprefix("/sys") if path.startswith("/sys/") else path
