"""Snapshots as layers in DESKBOX_HOME, with an image in the engine for as long as nobody prunes it."""

import asyncio
import contextlib
import json
import logging
import posixpath
import shutil
import tarfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import IO

from ...base.errors import DeskboxError
from ...base.state_file import disk_errors
from ...images import archives
from ...images.config import ImageConfig
from ...images.engine import Engine, EngineError
from ...transport import sanitize
from ..box_config import BoxConfig
from ..snapshots import Difference, DiffQuery, Frozen, SnapshotResult, Snapshots
from .box_files import BoxFiles
from .copies import Copies, Copy
from .diff import Comparison, scanners
from .kits import Kits
from .layers import LayerFolder
from .managed_images import ManagedImages
from .state import FILE, BoxState, Installation, container_name

log = logging.getLogger("deskbox")

_COMPARE_TIMEOUT = 900
_MAX_JSON_BYTES = 4 << 20
_MAX_EXPORT_LAYERS = 120


class EngineSnapshots(Snapshots):
    def __init__(self, engine: Engine, installation: Installation, files: BoxFiles, copies: Copies, kits: Kits) -> None:
        self._engine, self._files, self._copies, self._kits = engine, files, copies, kits
        self._folder = installation.home / "docker-snapshots"
        self._images = ManagedImages(engine, installation, "snapshot")
        self._old_snapshots_lock = asyncio.Lock()

    async def take(self, box: BoxConfig, snapshot_id: str, frozen: Frozen) -> SnapshotResult:
        folder, name = self._create_folder(snapshot_id), self._images.new_name(snapshot_id)
        state, size, left_out = BoxState.read(box.folder), 0, []
        try:
            state, container = await self._files.locate(box)
        except DeskboxError as error:
            if error.code != "box_lost":
                raise
            container, left_out = None, ["what the box wrote since it last stopped, which Docker no longer has"]
        if container:
            async with frozen():
                name = await self._images.save(container_name(box.id), snapshot_id)
            layers = await (self._files.last_copy(box) if state.is_copied else self._files.copy(box, name, folder))
            size = layers[-1].stat().st_size
            if self._files.image_volumes(box):  # only the copy has their files
                await self._images.remove(snapshot_id)
        else:
            if not left_out:
                await self._files.save(box)
            layers = await self._files.last_copy(box)
        await self._write(folder, Copy(name, layers, state.image_config or {}))
        return SnapshotResult(size_bytes=size, left_out=left_out)

    async def restore(self, box: BoxConfig, snapshot_id: str, *, is_new: bool) -> None:
        await self._files.rebase(box, await self._read(snapshot_id), is_new=is_new)
        if not is_new:
            with contextlib.suppress(DeskboxError):  # its next start does this too
                await self._files.remove_replaced(box)

    async def compare(self, box: BoxConfig, snapshot_id: str | None, query: DiffQuery) -> Sequence[Difference]:
        before = await (self._image(snapshot_id) if snapshot_id else self._files.first_image(box))
        async with (
            self._files.current_image(box) as current,
            scanners(self._kits, before, current, self._files.image_volumes(box), under=query.under) as (old, new),
        ):
            try:
                async with asyncio.timeout(_COMPARE_TIMEOUT):
                    return await Comparison(old, new, query).differences()
            except TimeoutError:
                message = f"Comparing took over {_COMPARE_TIMEOUT} s. Ask for some paths."
                raise DeskboxError("timeout", message) from None

    async def export(self, snapshot_id: str, image_id: str, archive: Path) -> None:
        copy = await self._read(snapshot_id)
        image = await self._copies.image(copy)
        architecture = (await self._engine.image(image)).get("Architecture") or self._engine.version["Arch"]
        with _temporary_path(archive, "root") as root:
            async with self._kits.unstarted_container(image) as helper:
                await self._engine.download(f"/containers/{helper}/export", root)
            oci_config = ImageConfig.parse(copy.config).as_oci()
            await asyncio.to_thread(archives.write_image, archive, root, oci_config, architecture, dated=True)

    async def load(self, archive: Path, snapshot_id: str) -> str:
        folder, name = self._create_folder(snapshot_id), self._images.new_name(snapshot_id)
        with _temporary_path(archive, "plain") as uncompressed, _temporary_path(archive, "ours") as renamed:
            await asyncio.to_thread(_retag_export, archive, uncompressed, renamed, name)
            try:
                await self._engine.load(renamed)
            except EngineError as error:
                raise DeskboxError("invalid_request", f"Docker cannot read the export: {error.detail}.") from None
        image = await self._engine.call("GET", f"/images/{name}/json")
        config = await self._kits.image_config(image)
        await self._write(folder, Copy(name, await self._copies.store(name, None, folder), config))
        return f"sha256:{image['Id'].removeprefix('sha256:')}"

    async def remove(self, snapshot_id: str) -> None:
        async with self._old_snapshots_lock:  # its layers may be the parent of one that is being copied
            BoxState().drop_unused_layers(self._folder / snapshot_id)
            (self._folder / snapshot_id / FILE).unlink(missing_ok=True)
        if await self._images.remove(snapshot_id):
            shutil.rmtree(self._folder / snapshot_id, ignore_errors=True)

    async def sweep(self, snapshot_ids: Collection[str]) -> None:
        with_folder = {path.name for path in self._folder.glob("*")}
        for snapshot_id in with_folder.difference(snapshot_ids):
            await self.remove(snapshot_id)
        for snapshot_id in (await self._images.holders()).difference(with_folder, snapshot_ids):
            image = self._images.repository(snapshot_id)  # as when this home is from a backup that is older than it
            log.warning("The image %s has the files of an unknown snapshot. Delete it if unneeded.", image)

    async def copy_old_snapshots(self) -> None:
        """Copies the snapshots that an old release left in the engine alone."""
        for folder in list(self._folder.glob("*")):
            with contextlib.suppress(DeskboxError):  # whoever uses it is told
                await self._read(folder.name)

    def _create_folder(self, snapshot_id: str) -> Path:
        """Creates the snapshot's folder, which outlives its image so that a sweep can tell what a crash left."""
        with disk_errors():
            self._folder.mkdir(0o700, exist_ok=True)
            (self._folder / snapshot_id).mkdir(0o700, exist_ok=True)
        return self._folder / snapshot_id

    async def _image(self, snapshot_id: str) -> str:
        return await self._copies.image(await self._read(snapshot_id))

    async def _read(self, snapshot_id: str) -> Copy:
        folder = self._folder / snapshot_id
        if not BoxState.read(folder).is_copied:
            async with self._old_snapshots_lock:
                await self._copy_old_snapshot(folder)
        return _copy_in(folder)

    async def _copy_old_snapshot(self, folder: Path) -> None:
        state = BoxState.read(folder)
        if state.is_copied:
            return
        if not (state.saved_as and (image := await self._engine.image(state.saved_as))):
            message = f"Docker at {self._engine.address.host} no longer has the image of snapshot {folder.name}."
            raise DeskboxError("snapshot_not_found", f"{message} If that is the right engine, use another snapshot.")
        # Its base image is not recorded. Any parent gives a true copy, and one of the same image gives a small one.
        others = (_copy_in(other) for other in self._folder.glob("*") if BoxState.read(other).is_copied)
        similar = (other for other in others if other.config == (state.image_config or {}))
        parent = min(similar, key=lambda other: len(other.layers), default=None)
        layers = await self._copies.store(image["Id"], parent, folder)
        await self._write(folder, Copy(state.saved_as, layers, state.image_config or {}))

    async def _write(self, folder: Path, copy: Copy) -> None:
        layers = await LayerFolder(folder).link(copy.layers)
        fields = {"saved_as": copy.image, "image_config": copy.config, "layers": layers, "is_copied": True}
        await asyncio.to_thread(BoxState().write, folder, **fields)


