"""Stands in front of runc for the box's engine, and takes out of each container what needs a cgroup of its own.

A box cannot make cgroups. Its containers stay in the box's, whose limits cover them all.
"""

import json
import os
import sys

from ..shared import signals
from ..shared.locations import ENGINE_PROGRAMS


def main() -> None:
    arguments = sys.argv[1:]
    if "--bundle" in arguments[:-1]:
        _drop_cgroup(os.path.join(arguments[arguments.index("--bundle") + 1], "config.json"))
    signals.restore_defaults()
    os.environ["PATH"] = ":".join(entry for entry in os.get_exec_path() if entry != ENGINE_PROGRAMS)
    try:
        os.execvp("runc", ["runc", *arguments])
    except FileNotFoundError:
        sys.exit("runc is not installed. Install it with: sudo apt-get install runc")


def _drop_cgroup(path: str) -> None:
    with open(path, "rb") as file:
        config = json.load(file)
    for key in ("cgroupsPath", "resources"):
        config.get("linux", {}).pop(key, None)
    config.get("process", {}).pop("oomScoreAdj", None)  # so that, like a command, it is killed before the guest
    with open(path, "w") as output:
        json.dump(config, output)
