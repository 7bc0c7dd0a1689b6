"""A box's writable trees (its root and the machine's folders): their layers, and the jobs on them."""

import asyncio
import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...base.errors import DeskboxError
from ...images.names import HOST_IMAGE
from ...transport import sanitize
from ..box_config import BoxConfig
from . import disks, owners
from .host_image import contents
from .host_image.image import HostImage
from .host_image.store import HostImages
from .ids import Ids
from .image_store import ImageStore
from .launcher_client import Launcher, LaunchError
from .layer_store import Chains, LayerStore, as_chains, layers_file
from .owners import Owner

LAYERS_FILE = "layers.json"

# These jobs can take minutes, and must leave the launcher free to start boxes.
_MAX_CONCURRENT_JOBS = 4


@dataclasses.dataclass(frozen=True)
class BoxFiles:
    owner: Owner
    layers: list[Path]
    """The image's, from the top down."""
    host_image: HostImage | None
    """What they lie on, if anything."""


class BoxTrees:
    def __init__(
        self, launcher: Launcher, layer_store: LayerStore, images: ImageStore, host_images: HostImages, ids: Ids
    ) -> None:
        self._launcher, self._layer_store, self._images = launcher, layer_store, images
        self._host_images, self._ids = host_images, ids
        self.is_privileged = ids.privileged
        self._slots = asyncio.Semaphore(_MAX_CONCURRENT_JOBS)

    def layer_state(self, box: BoxConfig) -> dict[str, Any]:
        """Returns the box's layer state: `base` lies under its own layer, and `origin` is what it was made from."""
        return layers_file(box.folder / LAYERS_FILE).read() or {"base": {}, "origin": {}, "is_settled": True}

    def base(self, box: BoxConfig) -> dict[str, list[str]]:
        return {name: self._layer_store.files(chain) for name, chain in self.layer_state(box)["base"].items()}

    def rebase(self, box: BoxConfig, chains: Chains, baselines: Mapping[str, str], *, is_new: bool) -> None:
        """Records a rollback in one atomic write. `finish_rollback` then deletes the old files."""
        origin = chains if is_new else self.layer_state(box)["origin"]
        is_settled = not (box.folder / "layer").exists()
        box.folder.mkdir(exist_ok=True)
        self._save(box, {"base": chains, "origin": origin, "baselines": baselines, "is_settled": is_settled})

    def forget_tree(self, box: BoxConfig, name: str) -> None:
        state = self.layer_state(box)
        parts = ("base", "origin", "baselines")
        self._save(box, state | {part: {k: v for k, v in state.get(part, {}).items() if k != name} for part in parts})

    def _save(self, box: BoxConfig, state: dict[str, Any]) -> None:
        layers_file(box.folder / LAYERS_FILE).save(state)
        self._layer_store.set_references(box.id, state["base"], state["origin"], as_chains(state["baselines"]))

    async def finish_rollback(self, box: BoxConfig) -> None:
        """Finishes a rollback that is recorded but not done."""
        if not self.layer_state(box)["is_settled"]:
            old = [box.folder / "layer", box.folder / disks.DISK_FILE]
            await self._layer_store.delete([*old, *box.folder.glob("*.manifest"), *box.folder.glob("*.baseline")])
            if any(path.exists() for path in old):
                problem = f"Cannot finish the rollback of box {box.name!r}: its old files could not be deleted."
                raise DeskboxError("file_error", f"{problem} Check the disk, and start it.")
            self._save(box, self.layer_state(box) | {"is_settled": True})
            await self._layer_store.collect_garbage()

    async def files_of(self, box: BoxConfig) -> BoxFiles:
        """Returns what lies under the box's own layers and its snapshot's."""
        image = self._images.entry(box.image or HOST_IMAGE)
        roots = [*map(Path, self.base(box).get("root", [])), *(f / "root" for f in self._images.folders(image.layers))]
        owner = owners.find(box, self._ids, roots, image.on_host_image)
        layers = await self._images.folders_for(image.layers, owner.swap)
        return BoxFiles(owner, layers, await self._host_images.get(owner) if image.on_host_image else None)

    async def host_stacks(self) -> dict[str, list[str]]:
        """Returns the host image's layers, by where each tree is. Under all but the root, the last is the machine's."""
        image = await self._host_images.get(Owner())
        stacks = {path[1:]: [str(image.folder / name), os.path.realpath(path)] for name, path in image.trees.items()}
        return {"": [str(image.folder / "root")], **stacks}

    async def trees(self, box: BoxConfig) -> list[dict[str, Any]]:
        """Describes each of the box's trees, as the launcher's jobs take them."""
        files, base = await self.files_of(box), self.layer_state(box)["base"]
        lower = {"root": [str(box.folder / "identity"), *(str(folder / "root") for folder in files.layers)]}
        locations = {"root": ""}
        if files.host_image:
            lower["root"].append(str(files.host_image.folder / "root"))
            for name, path in files.host_image.trees.items():
                lower[name] = [
                    *(str(f / name) for f in (*files.layers, files.host_image.folder)),
                    os.path.realpath(path),
                ]
                locations[name] = path[1:]
        return [
            {
                "name": name,
                "at": locations[name],
                "upper": str(box.folder / "layer" / name / "upper"),
                "lower": stack,
                "host": None if name == "root" else stack[-1],
                "base": base.get(name, []),
                "manifest": str(box.folder / f"{name}.manifest"),
            }
            for name, stack in lower.items()
        ]

    def mount_points(self, box: BoxConfig) -> list[str]:
        """Returns the mount points that starting the box creates, besides those of its own mounts."""
        on_host = (*contents.SYSTEM_FOLDERS, *map(str, self._host_images.carried.shared))
        paths = map(Path, on_host if self._images.entry(box.image or HOST_IMAGE).on_host_image else ())
        return [str(each)[1:] for path in paths for each in (path, *path.parents)]

    def disk_of(self, box: BoxConfig) -> dict[str, Any]:
        """Returns the fields with which a task mounts the box's disk image, if it has one."""
        disk = box.folder / disks.DISK_FILE
        return {"layer": str(box.folder / "layer"), "disk": disk.exists() and str(disk)}

    async def run_task(self, task: str, box: BoxConfig | None = None, **request: object) -> dict[str, Any]:
        if box:
            request |= {"trees": await self.trees(box), **self.disk_of(box)}
            request["swap"] = owners.recorded_swap(box.folder) or owners.NO_SWAP
        try:
            async with self._slots:
                request |= {"task": task, "store": str(self._layer_store.layers)}
                return (await self._launcher.run_job_as_root("trees", request))[0]
        except LaunchError as error:
            if "No space left" in str(error) or "quota exceeded" in str(error):
                raise DeskboxError("disk_full", "There is not enough disk space. Delete a snapshot or a box.") from None
            raise DeskboxError("file_error", f"Cannot work on the box's files: {sanitize(str(error))}.") from None