def _copy_in(folder: Path) -> Copy:
    state = BoxState.read(folder)
    assert state.saved_as is not None
    return Copy(state.saved_as, LayerFolder(folder).paths(state.layers), state.image_config or {})


@contextlib.contextmanager
def _temporary_path(archive: Path, suffix: str) -> Iterator[Path]:
    """Yields a temporary path named after the archive, so that both are cleaned up together after a crash."""
    path = archive.with_name(f"{archive.name}-{suffix}")
    try:
        with disk_errors():
            yield path
    finally:
        path.unlink(missing_ok=True)


def _retag_export(export: Path, uncompressed: Path, archive: Path, name: str) -> None:
    """Rewrites an export as a new image tagged only `name`, so that the user's original is never touched."""
    if (contents := archives.examine(export)).kind != "docker" or len(contents.names) != 1:
        raise DeskboxError("invalid_request", "That is not the export of a snapshot. Import it as an image.")
    archives.decompress(export, uncompressed)
    try:
        with tarfile.open(uncompressed, "r:") as tar:
            members = {posixpath.normpath(member.name): member for member in tar}

            def open_member(path: str) -> IO[bytes]:
                if file := tar.extractfile(members[posixpath.normpath(path)]):
                    return file
                raise ValueError(f"{path} is not a file")

            (manifest,) = json.loads(open_member("manifest.json").read(_MAX_JSON_BYTES))
            image = json.loads(open_member(manifest["Config"]).read(_MAX_JSON_BYTES))
            if archives.is_based_on_host_image(image):
                message = "That snapshot is of the image `host`, whose programs it lacks. Import it on namespaces."
                raise DeskboxError("unsupported", message)
            if not 0 < len(manifest["Layers"]) <= _MAX_EXPORT_LAYERS:
                raise ValueError(f"it must have 1 to {_MAX_EXPORT_LAYERS} layers")
            config = ImageConfig.parse(image.get("config")).as_oci() | {"Labels": {"deskbox.imported": name}}
            layers = [open_member(path) for path in manifest["Layers"]]
            diff_ids = image["rootfs"]["diff_ids"]
            archives.write_layers(archive, layers, diff_ids, config, image["architecture"], tags=[name], dated=True)
    except (*archives.READ_ERRORS, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        message = f"The export is damaged ({sanitize(str(error))}). Make it again."
        raise DeskboxError("invalid_request", message) from None
