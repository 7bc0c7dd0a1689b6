"""The `host` runtime: the guest is an ordinary process on the host. There is no isolation at all.

With the setting `host_spawner`, guests are started by `host_spawner.py` instead, as another user or in another
container. That keeps them from the server, though not from each other.
"""

import asyncio
import contextlib
import dataclasses
import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import psutil

from ..base.errors import DeskboxError
from ..base.home import Home, listen_at
from ..base.settings import Settings
from ..base.state_file import NewerFormatError
from . import build_cache, kit, local
from .box_config import BoxConfig
from .host_spawner_client import SpawnerClient
from .interface import Capabilities, Finding, Instance, Runtime
from .local import GUEST_LOG, GUEST_SOCKET, INSTANCE_FILE, LocalInstance, ProcessTree

NO_ISOLATION = "commands run as you, with your files and your network, and can read the server's tokens"
_SHARED_COMPUTER = "boxes are kept from the server, but share one user, its files and its network"

# The environment variables that programs need. The rest of the server's may hold secrets.
INHERITED_ENV = (
    *("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ", "TMPDIR"),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
    *("GOPATH", "GOROOT", "NPM_CONFIG_PREFIX", "PIP_BREAK_SYSTEM_PACKAGES", "PYENV_ROOT", "NVM_DIR", "RUSTUP_HOME"),
)
_BOOT = "import sys; sys.path.append(sys.argv.pop(1)); from deskbox.guest.programs.main import main; main()"

log = logging.getLogger("deskbox")


class HostInstance(LocalInstance):
    """A running box of the host runtime. `child` is set only in the server that started it."""

    child: subprocess.Popen[bytes] | None = None

    async def kill(self) -> None:
        await asyncio.to_thread(self.tree.kill_all)
        await self.tree.wait_after_kill()
        if self.child:
            self.child.wait()
        (self.folder / INSTANCE_FILE).unlink(missing_ok=True)


class LocalGuests:
    """Runs guests as children of this process, and as its user."""

    def __init__(self, home: Path) -> None:
        self._home = home

    def copy_source(self) -> None:
        """Gives guests a copy to run from, as they import modules lazily and may outlive an upgrade of Deskbox."""
        cache = self._home / "host-kits"
        self._source = str(kit.source_copy(cache))
        with contextlib.suppress(NewerFormatError):  # a newer release's box may be using any of them
            build_cache.prune(cache, {self._source, *local.builds_in_use(Home(self._home).boxes)})

    async def start(self, box: BoxConfig, socket_path: Path | None = None) -> Instance:
        workspace = box.workspace or str(box.folder / "workspace")
        for folder in (Path(workspace), box.folder / "scratch"):
            folder.mkdir(exist_ok=True)
        with (
            listen_at(socket_path or box.folder / GUEST_SOCKET) as listener,
            (box.folder / GUEST_LOG).open("wb") as output,
        ):
            child = subprocess.Popen(  # noqa: ASYNC220 - asyncio would kill the child along with its transport
                [sys.executable, "-I", "-S", "-X", "utf8", "-c", _BOOT, self._source, str(listener.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={},
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
        env = {"HOME": str(Path.home()), "PATH": os.defpath}
        env |= {name: os.environ[name] for name in INHERITED_ENV if name in os.environ}
        record: dict[str, Any] = {"pid": child.pid, "identity": local.identity_of(child.pid), "workspace": workspace}
        record |= {"env": env, "scratch": str(box.folder / "scratch"), "enforced": {}, "uses": [self._source]}
        local.write_instance(box.folder, record)
        instance = HostInstance(box.folder, record)
        instance.child = child
        return instance

    async def find(self, box: BoxConfig) -> Instance | None:
        record = local.read_instance(box.folder)
        if not (record and ProcessTree.recorded(record).alive):
            return None
        instance = HostInstance(box.folder, record)
        if "uses" in record or _has_its_source(record["pid"]):
            return instance
        log.warning("Restarting box %r, whose guest does not survive an upgrade. Its files are kept.", box.name)
        await instance.kill()
        if not os.path.isdir(instance.workspace):
            return None
        return await self.start(dataclasses.replace(box, workspace=instance.workspace))

    async def remove(self, box: BoxConfig) -> None:
        await asyncio.to_thread(_remove_tree, box.folder)

    async def disk_usage(self, box: BoxConfig) -> int:
        argv = ["du", "-sk", str(box.folder)]
        du = await asyncio.to_thread(lambda: subprocess.run(argv, capture_output=True, check=False))
        return int((du.stdout.split() or [b"0"])[0]) * 1024


class HostRuntime(Runtime):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._local = LocalGuests(settings.home)
        self._spawner = SpawnerClient(settings.host_spawner) if settings.host_spawner else None
        self.capabilities = Capabilities(
            isolated=False,
            separate_user=self._spawner is not None,
            networks=frozenset({"public"}),
            pause=True,
            missing_limits_reason="the host runtime sets none. Use the namespaces runtime.",
        )

    def diagnose(self) -> list[Finding]:
        detail = _SHARED_COMPUTER if self._spawner else f"none: {NO_ISOLATION}"
        return [Finding("isolation", "warning", detail, "Use the namespaces runtime where you can.")]

    async def open(self) -> None:
        await asyncio.to_thread(self._local.copy_source)

    async def close(self) -> None:
        """Does nothing, as this runtime holds no resources."""

    async def start(self, box: BoxConfig) -> Instance:
        _require_plain_mounts(box)
        if box.holds_accounts and self._spawner and await self._spawner.is_in_our_container():
            problem = "Agents' commands run in this container, and could use the signed-in browser through its port."
            raise DeskboxError("unsupported", f"{problem} For the box {box.name!r}, run Deskbox with its compose.yaml.")
        return await self._guests_for(box).start(box)

    async def find(self, box: BoxConfig) -> Instance | None:
        return await self._guests_for(box).find(box)

    async def remove(self, box: BoxConfig) -> None:
        await self._guests_for(box).remove(box)
        await self._local.remove(box)

    async def disk_usage(self, box: BoxConfig) -> int:
        return await self._guests_for(box).disk_usage(box)

    def _guests_for(self, box: BoxConfig) -> LocalGuests | SpawnerClient:
        """The spawner's boxes can read each other's files, so the owner's sign-ins stay with the server."""
        return self._spawner if self._spawner and not box.holds_accounts else self._local


def _has_its_source(pid: int) -> bool:
    """Returns whether a guest that runs straight from an earlier release's installed source can still import it."""
    try:
        return Path(psutil.Process(pid).cmdline()[-2], "deskbox/guest/main.py").exists()
    except (psutil.Error, IndexError):
        return False


def _require_plain_mounts(box: BoxConfig) -> None:
    for mount in box.mounts:
        if mount.read_only or os.path.realpath(mount.target) != mount.source:
            message = f"The host runtime cannot move {mount.source} or make it read-only. Use the namespaces runtime."
            raise DeskboxError("unsupported", message)


def _remove_tree(folder: Path) -> None:
    if folder.exists():
        # Go's module cache, for one, is made read-only.
        subprocess.run(["chmod", "-R", "u+rwX", folder], capture_output=True, check=False)
        shutil.rmtree(folder)
