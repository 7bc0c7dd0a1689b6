"""Named volumes, which are in the engine, and are copied to DESKBOX_HOME whenever the last box stops using one."""

import asyncio
import collections
import contextlib
import dataclasses
import json
import shutil
from collections.abc import AsyncIterator

from ...base.errors import DeskboxError
from ...base.state_file import StateFile
from ...images.engine import CHUNK_BYTES, Engine, read_with_progress
from ..box_config import BoxConfig
from .diff import Scanner
from .kits import Kits
from .layers import LayerFolder
from .plan import volume_mount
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
    def __init__(self, engine: Engine, installation: Installation, kits: Kits) -> None:
        self._engine, self._installation, self._kits = engine, installation, kits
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
            layers, mark = LayerFolder(self._folder / name), await self._mark(name)
            if mark is None or mark != state.mark:
                async with (
                    self._container_with(name) as helper,
                    self._engine.stream("GET", f"/containers/{helper}/archive", path=_TARGET, timeout=None) as files,
                ):
                    (archive,) = await layers.link([await layers.add(files.aiter_bytes(CHUNK_BYTES))])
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
            await self._engine.call_or_none("DELETE", f"/volumes/{self._installation.volume(name)}", timeout=None)
            shutil.rmtree(self._folder / name, ignore_errors=True)

    async def _restore(self, name: str, state: _VolumeState) -> None:
        archives = LayerFolder(self._folder / name).paths([state.archive] if state.archive else [])
        if not (state.is_copied and archives and archives[0].exists()):
            problem = f"Docker at {self._engine.address.host} no longer has the volume {name!r}, which was in use."
            older = "".join(f" The tar archive {archive} has its earlier files." for archive in archives)
            advice = f"If that is the right engine, delete {self._folder / name} to begin the volume again."
            raise DeskboxError("box_lost", f"{problem}{older} {advice}")
        self._write(name, dataclasses.replace(state, is_restoring=True))
        async with self._container_with(name) as helper:
            content = read_with_progress(archives[0], "", lambda _: None)
            options = {"path": "/", "copyUIDGID": False}
            await self._engine.call("PUT", f"/containers/{helper}/archive", content=content, timeout=None, **options)
        self._write(name, dataclasses.replace(state, is_restoring=False))

    async def _mark(self, name: str) -> str | None:
        """Returns a value that changes with the volume's files, or None if the scanner cannot read them all."""
        volumes = {_TARGET: self._installation.volume(name)}
        async with Scanner.of(self._kits, await self._kits.empty_image(), volumes, under=[_TARGET]) as scanner:
            with contextlib.suppress(DeskboxError):
                return json.dumps(await scanner.request("entries", ""))
        return None

    @contextlib.asynccontextmanager
    async def _container_with(self, name: str) -> AsyncIterator[str]:
        mount = volume_mount(self._installation.volume(name), _TARGET)
        async with self._kits.unstarted_container(await self._kits.empty_image(), [mount]) as helper:
            yield helper

    async def _exists(self, name: str) -> bool:
        return bool(await self._engine.call_or_none("GET", f"/volumes/{self._installation.volume(name)}"))

    async def _is_in_use(self, name: str) -> bool:
        filters = json.dumps({"volume": [self._installation.volume(name)], "status": ["running", "paused"]})
        return bool(await self._engine.call("GET", "/containers/json", all=True, filters=filters))

    def _read(self, name: str) -> _VolumeState | None:
        return StateFile(self._folder / name / FILE, FORMAT).load(lambda fields: _VolumeState(**fields))

    def _write(self, name: str, state: _VolumeState) -> None:
        StateFile(self._folder / name / FILE, FORMAT).save(dataclasses.asdict(state))
