"""The guest kit, in a volume of the engine, and the short-lived containers that work with it."""

import asyncio
import contextlib
import hashlib
import io
import itertools
import json
import platform
import secrets
import socket
import sys
import tarfile
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any

from ...base.errors import DeskboxError
from ...base.settings import Settings
from ...base.tasks import BackgroundTasks
from ...guest.shared.locations import HELPER_SOURCES, KIT
from ...images.archives import ARCHITECTURE
from ...images.engine import Engine, EngineError, is_described
from ...images.names import canonical_name
from .. import build_cache, kit
from ..labels import HOME_LABEL
from . import seccomp
from .image_store import EngineImages
from .managed_images import MANAGED_REPOSITORY
from .plan import Body, volume_mount
from .state import KIT_LABEL, Installation
from .streams import attach, last_log_line

_EMPTY_IMAGE = f"{MANAGED_REPOSITORY}:empty"
_HELPER_PREFIX = "deskbox-helper-"
_REMOVE_ATTEMPTS = 3


class Kits:
    def __init__(
        self, engine: Engine, images: EngineImages, installation: Installation, settings: Settings, architecture: str
    ) -> None:
        self._engine, self._images, self._installation, self._settings = engine, images, installation, settings
        is_same_processor = architecture in (platform.machine(), ARCHITECTURE)
        self._can_use_own_interpreter = sys.platform == "linux" and kit.IS_GLIBC and is_same_processor
        self._volume: str | None = None
        self._lock = asyncio.Lock()
        self._helper_prefix = _HELPER_PREFIX + secrets.token_hex(4)

    def is_stale_helper(self, container: str) -> bool:
        """Returns whether the container is an earlier server's helper. This server's own may be in use."""
        return container.startswith(_HELPER_PREFIX) and not container.startswith(self._helper_prefix)

    async def volume(self) -> str:
        """Returns the name of the kit's volume, building the kit if necessary."""
        async with self._lock:
            # The engine would quietly put an empty volume in the place of one that has been pruned.
            if not (self._volume and await self._engine.call_or_none("GET", f"/volumes/{self._volume}")):
                own = self._can_use_own_interpreter and not self._settings.kit_image
                self._volume = await (self._from_own_interpreter() if own else self._from_image())
                await self._prune()
            return self._volume

    def mount(self, volume: str, *, read_only: bool = True) -> dict[str, Any]:
        # NoCopy, or an image with files at this path would get to fill an empty kit.
        return volume_mount(volume, KIT, read_only) | {"VolumeOptions": {"NoCopy": True}}

    async def seccomp_option(self, volume: str, *, forbid_set_id: bool, shares_kernel: bool) -> str:
        """Returns the seccomp option: the profile itself for Docker, or for Podman the path of the kit's copy."""
        profile = seccomp.profile(forbid_set_id=forbid_set_id, shares_kernel=shares_kernel)
        if not self._engine.is_podman:
            return f"seccomp={profile}"
        folder = (await self._engine.call("GET", f"/volumes/{volume}"))["Mountpoint"]
        return f"seccomp={folder}/{_profile_name(profile)}"

    async def redirect(self, container: str) -> str | None:
        """Redirects a box's traffic from a helper, so the box never has NET_ADMIN. Returns why, if that fails."""
        host_config = {"NetworkMode": f"container:{container}", "CapAdd": ["NET_ADMIN"], "ReadonlyRootfs": True}
        host_config["Mounts"] = [self.mount(await self.volume())]
        try:
            async with self._helper(await self.empty_image(), kit.command("shared.netns"), host_config) as helper:
                return await self._run(helper)
        except EngineError as error:
            return error.detail

    async def add_covers(self, container: str, arguments: list[str], binds: list[Body]) -> str | None:
        """Mounts in a box from a helper, so the box never has SYS_ADMIN. Returns why, if that fails."""
        host_config: Body = {"PidMode": f"container:{container}", "ReadonlyRootfs": True, "Init": False}
        # The box cannot trace a process that has more capabilities than itself.
        host_config["CapAdd"] = ["SYS_ADMIN", "SYS_CHROOT", "SYS_PTRACE", "DAC_OVERRIDE"]
        host_config["SecurityOpt"] = ["no-new-privileges", "apparmor=unconfined", "label=disable"]
        host_config["Mounts"] = [self.mount(await self.volume()), *binds]
        argv = [*kit.command("programs.add_covers"), *arguments]
        async with self._helper(await self.empty_image(), argv, host_config) as helper:
            return await self._run(helper)

    async def reclaim(self, folder: str, names: Collection[str]) -> str | None:
        """Gives these entries of a folder of the host to its owner. Returns why, if that fails."""
        mounts = [self.mount(await self.volume()), {"Type": "bind", "Source": folder, "Target": HELPER_SOURCES}]
        host_config = {"Mounts": mounts, "CapAdd": ["DAC_OVERRIDE", "CHOWN"], "ReadonlyRootfs": True}
        argv = [*kit.command("programs.reclaim"), *names]
        try:
            async with self._helper(await self.empty_image(), argv, host_config) as helper:
                return await self._run(helper)
        except EngineError as error:
            return error.detail

    async def applies_seccomp(self) -> bool:
        """Returns whether the OCI runtime applies a seccomp profile. gVisor and Kata ignore it unless told not to."""
        volume = await self.volume()
        host_config = {"Mounts": [self.mount(volume)], "Runtime": self._settings.oci_runtime or ""}
        option = await self.seccomp_option(volume, forbid_set_id=True, shares_kernel=False)
        host_config["SecurityOpt"] = ["no-new-privileges", option]
        async with self._helper(await self.empty_image(), kit.command("programs.seccomp_probe"), host_config) as helper:
            return await self._run(helper) is None

    def unstarted_container(self, image: str) -> AbstractAsyncContextManager[str]:
        """Yields a container of the image that never runs, as an engine exports and commits only containers."""
        return self._helper(image, ["nothing"], {})

    async def image_config(self, image: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the configuration of the image that has these details."""
        if is_described(image):
            return image.get("Config") or {}
        # The engine still gives it to a container that sets nothing itself.
        async with self._helper(image["Id"], ["nothing"], {}, User="", WorkingDir="") as helper:
            config = (await self._engine.container(helper))["Config"]
        return {key: config.get(key) for key in ("Env", "User", "WorkingDir", "Volumes")}

    @contextlib.asynccontextmanager
    async def scanner(self, image: str, volumes: Mapping[str, str]) -> AsyncIterator[socket.socket]:
        """Yields a socket to a file system scanner in a container of the image.

        A box may have written everything in the image, so none of it is run or loaded, not even a locale.
        """
        mounts = [self.mount(await self.volume()), *(volume_mount(name, path, True) for path, name in volumes.items())]
        host_config = {"Mounts": mounts, "CapAdd": ["DAC_OVERRIDE"], "Init": False}
        host_config |= {"Runtime": self._settings.oci_runtime or "", "LogConfig": {"Type": "none"}}
        config = {"Env": ["LD_PRELOAD=", "LD_AUDIT=", "LC_ALL=C"], "Healthcheck": {"Test": ["NONE"]}}
        argv = kit.command("programs.fs_scan")
        async with self._helper(image, argv, host_config, OpenStdin=True, StdinOnce=True, **config) as helper:
            await self._engine.call("POST", f"/containers/{helper}/start")
            tasks = BackgroundTasks()
            try:
                with (await attach(self._engine, helper, tasks))[0] as connection:
                    yield connection
            finally:
                await tasks.close()

    async def _from_own_interpreter(self) -> str:
        kits = self._settings.home / "docker-kits"
        folder = await asyncio.to_thread(kit.from_own_interpreter, kits)
        await asyncio.to_thread(build_cache.prune, kits, {str(folder)})
        volume = await self._new_volume(sys.version, folder.joinpath("interpreter").stat().st_size)
        host_config = {"Mounts": [self.mount(volume, read_only=False)]}
        async with self._helper(await self.empty_image(), ["nothing"], host_config) as helper:
            if not await self._engine.stat(helper, f"{KIT}/whole"):
                content = await asyncio.to_thread(_archive, lambda tar: tar.add(folder, ".", filter=_owned_by_root))
                for files in (content, _archive_of(_profiles()), _archive_of({"whole": b""})):
                    await self._upload(helper, KIT, files)
        return volume

    async def _from_image(self) -> str:
        name = canonical_name(self._settings.kit_image or kit.DEFAULT_IMAGE)
        advice = "Set DESKBOX_KIT_IMAGE to an image that has python3 and ldd."
        try:
            image = await self._images.find(name) or await self._images.pull(name, lambda _: None, anonymous=False)
        except DeskboxError as error:
            raise DeskboxError(error.code, f"The guest is made from {name}. {error} Or: {advice}") from None
        volume = await self._new_volume(image.id)
        host_config = {"Mounts": [self.mount(volume, read_only=False)]}
        async with self._helper(image.id, ["python3", "-I", "/source/build.py", KIT], host_config) as helper:
            if not await self._engine.stat(helper, f"{KIT}/whole"):
                await self._upload(helper, KIT, _archive_of(_profiles()))
            source = _archive_of({f"source/{path}": content for path, content in kit.sources().items()})
            await self._upload(helper, "/", source)
            try:
                failure = await self._run(helper)
            except EngineError as error:
                failure = error.detail
        if failure:
            raise DeskboxError("runtime_unavailable", f"Cannot make the guest from {name}: {failure}. {advice}")
        return volume

    async def _new_volume(self, *inputs: object) -> str:
        name = f"deskbox-kit-{hashlib.sha256(ascii((inputs, kit.sources(), _profiles())).encode()).hexdigest()[:16]}"
        await self._engine.ensure_volume(name, {KIT_LABEL: "1"})
        return name

    async def _prune(self) -> None:
        """Deletes other kits' volumes. The engine refuses for those that a container still uses."""
        listing = await self._engine.call("GET", "/volumes", filters=json.dumps({"label": [KIT_LABEL]}))
        for name in {volume["Name"] for volume in listing["Volumes"] or ()} - {self._volume}:
            with contextlib.suppress(EngineError):
                await self._engine.call("DELETE", f"/volumes/{name}")

    async def empty_image(self) -> str:
        """Returns an empty image, so that a helper with a capability gets nothing of a box's image."""
        if not await self._engine.image(_EMPTY_IMAGE):
            content = _archive_of({"empty": b""})
            async for _ in self._engine.events("/images/create", content=content, fromSrc="-", repo=_EMPTY_IMAGE):
                pass
        return _EMPTY_IMAGE

    @contextlib.asynccontextmanager
    async def _helper(self, image: str, argv: list[str], host_config: Body, **config: Any) -> AsyncIterator[str]:
        name = self._helper_prefix + secrets.token_hex(6)
        body = {"Image": image, "Entrypoint": argv[:1], "Cmd": argv[1:], "User": "0:0", "WorkingDir": "/"}
        confined = {"NetworkMode": "none", "CapDrop": ["ALL"], "SecurityOpt": ["no-new-privileges"]}
        options = {"Labels": {HOME_LABEL: self._installation.label}, "HostConfig": confined | host_config}
        await self._engine.call("POST", "/containers/create", body | options | config, name=name)
        try:
            yield name
        finally:
            for _ in range(_REMOVE_ATTEMPTS):  # Podman fails if it ends by itself just then
                with contextlib.suppress(DeskboxError):  # the next server sweeps it
                    await self._engine.call_or_none("DELETE", f"/containers/{name}", force=True, v=True)
                    break

    async def _upload(self, helper: str, folder: str, archive: bytes) -> None:
        await self._engine.call("PUT", f"/containers/{helper}/archive", content=archive, path=folder)

    async def _run(self, helper: str) -> str | None:
        """Runs a helper to its end. Returns the reason if it fails."""
        await self._engine.call("POST", f"/containers/{helper}/start")
        status = (await self._engine.call("POST", f"/containers/{helper}/wait"))["StatusCode"]
        return (await last_log_line(self._engine, helper) or f"status {status}") if status else None


def _profiles() -> dict[str, bytes]:
    choices = itertools.product((False, True), repeat=2)
    profiles = (seccomp.profile(forbid_set_id=strict, shares_kernel=shares) for strict, shares in choices)
    return {_profile_name(profile): profile.encode() for profile in profiles}


def _profile_name(profile: str) -> str:
    return f"seccomp-{hashlib.sha256(profile.encode()).hexdigest()[:8]}.json"


def _archive(fill: Callable[[tarfile.TarFile], None]) -> bytes:
    with io.BytesIO() as content:
        with tarfile.open(fileobj=content, mode="w") as tar:
            fill(tar)
        return content.getvalue()


def _archive_of(files: dict[str, bytes]) -> bytes:
    def fill(tar: tarfile.TarFile) -> None:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))

    return _archive(fill)


def _owned_by_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry
