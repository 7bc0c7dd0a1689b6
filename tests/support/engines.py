"""Real container engines, each in network and mount namespaces of its own and below this process's cgroup."""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from deskbox.runtimes.namespaces.cgroups import own_cgroups

from . import debian
from .beds import DEADLINE, eventually

KIT_IMAGE = "debian-with-python:test"

# With these covered, it neither finds the machine's engine nor leaves sockets and keys there.
_COVERED = ("/run", "/etc/docker", "/opt/containerd", "/var/lib/containers", "/dev/shm")


class Engine:
    """A Docker daemon with no network access. `hidden_paths` are directories that it must not see."""

    OUR_CODE = (
        (sys.base_prefix, Path(__file__).parents[2]) if sys.base_prefix != "/usr" else (Path(__file__).parents[2],)
    )

    FEATURES = {}

    def __init__(self, *flags, hidden_paths=()):
        self._flags, self._blind_to = flags, hidden_paths
        # Not in /tmp, which is often memory, and short enough for a socket's address.
        self.folder = Path(tempfile.mkdtemp(prefix="engine-", dir="/var/tmp"))
        self.socket = self.folder / "socket"
        self.host = f"unix://{self.socket}"
        self.env = {"DOCKER_HOST": self.host, "DOCKER_CONFIG": str(self.folder / "client")}
        self.command = ["docker", "--config", self.env["DOCKER_CONFIG"], f"--host={self.host}"]
        self.daemon = None
        self._group = f"deskbox-engine-{secrets.token_hex(4)}"

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        if self.daemon and self.daemon.poll() is None:
            with contextlib.suppress(AssertionError, subprocess.TimeoutExpired):
                if containers := self.docker("ps", "-aq", timeout=DEADLINE).split():
                    self.docker("rm", "-f", *containers, timeout=DEADLINE)
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)
        for parent in own_cgroups().values():
            for group, _, _ in os.walk(parent / self._group, topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(group)

    def start(self):
        covered = [str(path) for path in (*_COVERED, *self._blind_to) if os.path.isdir(path)]
        script = "".join(f"mount -t tmpfs tmpfs '{path}' && " for path in covered) + 'ip link set lo up && exec "$@"'
        with (self.folder / "log").open("ab") as log:
            argv = ["unshare", "--net", "--mount", "sh", "-c", script, "sh", *self._daemon_command()]
            self.daemon = subprocess.Popen(argv, cwd="/", stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        eventually(lambda: self.daemon.poll() is not None or self._is_responding())
        assert self.daemon.poll() is None, (self.folder / "log").read_text()
        return self

    def stop(self):
        if self.daemon:
            self.daemon.terminate()
            self.daemon.wait(DEADLINE)

    def docker(self, *args, **options):
        """The output of a docker command that must succeed."""
        done = subprocess.run([*self.command, *map(str, args)], capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def add_image(self, name, root_archive, *changes):
        self.docker("import", *(f"--change={change}" for change in changes), root_archive, name)

    @property
    def nsenter_prefix(self):
        """The command prefix that runs a program in the engine's network namespace."""
        return ["nsenter", f"--net=/proc/{self.daemon.pid}/ns/net"]

    def _is_responding(self):
        return self.socket.exists() and not subprocess.run([*self.command, "version"], capture_output=True).returncode

    def _daemon_command(self):
        # Debian's gVisor takes every network of a newer kernel for the machine's, and boxes need only its loopback.
        flags = {"runsc": ["--network=none", "--oci-seccomp"], "runsc-unfiltered": ["--network=none"]}
        path = shutil.which("runsc")
        runtimes = {name: {"path": path, "runtimeArgs": args} for name, args in flags.items() if path}
        (self.folder / "daemon.json").write_text(json.dumps({"runtimes": runtimes, "features": self.FEATURES}))
        places = {"data-root": "data", "exec-root": "run", "pidfile": "pid", "config-file": "daemon.json"}
        return [
            *("dockerd", *(f"--{name}={self.folder}/{place}" for name, place in places.items())),
            *(f"--host={self.host}", f"--cgroup-parent={self._group}", "--exec-opt=native.cgroupdriver=cgroupfs"),
            *self._flags,
        ]


def current_docker():
    """Unpacks Docker 28 or later with its containerd. They run on the host's C library and runc."""
    return debian.unpacked(
        "docker", ("docker.io", "docker-cli", "containerd"), {"bookworm": "forky", "trixie": "forky"}
    )


class CurrentDocker(Engine):
    """A current Docker with the containerd image store, which new installations have."""

    FEATURES = {"containerd-snapshotter": True}

    def __init__(self, *flags, **options):
        super().__init__("--ip6tables=false", *flags, **options)
        self._programs = current_docker() / "usr"
        self.command[0] = str(self._programs / "bin/docker")

    def _daemon_command(self):
        path = f"PATH={self._programs}/sbin:{self._programs}/bin:{os.environ['PATH']}"
        return ["env", path, *super()._daemon_command()]
