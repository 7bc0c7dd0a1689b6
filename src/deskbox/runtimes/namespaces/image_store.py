"""The namespaces runtime's images. Each layer is unpacked once, into a folder that boxes stack as an overlay."""

import asyncio
import contextlib
import dataclasses
import datetime
import hashlib
import os
import secrets
import time
import weakref
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Sequence
from pathlib import Path
from typing import Any

from ...base.errors import DeskboxError
from ...base.state_file import StateFile
from ...images import archives
from ...images.config import ImageConfig
from ...images.layout import Layout, Manifest
from ...images.names import HOST_IMAGE, Name, canonical_name, is_id
from ...images.progress import Progress, Report, with_progress
from ...images.registry import credentials_for
from ...transport import sanitize
from ..box_config import BoxConfig
from ..interface import Image, Images
from .host_image import contents
from .host_image.store import HostImages
from .launcher_client import Launcher, LaunchError
from .owners import NO_SWAP, Owner, Swap

_FORMAT = 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class Entry:
    """What is stored about one image. The field names are the keys in the file."""

    layers: list[str]
    """Folders under layers/, from the bottom up."""
    config: ImageConfig
    size_bytes: int
    created_at: float
    on_host_image: bool = False
    """Whether its layers are stacked on the host's own programs."""


def _parse_index(fields: dict[str, Any]) -> tuple[dict[str, Entry], dict[str, str]]:
    entries = fields["images"].items()
    images = {image_id: Entry(**entry | {"config": ImageConfig(**entry["config"])}) for image_id, entry in entries}
    return images, fields["names"]


_HOST = Entry(layers=[], config=ImageConfig(), size_bytes=0, created_at=0, on_host_image=True)


