"""Runs the node in its own namespaces and cgroups, and removes them when stdin is closed."""

import contextlib
import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path

from deskbox.runtimes.namespaces.cgroups import own_cgroups

_UNSHARE = ["unshare", "--net", "--mount", "--uts", "--ipc", "--pid", "--mount-proc", "--kill-child"]
# As the first process, the shell reaps what containerd's shims leave.
_REAPER = ["sh", "-c", '"$@"; exit', "sh"]
_CLONE_NEWCGROUP = 0x2000000


def main(folder, listener):
    own = own_cgroups()
    groups = {parent / f"deskbox-{folder.name}" for parent in own.values()}
    try:
        if "memory" not in own:
            _delegate_controllers(own[""])
        for group in groups:
            _make(group)
        argv = [*_UNSHARE, *_REAPER, sys.executable, "-m", f"{__package__}.node", folder, str(listener)]
        with subprocess.Popen(argv, pass_fds=[listener], preexec_fn=lambda: _enter_cgroup_namespace(groups)) as node:
            os.close(listener)
            print(node.pid, flush=True)
    finally:
        os.close(1)
        sys.stdin.read()  # the logs of a node that failed are still wanted
        shutil.rmtree(folder, ignore_errors=True)
        for group in groups:
            for below, _, _ in os.walk(group, topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(below)


def _make(group):
    group.mkdir()
    for name in ("cpuset.cpus", "cpuset.mems"):  # on v1, a group without these takes no process
        if (group / name).exists() and (group / "tasks").exists():
            (group / name).write_text((group.parent / name).read_text())


def _delegate_controllers(scope):
    """On v2, a group hands its controllers down only once it has no process of its own."""
    _enter(scope / "keeper")
    controllers = (scope / "cgroup.controllers").read_text().split()
    (scope / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in controllers))


def _enter_cgroup_namespace(groups):
    for group in groups:
        _enter(group)
    assert ctypes.CDLL(None).unshare(_CLONE_NEWCGROUP) == 0
    for group in groups:
        if (group / "cgroup.controllers").exists():
            _enter(group / "daemons")


def _enter(group):
    group.mkdir(exist_ok=True)
    (group / "cgroup.procs").write_text("0")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
