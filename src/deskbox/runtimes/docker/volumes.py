"""Named volumes, which are in the engine, and are copied to DESKBOX_HOME whenever the last box stops using one."""

import asyncio
import collections
import dataclasses
import hashlib
import json
import shutil
from contextlib import AbstractAsyncContextManager

from ...base.errors import DeskboxError
from ...base.state_file import StateFile
from ...images.engine import Engine
from ..box_config import BoxConfig
from .copies import Copies, Copy
from .diff import Scanner
from .kits import Kits
from .layers import LayerFolder
from .managed_images import ManagedImages
from .state import FILE, FORMAT, Installation

_TARGET = "/volume"


@dataclasses.dataclass(frozen=True)
class _VolumeState:
    """The field names are the keys in the volume's file."""

    archive: str | None = None
    """The digest of its last copy."""
    mark: str | None = None
    """The scanner's fingerprint of the volume at that copy."""
    is_copied: bool = False
    """Whether no box can have written to it since."""
    is_restoring: bool = False


class Volumes:
    def __init__(self, engine: Engine, installation: Installation, copies: Copies, kits: Kits) -> None:
        self._engine, self._installation, self._copies, self._kits = engine, installation, copies, kits
        self._images = ManagedImages(engine, installation, "volume")
        self._folder = installation.home / "docker-volumes"
        self._locks: dict[str, asyncio.Lock] = collections.defaultdict(asyncio.Lock)

    async def prepare(self, box: BoxConfig) -> None:
        """Restores the box's volumes where necessary, as the engine would quietly make a new one for a pruned one."""
        for volume in box.volumes:
            async with self._locks[volume.name]:
                state = self._read(volume.name)
                if state and (state.is_restoring or not await self._exists(volume.name)):
                    await self._restore(volume.name, state)

    async def mark_in_use(self, box: BoxConfig) -> None:
        """Records that the volumes' copies are out of date. The container has started, and its guest is still idle."""
        for volume in box.volumes:
            async with self._locks[volume.name]:
                state = self._read(volume.name)
                if not (state and volume.read_only):
                    self._write(volume.name, dataclasses.replace(state or _VolumeState(), is_copied=False))

    async def save(self, name: str) -> None:
        """Copies a volume that may have changed, unless a running box has it, which also keeps it from a prune."""
        async with self._locks[name]:
            state = self._read(name) or _VolumeState()
            if state.is_copied or not await self._exists(name) or await self._is_in_use(name):
                return
            layers = LayerFolder(self._folder / name)
            # Not the engine's own archive of the folder, from which Podman drops the owners.
            async with self._scanner(name, await self._kits.empty_image()) as scanner:
                if (mark := json.dumps(await scanner.request("entries", ""))) != state.mark:
                    (archive,) = await layers.link([await layers.add(scanner.pack([(_TARGET, "tree")]))])
                    state = _VolumeState(archive, mark)
            self._write(name, dataclasses.replace(state, is_copied=True))
            layers.keep_only({state.archive or ""})

    async def uncopied(self) -> list[str]:
        """Returns the names of the volumes that need `save`, and records those that had no state file."""
        prefix, listing = self._installation.volume(""), await self._engine.call("GET", "/volumes")
        names = [each["Name"].removeprefix(prefix) for each in listing["Volumes"] or () if prefix in each["Name"]]
        for name in names:
            if not self._read(name):
                self._write(name, _VolumeState())
        return [name for name in names if not (self._read(name) or _VolumeState()).is_copied]

    async def remove(self, name: str) -> None:
        async with self._locks[name]:
            await self._delete(name)
            shutil.rmtree(self._folder / name, ignore_errors=True)

    async def _restore(self, name: str, state: _VolumeState) -> None:
        archives = LayerFolder(self._folder / name).paths([state.archive] if state.archive else [])
        if not (state.is_copied and archives and archives[0].exists()):
            problem = f"Docker at {self._engine.address.host} no longer has the volume {name!r}, which was in use."
            older = "".join(f" The tar archive {archive} has its earlier files." for archive in archives)
            advice = f"If that is the right engine, delete {self._folder / name} to begin the volume again."
            raise DeskboxError("box_lost", f"{problem}{older} {advice}")
        self._write(name, dataclasses.replace(state, is_restoring=True))
        await self._delete(name)
        holder = hashlib.sha256(name.encode()).hexdigest()[:12]
        # An engine fills a new volume from the image of the first container that starts with it.
        image = await self._copies.image(Copy(self._images.new_name(holder), archives, {}))
        try:
            async with self._scanner(name, image):
                self._write(name, dataclasses.replace(state, is_restoring=False))
        finally:
            await self._images.remove(holder)

    def _scanner(self, name: str, image: str) -> AbstractAsyncContextManager[Scanner]:
        return Scanner.of(self._kits, image, {_TARGET: self._installation.volume(name)}, under=[_TARGET], detailed=True)

    async def _delete(self, name: str) -> None:
        await self._engine.call_or_none("DELETE", f"/volumes/{self._installation.volume(name)}", timeout=None)

    async def _exists(self, name: str) -> bool:
        return bool(await self._engine.call_or_none("GET", f"/volumes/{self._installation.volume(name)}"))

    async def _is_in_use(self, name: str) -> bool:
        filters = json.dumps({"volume": [self._installation.volume(name)], "status": ["running", "paused"]})
        return bool(await self._engine.call("GET", "/containers/json", all=True, filters=filters))

    def _read(self, name: str) -> _VolumeState | None:
        return StateFile(self._folder / name / FILE, FORMAT).load(lambda fields: _VolumeState(**fields))

    def _write(self, name: str, state: _VolumeState) -> None:
        StateFile(self._folder / name / FILE, FORMAT).save(dataclasses.asdict(state))