class ImageStore(Images):
    def __init__(self, folder: Path, launcher: Launcher, host_images: HostImages) -> None:
        self._layers, self._staging = folder / "layers", folder / "drafts"
        for path in (self._layers, self._staging):
            path.mkdir(parents=True, exist_ok=True)
        self._launcher, self._host_images = launcher, host_images
        self._file = StateFile(folder / "index.json", _FORMAT)
        self._entries, self._ids_by_name = self._file.load(_parse_index) or ({}, {})
        self._pending_layers: Counter[str] = Counter()
        """The layers of images that are being pulled or loaded."""
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    async def clear_staging(self) -> None:
        """Deletes what a killed server was unpacking. Its complete layers stay, for the next attempt."""
        await self._delete(self._staging.iterdir())

    def entry(self, image_id: str) -> Entry:
        if entry := _HOST if image_id == HOST_IMAGE else self._entries.get(image_id):
            return entry
        raise DeskboxError("image_not_found", "The box's image is gone from DESKBOX_HOME. Restore it from a backup.")

    def folders(self, layers: Sequence[str]) -> list[Path]:
        """Returns the layers' folders from the top down, as an overlay takes them."""
        return [self._layers / layer for layer in reversed(layers)]

    async def folders_for(self, layers: Sequence[str], swap: Swap) -> list[Path]:
        """Returns the layers' folders for a box with `swap`, copying them with their owners swapped on first use."""
        if swap == NO_SWAP:
            return self.folders(layers)
        copies = [folder / "swapped-{}-{}".format(*swap) for folder in self.folders(layers)]
        for copy in copies:
            async with self._locks.setdefault(str(copy), asyncio.Lock()):
                if not copy.exists():
                    trees = [str(tree) for name in ("root", *contents.TREES) if (tree := copy.parent / name).exists()]
                    request = {"trees": trees, "target": str(copy), "swap": swap}
                    await self._launcher.run_job_as_root("swap_owners", request)
        return copies

    async def find(self, name_or_id: str) -> Image | None:
        if name_or_id == HOST_IMAGE:
            return Image(id=HOST_IMAGE, names=(HOST_IMAGE,))
        if is_id(name_or_id):
            id_prefix = f"sha256:{name_or_id.removeprefix('sha256:')}"
            image_id = next((each for each in self._entries if each.startswith(id_prefix)), None)
        else:
            image_id = self._ids_by_name.get(name_or_id)
        return self._describe(image_id) if image_id else None

    async def list(self) -> Sequence[Image]:
        return [self._describe(image_id) for image_id in self._entries]

    async def pull(self, name: str, report: Report, *, anonymous: bool) -> Image:
        parsed = Name.parse(name)
        report(Progress(f"looking up {name}"))
        async with self._staging_folder() as folder:
            layout = Layout(folder)
            credentials = None if anonymous else await asyncio.to_thread(credentials_for, parsed.registry)
            manifest = await layout.fetch_manifest(parsed, credentials, anonymous=anonymous)
            async with self._lock_layers(manifest) as missing:
                if known := self._entries.get(manifest.digest):
                    return self._add(manifest.digest, known, [name])
                fetched = await layout.download(parsed, manifest, {digest for _, digest in missing}, report)
                entry = await self._unpack(layout, dataclasses.replace(manifest, config=fetched.config), name, report)
                return self._add(manifest.digest, entry, [name])

    async def load(self, archive: Path, name: str | None, report: Report) -> Sequence[Image]:
        report(Progress("reading the archive"))
        contents = await asyncio.to_thread(archives.examine, archive)
        images = []
        for index, archive_names in enumerate(archives.import_names(contents, name)):
            names = [canonical_name(str(Name.parse(str(each)))) for each in archive_names]
            async with self._staging_folder() as folder:
                layout = Layout(folder)
                manifest = await layout.import_archive(archive, contents, index)
                async with self._lock_layers(manifest):
                    entry = await self._unpack(layout, manifest, names[0], report)
                    images.append(self._add(manifest.digest, entry, names))
        return images

    async def commit(self, box: BoxConfig, name: str) -> Image:
        assert box.image is not None
        base, layer = self.entry(box.image), secrets.token_hex(32)
        async with self._staging_folder() as folder:
            for overlay in (box.folder / "layer" / name for name in ("root", *contents.TREES)):
                if not overlay.exists():
                    continue
                await self._prepare([overlay / "upper", *(each / overlay.name for each in self.folders(base.layers))])
                await self._launcher.run("mv", "--", str(overlay / "upper"), str(folder / overlay.name))
            size = await self._seal(folder)
            folder.rename(self._layers / layer)
        layers = [*base.layers, layer]
        entry = dataclasses.replace(base, layers=layers, size_bytes=base.size_bytes + size, created_at=time.time())
        return self._add(f"sha256:{layer}", entry, [name])

    async def untag(self, name: str) -> None:
        self._save(self._entries, {key: value for key, value in self._ids_by_name.items() if key != name})

    async def remove(self, image: Image) -> None:
        images = {image_id: entry for image_id, entry in self._entries.items() if image_id != image.id}
        self._save(images, self._ids_by_name)
        await self.collect_garbage()

    async def collect_garbage(self) -> None:
        needed = {layer for entry in self._entries.values() for layer in entry.layers} | set(+self._pending_layers)
        # Renamed first, so that a half-deleted layer is never taken for a complete one.
        unneeded = [folder for folder in self._layers.iterdir() if folder.name not in needed]
        await self._delete([folder.rename(self._staging / secrets.token_hex(8)) for folder in unneeded])

    def _save(self, entries: dict[str, Entry], names: dict[str, str]) -> None:
        """Replaces the index of images and their names. Nothing changes unless it can be saved."""
        names = {name: image_id for name, image_id in names.items() if image_id in entries}
        self._file.save({"images": {key: dataclasses.asdict(entry) for key, entry in entries.items()}, "names": names})
        self._entries, self._ids_by_name = entries, names

    def _describe(self, image_id: str) -> Image:
        entry = self._entries[image_id]
        names = tuple(name for name, named in self._ids_by_name.items() if named == image_id)
        return Image(id=image_id, names=names, size_bytes=entry.size_bytes, created_at=entry.created_at)

    def _add(self, image_id: str, entry: Entry, names: Iterable[str]) -> Image:
        self._save(self._entries | {image_id: entry}, self._ids_by_name | dict.fromkeys(names, image_id))
        return self._describe(image_id)

    @contextlib.asynccontextmanager
    async def _lock_layers(self, manifest: Manifest) -> AsyncIterator[Sequence[tuple[str, str]]]:
        """Yields the layers that are missing, with their blobs' digests. Whoever else needs one of them waits."""
        chain = _chain(manifest)
        self._pending_layers.update(layer for layer, _ in chain)
        try:
            async with contextlib.AsyncExitStack() as locks:
                for layer, _ in chain:  # always from the bottom up, so two claims cannot wait for each other
                    if not (self._layers / layer).exists():
                        await locks.enter_async_context(self._locks.setdefault(layer, asyncio.Lock()))
                yield [(layer, digest) for layer, digest in chain if not (self._layers / layer).exists()]
        finally:
            self._pending_layers.subtract(layer for layer, _ in chain)

    async def _unpack(self, layout: Layout, manifest: Manifest, name: str, report: Report) -> Entry:
        config, chain = layout.config(manifest), _chain(manifest)
        layers, sizes = [layer for layer, _ in chain], [size for _, size in manifest.layers]
        on_host = archives.is_based_on_host_image(config)
        for depth, (layer, digest) in enumerate(chain):
            if not (self._layers / layer).exists():
                with layout.blob(digest).open("rb") as blob:

                    def measure(before: int = sum(sizes[:depth]), fd: int = blob.fileno()) -> Progress:
                        # The job reads from this very descriptor.
                        return Progress(f"unpacking {name}", before + os.lseek(fd, 0, os.SEEK_CUR), sum(sizes))

                    unpacking = self._unpack_layer(layer, layers[:depth], blob.fileno(), name, on_host)
                    await with_progress(unpacking, measure, report)
        size = sum(int((folder / "size").read_text()) for folder in self.folders(layers))
        created = _seconds(config.get("created"))
        image_config = ImageConfig.parse(config.get("config"))
        return Entry(layers=layers, config=image_config, size_bytes=size, created_at=created, on_host_image=on_host)

    async def _unpack_layer(self, layer: str, below: Sequence[str], blob: int, name: str, on_host: bool) -> None:
        async with self._staging_folder() as folder:
            host = await self._host_images.get(Owner()) if on_host else None
            lower = [*self.folders(below), *([host.folder] if host else [])]
            request = {
                "folder": str(folder),
                "lower": [str(each / "root") for each in lower],
                "trees": [
                    {"name": tree, "at": at, "lower": [str(each / tree) for each in lower]}
                    for tree, at in (host.trees if host else {}).items()
                ],
            }
            try:
                await self._host_images.run_job(host, "unpack", request, [blob])
                await self._prepare([folder / "root"])
            except LaunchError as error:
                if "No space left" in str(error):
                    message = f"There is not enough disk space for {name}. Free some, as with `deskbox image prune`."
                    raise DeskboxError("disk_full", message) from None
                message = f"Cannot unpack {name}: {sanitize(str(error))}. Check the image."
                raise DeskboxError("pull_failed", message) from None
            await self._seal(folder)
            folder.rename(self._layers / layer)

    async def _prepare(self, stack: Sequence[Path]) -> None:
        """Puts the top layer of a stack in the form in which it is stored."""
        await self._launcher.run_job_as_root("trees", {"task": "prepare", "stack": list(map(str, stack))})

    async def _seal(self, folder: Path) -> int:
        """Records a layer's size and flushes it, so that a power cut cannot leave it with a name and no content."""
        size = int((await self._launcher.run("du", "-sk", "--", str(folder))).split()[0]) * 1024
        (folder / "size").write_text(str(size))
        await self._launcher.run("sync", "--file-system", "--", str(folder))
        return size

    @contextlib.asynccontextmanager
    async def _staging_folder(self) -> AsyncIterator[Path]:
        folder = self._staging / secrets.token_hex(8)
        folder.mkdir()
        try:
            yield folder
        finally:
            await self._delete([folder])

    async def _delete(self, folders: Iterable[Path]) -> None:
        if paths := [str(folder) for folder in folders if folder.exists()]:
            with contextlib.suppress(DeskboxError):  # the next server tries again
                await self._launcher.run("rm", "-rf", "--", *paths)


def _chain(manifest: Manifest) -> list[tuple[str, str]]:
    """Returns each layer's folder name and blob digest. The name hashes the layers below, which whiteouts need."""
    chain, layer = [], ""
    for digest, _ in manifest.layers:
        layer = hashlib.sha256(f"{layer} {digest}".encode()).hexdigest()
        chain.append((layer, digest))
    return chain


def _seconds(created: object) -> float:
    try:
        return datetime.datetime.fromisoformat(str(created)).timestamp()
    except (ValueError, OverflowError):
        return time.time()
