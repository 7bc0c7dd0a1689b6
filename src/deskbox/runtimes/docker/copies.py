"""Copying images from the engine to DESKBOX_HOME and back, which makes the engine's own a cache.

An engine hands out only whole images. So a base image is copied once, and of any other image only the files in which it
differs from one that has a copy.
"""

import asyncio
import contextlib
import dataclasses
import tarfile
import weakref
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from ...base.errors import DeskboxError
from ...base.state_file import disk_errors
from ...images import archives
from ...images.config import ImageConfig
from ...images.engine import CHUNK_BYTES, Engine, EngineError, is_described
from . import managed_images, plan
from .diff import changed_files, scanners
from .kits import Kits
from .layers import LayerFolder
from .managed_images import ManagedImages
from .state import BoxState, Installation

_MAX_PARALLEL_COPIES = 4


@dataclasses.dataclass(frozen=True)
class Copy:
    """An image's name in the engine, and what it takes to make that image again."""

    image: str
    layers: Sequence[Path]
    config: Mapping[str, Any]


class Copies:
    def __init__(self, engine: Engine, installation: Installation, kits: Kits) -> None:
        self._engine, self._installation, self._kits = engine, installation, kits
        self._base_images = ManagedImages(engine, installation, "base")
        self._slots = asyncio.Semaphore(_MAX_PARALLEL_COPIES)
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    async def store(
        self, image: str, parent: Copy | None, folder: Path, volumes: Mapping[str, str] | None = None
    ) -> list[Path]:
        """Copies an image to a holder's folder, and returns its layers. `volumes` maps paths to volumes to include."""
        async with self._slots:
            if parent:
                try:
                    return [*parent.layers, await self._store_changes(image, parent, folder, volumes or {})]
                except DeskboxError as error:  # a box can make a tree that is too wide or too deep to compare
                    if volumes or error.code not in ("too_large", "file_error"):
                        raise
            layers = [await self._store_whole(image, folder)]
            if volumes:
                layers.append(await self._store_changes(image, Copy(image, layers, {}), folder, volumes))
            return layers

    async def base(self, image_id: str | None, config: Mapping[str, Any], *, to_run: bool = False) -> Copy | None:
        """Returns the copy of one of the user's images, which is made now if necessary. None if it is too late."""
        assert image_id is not None
        holder = image_id.removeprefix("sha256:")
        folder = self._installation.base_copies / holder
        async with self._lock(holder):
            state, original = BoxState.read(folder), await self._engine.image(image_id)
            if not state.is_copied:
                if not original:
                    return None
                # An engine makes the VOLUME paths that an image lacks. As they come first, the image's own prevail.
                files = [await LayerFolder(folder).add(_folders(paths))] if (paths := plan.volume_paths(config)) else []
                layers = await LayerFolder(folder).link([*files, await self._store_whole(image_id, folder)])
                state = state.write(folder, saved_as=self._base_images.new_name(holder), layers=layers, is_copied=True)
        assert state.saved_as is not None
        name = image_id if original and not to_run else state.saved_as
        return Copy(name, LayerFolder(folder).paths(state.layers), config)

    async def image(self, copy: Copy, *, to_run: bool = False) -> str:
        """Returns the copy's image, after loading it if the engine has none, or none that a box can run in."""
        async with self._lock(copy.image):
            details = await self._engine.image(copy.image)
            if details and (can_run_box(details) or not to_run):
                return copy.image
            if not (copy.layers and all(layer.exists() for layer in copy.layers)):
                problem = f"Docker at {self._engine.address.host} no longer has {copy.image}, nor has DESKBOX_HOME."
                raise DeskboxError("box_lost", f"{problem} Restore a backup, use another snapshot, or delete the box.")
            if details:
                with contextlib.suppress(EngineError):  # a container has it, so it stays without its name
                    await self._engine.call("DELETE", f"/images/{copy.image}", timeout=None)
            await self._load(copy)
        return copy.image

    async def _store_whole(self, image: str, folder: Path) -> Path:
        # Not `docker save`: the containerd store may have an image's files and lack its layers.
        async with (
            self._kits.unstarted_container(image) as helper,
            self._engine.stream("GET", f"/containers/{helper}/export", timeout=None) as files,
        ):
            return await LayerFolder(folder).add(files.aiter_bytes(CHUNK_BYTES))

    async def _store_changes(self, image: str, parent: Copy, folder: Path, volumes: Mapping[str, str]) -> Path:
        async with scanners(self._kits, await self.image(parent), image, volumes, detailed=True) as (old, new):
            return await LayerFolder(folder).add(changed_files(old, new))

    async def _load(self, copy: Copy) -> None:
        def write() -> None:
            with contextlib.ExitStack() as stack, disk_errors():
                files = [stack.enter_context(layer.open("rb")) for layer in copy.layers]
                diff_ids = [f"sha256:{layer.name}" for layer in copy.layers]
                config, architecture = ImageConfig.parse(copy.config).as_oci(), self._engine.version["Arch"]
                archives.write_layers(archive, files, diff_ids, config, architecture, tags=[copy.image], dated=True)

        archive = self._installation.spool_path()
        try:
            await asyncio.to_thread(write)
            await self._engine.load(archive)
        finally:
            archive.unlink(missing_ok=True)

    def _lock(self, key: str) -> asyncio.Lock:
        return self._locks.setdefault(key, asyncio.Lock())


async def _folders(paths: Sequence[str]) -> AsyncIterator[bytes]:
    """Yields a layer of empty folders."""
    for folder in sorted({each for path in map(PurePosixPath, paths) for each in (path, *path.parents) if each.name}):
        header = tarfile.TarInfo(str(folder)[1:])
        header.type, header.mode = tarfile.DIRTYPE, 0o755
        yield header.tobuf()
    yield bytes(2 * tarfile.BLOCKSIZE)


def can_run_box(image: Mapping[str, Any]) -> bool:
    """Returns whether commits of a container of this image would work, and would have all of the container's files.

    They leave out the image's VOLUME paths, and no option turns those off. An image made from a copy has none.
    """
    if not is_described(image) or (image.get("Config") or {}).get("Volumes"):
        return False
    return len(image["RootFS"].get("Layers") or ()) < managed_images.MAX_LAYERS
