"""Snapshots as images of the engine. Each has a state file, as a box has, that names its image."""

import asyncio
import contextlib
import json
import logging
import posixpath
import secrets
import shutil
import tarfile
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from ...base.errors import DeskboxError
from ...base.state_file import disk_errors
from ...images import archives
from ...images.config import ImageConfig
from ...images.engine import Engine, EngineError, read_with_progress
from ...transport import sanitize
from ..box_config import BoxConfig
from ..snapshots import Difference, DiffQuery, Frozen, SnapshotResult, Snapshots
from . import plan
from .containers import Containers
from .diff import Comparison, Scanner
from .kits import Kits
from .managed_images import ManagedImages, has_too_many_layers
from .state import BoxState, Installation, container_name

log = logging.getLogger("deskbox")

_COMPARE_TIMEOUT = 900
_MAX_JSON_BYTES = 4 << 20
_MAX_EXPORT_LAYERS = 120


class EngineSnapshots(Snapshots):
    def __init__(self, engine: Engine, installation: Installation, containers: Containers, kits: Kits) -> None:
        self._engine, self._containers, self._kits = engine, containers, kits
        self._folder = installation.home / "docker-snapshots"
        self._images = ManagedImages(engine, installation, "snapshot")
        self._diff_images = ManagedImages(engine, installation, "diff")
        self._flatten_lock = asyncio.Lock()

    async def take(self, box: BoxConfig, snapshot_id: str, frozen: Frozen) -> SnapshotResult:
        self._create_folder(snapshot_id)
        state, size = BoxState.read(box.folder), 0
        config = state.image_config if state.image_config is not None else (await self._image_of(box))["Config"] or {}
        if container := await self._containers.container_with_files(box):
            async with frozen():
                name = await self._images.save(container_name(box.id), snapshot_id)
            size = await self._added_by(name, container["Image"])
        elif state.saved_as:
            name = await self._images.share(state.saved_as, snapshot_id)
        else:
            async with self._kits.unstarted_container((await self._image_of(box))["Id"]) as helper:
                name = await self._images.save(helper, snapshot_id)
        await self._write(snapshot_id, name, config)
        left_out = [f"the image's volume {path}" for path in _uncovered_volumes(box, config)]
        return SnapshotResult(size_bytes=size, left_out=left_out)

    async def restore(self, box: BoxConfig, snapshot_id: str, *, is_new: bool) -> None:
        image, config = await self._read_flattened(snapshot_id)
        await self._containers.rebase(box, image["Id"], config, is_new=is_new)

    async def compare(self, box: BoxConfig, snapshot_id: str | None, query: DiffQuery) -> Sequence[Difference]:
        state = BoxState.read(box.folder)
        if snapshot_id:
            before = (await self._read(snapshot_id))[0]["Id"]
        else:
            before = state.origin or (await self._image_of(box))["Id"]
        async with self._current_image(box) as current, contextlib.AsyncExitStack() as stack:
            scanners = []
            for image in (before, current):
                scanner = await stack.enter_async_context(self._kits.scanner(image))
                skipped = plan.image_volumes(box, state.image_config or {})
                scanners.append(await stack.enter_async_context(Scanner.connect(scanner, query, skipped)))
            try:
                async with asyncio.timeout(_COMPARE_TIMEOUT):
                    return await Comparison(scanners[0], scanners[1], query).differences()
            except TimeoutError:
                message = f"Comparing took over {_COMPARE_TIMEOUT} s. Ask for some paths."
                raise DeskboxError("timeout", message) from None

    async def export(self, snapshot_id: str, image_id: str, archive: Path) -> None:
        image, config = await self._read(snapshot_id)
        with _temporary_path(archive, "root") as root:
            async with self._kits.unstarted_container(image["Id"]) as helper:
                await self._engine.download(f"/containers/{helper}/export", root)
            oci_config = ImageConfig.parse(config).as_oci()
            await asyncio.to_thread(archives.write_image, archive, root, oci_config, image["Architecture"], dated=True)

    async def load(self, archive: Path, snapshot_id: str) -> str:
        self._create_folder(snapshot_id)
        name = self._images.new_name(snapshot_id)
        with _temporary_path(archive, "plain") as uncompressed, _temporary_path(archive, "ours") as renamed:
            await asyncio.to_thread(_retag_export, archive, uncompressed, renamed, name)
            content = read_with_progress(renamed, "", lambda _: None)
            try:
                async for _ in self._engine.events("/images/load", content=content, timeout=None):
                    pass
            except EngineError as error:
                raise DeskboxError("invalid_request", f"Docker cannot read the export: {error.detail}.") from None
        image = await self._engine.call("GET", f"/images/{name}/json")
        await self._write(snapshot_id, name, image["Config"])
        return f"sha256:{image['Id'].removeprefix('sha256:')}"

    async def remove(self, snapshot_id: str) -> None:
        if await self._images.remove(snapshot_id):
            shutil.rmtree(self._folder / snapshot_id, ignore_errors=True)

    async def sweep(self, snapshot_ids: Collection[str]) -> None:
        for holder in await self._diff_images.holders():
            await self._diff_images.remove(holder)
        with_folder = {path.name for path in self._folder.glob("*")}
        for snapshot_id in with_folder.difference(snapshot_ids):
            await self.remove(snapshot_id)
        for snapshot_id in (await self._images.holders()).difference(with_folder, snapshot_ids):
            image = self._images.repository(snapshot_id)  # as when this home is from a backup that is older than it
            log.warning("The image %s has the files of an unknown snapshot. Delete it if unneeded.", image)

    def _create_folder(self, snapshot_id: str) -> None:
        """Creates the snapshot's folder, which outlives its image so that a sweep can tell what a crash left."""
        with disk_errors():
            self._folder.mkdir(0o700, exist_ok=True)
            (self._folder / snapshot_id).mkdir(0o700, exist_ok=True)

    @contextlib.asynccontextmanager
    async def _current_image(self, box: BoxConfig) -> AsyncIterator[str]:
        if not await self._containers.container_with_files(box):
            yield BoxState.read(box.folder).saved_as or (await self._image_of(box))["Id"]
            return
        holder = secrets.token_hex(6)
        try:
            yield await self._diff_images.save(container_name(box.id), holder)
        finally:
            with contextlib.suppress(DeskboxError):  # the next server sweeps it
                await self._diff_images.remove(holder)

    async def _read_flattened(self, snapshot_id: str) -> tuple[dict[str, Any], dict[str, Any]]:
        """Like `_read`, but flattens an image with too many layers. In `take` that would copy it every time."""
        image, config = await self._read(snapshot_id)
        if not has_too_many_layers(image):
            return image, config
        async with self._flatten_lock:  # once for all of its forks
            if has_too_many_layers((await self._read(snapshot_id))[0]):
                async with self._kits.unstarted_container(image["Id"]) as helper:
                    await self._write(snapshot_id, await self._images.flatten(helper, snapshot_id), config)
        return await self._read(snapshot_id)

    async def _added_by(self, name: str, parent: str) -> int:
        new, old = [await self._engine.image(image) for image in (name, parent)]
        return max(0, int(new["Size"] - (old["Size"] if old else 0)))

    async def _image_of(self, box: BoxConfig) -> dict[str, Any]:
        image: dict[str, Any] | None = await self._engine.image(box.image)
        if image is None:
            message = f"Docker no longer has the image that box {box.name!r} was made from. Use one of its snapshots."
            raise DeskboxError("image_not_found", message)
        return image

    async def _read(self, snapshot_id: str) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns the snapshot's image, and the configuration of the image that its boxes have."""
        state = BoxState.read(self._folder / snapshot_id)
        if state.saved_as and (image := await self._engine.image(state.saved_as)):
            return image, state.image_config or {}
        message = f"Docker at {self._engine.address.host} no longer has the image of snapshot {snapshot_id}."
        raise DeskboxError("snapshot_not_found", f"{message} If that is the right engine, use another snapshot.")

    async def _write(self, snapshot_id: str, name: str, config: dict[str, Any]) -> None:
        await asyncio.to_thread(BoxState().write, self._folder / snapshot_id, saved_as=name, image_config=config)


def _uncovered_volumes(box: BoxConfig, config: dict[str, Any]) -> list[str]:
    covered = {each.target for each in box.mounts} | {each.target for each in box.volumes}
    return [path for path in plan.image_volumes(box, config) if path not in covered]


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
