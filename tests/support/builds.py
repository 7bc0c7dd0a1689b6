"""An engine that builds the Dockerfile. The steps of a build reach the package mirrors; the engine reaches nothing."""

import contextlib
import ctypes
import os
import shutil
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
import psutil

from . import roots
from .beds import DEADLINE, eventually
from .engines import Engine

CHECKOUT = Path(__file__).resolve().parents[2]
# Stand-ins for the two images that would come from a registry, and none of the programs that need other sources.
BUILD_ARGUMENTS = {"BASE": "test-debian", "MICROMAMBA": "test-micromamba", "EXTRAS": ""}

_SLIRP_DNS = "10.0.2.3"
_ENOUGH_MEMORY = 16 << 30


class Builder(Engine):
    def __init__(self):
        super().__init__()
        # The images have some 100,000 files, each written twice and then deleted, which is slow on a disk.
        if psutil.virtual_memory().available > _ENOUGH_MEMORY:
            (self.folder / "data").mkdir()
            self._blind_to = [self.folder / "data"]  # which covers it with a tmpfs of half the memory

    def build(self, *targets):
        self._add_stand_ins()
        with self._slirp_container() as network:
            flags = [f"--network={network}", *(f"--build-arg={n}={v}" for n, v in BUILD_ARGUMENTS.items())]
            argv = ["make", "docker-build", f"TARGETS={' '.join(targets)}", f"ARGS={' '.join(flags)}"]
            # Only the classic builder can put a build in another container's network.
            env = {"PATH": os.environ["PATH"], **self.env, "DOCKER_BUILDKIT": "0"}
            done = subprocess.run(argv, cwd=CHECKOUT, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]

    def inspect(self, name, field):
        return self.docker("inspect", f"--format={{{{{field}}}}}", name)

    def wait_until_healthy(self, container):
        state = ".State.Running}} {{.State.Health.Status"
        eventually(lambda: self.inspect(container, state) != "true starting")
        assert self.inspect(container, state) == "true healthy", self.log_of(container)

    def log_of(self, container):
        argv = [*self.command, "logs", container]
        return subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout

    def run_in_netns(self, function, *args):
        """Runs an async function in a thread inside the engine's network namespace, where the published ports are."""

        async def with_a_deadline():
            with anyio.fail_after(3 * DEADLINE):
                return await function(*args)

        def enter_and_run():
            with open(f"/proc/{self.daemon.pid}/ns/net") as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
            return anyio.run(with_a_deadline)

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(enter_and_run).result()

    def _add_stand_ins(self):
        if self.docker("images", "-q", BUILD_ARGUMENTS["BASE"]):
            return
        self.add_image(BUILD_ARGUMENTS["BASE"], roots.debian())
        with tarfile.open(self.folder / "micromamba.tar", "w") as archive:
            roots.add(archive, "bin/micromamba", Path(shutil.which("micromamba")).read_bytes(), mode=0o755)
        self.add_image(BUILD_ARGUMENTS["MICROMAMBA"], self.folder / "micromamba.tar")

    @contextlib.contextmanager
    def _slirp_container(self):
        """A container whose network slirp4netns carries, as this process's own connections."""
        flags = ("-d", "--network=none", f"--dns={_SLIRP_DNS}")
        container = self.docker("run", *flags, BUILD_ARGUMENTS["BASE"], "sleep", "infinity")
        ready, tell = os.pipe()
        argv = ["slirp4netns", "--configure", "--mtu=65520", "--disable-host-loopback", f"--ready-fd={tell}"]
        argv += [self.inspect(container, ".State.Pid"), "tap0"]
        with (self.folder / "slirp.log").open("wb") as log:
            slirp = subprocess.Popen(argv, stdout=log, stderr=log, pass_fds=[tell])
        os.close(tell)
        try:
            assert os.read(ready, 1), (self.folder / "slirp.log").read_text()
            yield f"container:{container}"
        finally:
            os.close(ready)
            slirp.terminate()
            slirp.wait(DEADLINE)
            self.docker("rm", "-f", container)
