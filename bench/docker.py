"""A Docker engine of the benchmark's own, in network and mount namespaces of its own."""

import contextlib
import os
import shutil
import subprocess
import tarfile

from deskbox.runtimes.namespaces.cgroups import own_cgroups
from tests.support.beds import eventually

IMAGE = "bench-busybox"


@contextlib.contextmanager
def engine(folder):
    """Yields the command line that talks to it."""
    folder.mkdir()
    (folder / "daemon.json").write_text("{}")
    group = f"deskbox-bench-{os.getpid()}"
    places = {"data-root": "data", "exec-root": "run", "pidfile": "pid", "config-file": "daemon.json"}
    flags = [f"--{name}={folder}/{place}" for name, place in places.items()]
    flags += [f"--host=unix://{folder}/socket", f"--cgroup-parent={group}", "--exec-opt=native.cgroupdriver=cgroupfs"]
    # With /run covered, it neither finds the machine's containerd nor leaves sockets there.
    script = 'mount -t tmpfs tmpfs /run && ip link set lo up && exec dockerd "$@"'
    docker = ["docker", "--config", str(folder), f"--host=unix://{folder}/socket"]
    with (folder / "log").open("wb") as log:
        daemon = subprocess.Popen(
            ["unshare", "--net", "--mount", "sh", "-c", script, "sh", *flags], stdout=log, stderr=log
        )
    try:
        eventually(
            lambda: daemon.poll() is not None or not subprocess.run([*docker, "info"], capture_output=True).returncode
        )
        assert daemon.poll() is None, (folder / "log").read_text()
        with tarfile.open(folder / "image.tar", "w", dereference=True) as image:
            image.add(shutil.which("busybox"), "bin/true")
        subprocess.run([*docker, "import", folder / "image.tar", IMAGE], check=True, capture_output=True)
        yield docker
    finally:
        daemon.terminate()
        daemon.wait()
        for parent in own_cgroups().values():
            with contextlib.suppress(OSError):
                (parent / group).rmdir()
