"""A box's writable trees: what lies under each, and jobs on them."""

import asyncio
import dataclasses
import errno
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...base.errors import DeskboxError
from ...images.names import HOST_IMAGE
from ...transport import plain
from ..box_config import BoxConfig
from ..snapshots import Frozen, Proposal, Question, Refusal, Reviews
from . import disks, mounts
from .host_image import HostImage, skeleton
from .image_store import ImageStore
from .launcher_client import Launcher, LaunchError
from .layer_store import Chains, LayerShelf, as_chains, layers_file

PAGE = "layers.json"

# They can take minutes, and must leave the launcher free to start boxes.
_JOBS_AT_ONCE = 4


class BoxTrees(Reviews):
    def __init__(self, launcher: Launcher, shelf: LayerShelf, images: ImageStore, host_image: HostImage) -> None:
        self._launcher, self._shelf, self._images, self._host_image = launcher, shelf, images, host_image
        self._slots = asyncio.Semaphore(_JOBS_AT_ONCE)

    def page(self, box: BoxConfig) -> dict[str, Any]:
        """`base` is what lies under its own layer, and `origin` what it was made from."""
        return layers_file(box.folder / PAGE).read() or {"base": {}, "origin": {}, "is_settled": True}

    def base(self, box: BoxConfig) -> dict[str, list[str]]:
        return {name: self._shelf.files(chain) for name, chain in self.page(box)["base"].items()}

    def rebase(self, box: BoxConfig, chains: Chains, baselines: Mapping[str, str], *, is_new: bool) -> None:
        """This one write is the whole of a rollback. `settle` then clears away the old files, however often it runs."""
        origin = chains if is_new else self.page(box)["origin"]
        is_settled = not baselines and not (box.folder / "layer").exists()
        box.folder.mkdir(exist_ok=True)
        layers_file(box.folder / PAGE).save(
            {"base": chains, "origin": origin, "baselines": baselines, "is_settled": is_settled}
        )
        self._shelf.set_needs(box.id, chains, origin, as_chains(baselines))

    async def settle(self, box: BoxConfig) -> None:
        page = self.page(box)
        if not page["is_settled"]:
            old = [box.folder / "layer", box.folder / disks.DISK_FILE]
            await self._shelf.delete([*old, *box.folder.glob("*.manifest"), *box.folder.glob("*.baseline")])
            try:
                if any(path.exists() for path in old):
                    raise OSError(errno.EEXIST, "its old files could not be deleted")
                if page["baselines"]:
                    await self._refill(box, page)
            except OSError as error:
                message = (
                    f"Cannot finish the rollback of box {box.name!r}: {error.strerror}. Check the disk, and start it."
                )
                raise DeskboxError("file_error", message) from None
            layers_file(box.folder / PAGE).save(page | {"is_settled": True})
            await self._shelf.tidy()
        if any(box.folder.glob("*.journal")):
            await self.ask("settle", box)

    async def _refill(self, box: BoxConfig, page: dict[str, Any]) -> None:
        (box.folder / "layer").mkdir()
        if os.geteuid() == 0:
            await asyncio.to_thread(disks.prepare, box)
        for name, layer in page["baselines"].items():
            os.link(self._shelf.layers / layer / "baseline", box.folder / f"{name}.baseline")
        await self.ask("refill", box, chains=page["base"])

    def image_stacks(self, image_id: str) -> dict[str, list[str]]:
        """The layers of the image, for each tree that it has."""
        image = self._images.entry(image_id)
        names = ("root", "local") if image.on_host_image else ("root",)
        return {name: [str(folder / name) for folder in self._images.folders(image.layers)] for name in names}

    def trees(self, box: BoxConfig) -> list[dict[str, Any]]:
        lower, base = self.image_stacks(box.image or HOST_IMAGE), self.page(box)["base"]
        lower["root"].insert(0, str(box.folder / "identity"))
        if "local" in lower:
            lower["root"].append(str(self._host_image.folder / "root"))
            lower["local"] += [str(self._host_image.folder / "local"), os.path.realpath("/usr/local")]
        places = {"root": "", "local": "usr/local"}
        for mount in (mount for mount in box.mounts if mount.review):
            lower[mounts.review_name(mount)], places[mounts.review_name(mount)] = [mount.source], mount.target[1:]
        return [
            {
                "name": name,
                "at": places[name],
                "upper": str(box.folder / "layer" / name / "upper"),
                "lower": stack,
                "machine": None if name == "root" else stack[-1],
                "is_reviewed": (is_reviewed := name.startswith("review-")),
                "base": [] if is_reviewed else base.get(name, []),
                **{kind: str(box.folder / f"{name}.{kind}") for kind in ("manifest", "baseline", "journal")},
            }
            for name, stack in lower.items()
        ]

    def mount_points(self, box: BoxConfig) -> list[str]:
        """Those that starting the box makes, besides its own mounts'."""
        on_host = (*skeleton.SYSTEM_FOLDERS, *map(str, self._host_image.shared))
        paths = map(Path, on_host if self._images.entry(box.image or HOST_IMAGE).on_host_image else ())
        return [str(each)[1:] for path in paths for each in (path, *path.parents)]

    async def ask(self, task: str, box: BoxConfig | None = None, **request: object) -> dict[str, Any]:
        if box:
            disk = box.folder / disks.DISK_FILE
            request |= {
                "trees": self.trees(box),
                "layer": str(box.folder / "layer"),
                "disk": disk.exists() and str(disk),
            }
        try:
            async with self._slots:
                request |= {"task": task, "shelf": str(self._shelf.layers)}
                return (await self._launcher.ask_as_root("trees", request))[0]
        except LaunchError as error:
            if "No space left" in str(error) or "quota exceeded" in str(error):
                raise DeskboxError("disk_full", "The disk has no room for that. Delete a snapshot or a box.") from None
            raise DeskboxError("file_error", f"Cannot work on the box's files: {plain(str(error))}.") from None

    async def renew_reviews(self, box: BoxConfig, discard: Sequence[str] | None = None) -> None:
        if any(mount.review for mount in box.mounts):
            await self.ask("renew", box, discard=discard)

    async def proposals(self, box: BoxConfig, question: Question) -> Sequence[Proposal]:
        await self.settle(box)
        answer = await self.ask("propose", box, query=dataclasses.asdict(question))
        return [Proposal(**each) for each in answer["found"]]

    async def apply(
        self, box: BoxConfig, versions: Mapping[str, str], frozen: Frozen, *, overwrite: bool
    ) -> Mapping[str, Refusal]:
        async with frozen():
            answer = await self.ask("apply", box, versions=versions, overwrite=overwrite)
        refused: dict[str, Refusal] = answer["refused"]
        return refused

    async def discard(self, box: BoxConfig, paths: Sequence[str]) -> None:
        await self.settle(box)
        await self.renew_reviews(box, paths)
