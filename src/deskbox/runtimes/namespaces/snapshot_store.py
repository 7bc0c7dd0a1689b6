"""The namespaces runtime's snapshots. Each is a short stack of layers for each of its box's trees."""

import asyncio
import dataclasses
import os
import secrets
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from ...base.errors import DeskboxError
from ...images import archives
from ...images.names import LOCAL
from ..box_config import BoxConfig
from ..snapshots import Difference, Frozen, Question, Snapshots, Taken
from .box_trees import PAGE, BoxTrees
from .image_store import ImageStore
from .layer_store import LayerShelf, as_chains, layers_file

# With an image's 127 these stay within what an overlay's options can name.
_MOST_LAYERS = 24


class SnapshotStore(Snapshots):
    def __init__(self, folder: Path, boxes: Path, shelf: LayerShelf, trees: BoxTrees, images: ImageStore) -> None:
        self._folder, self._shelf, self._trees, self._images = folder, shelf, trees, images
        for path in folder.glob("*.json"):
            self._note(path.stem, self._page(path.stem))
        for path in boxes.iterdir():
            if page := layers_file(path / PAGE).read():
                shelf.set_needs(path.name, page["base"], page["origin"], as_chains(page["baselines"]))

    async def take(self, box: BoxConfig, snapshot_id: str, frozen: Frozen) -> Taken:
        await self._trees.settle(box)
        trees = self._trees.trees(box)
        async with self._shelf.at_work() as draft:
            async with frozen():
                new_layers = {tree["name"]: secrets.token_hex(12) for tree in trees}
                made = await self._trees.ask("capture", box, draft=str(draft), new_layers=new_layers)
            if made["sizes"]:
                await self._trees.ask("seal", draft=str(draft), sizes=made["sizes"])
            chains, size = made["chains"], sum(made["sizes"].values())
            for tree in trees:
                if len(chains[tree["name"]]) > _MOST_LAYERS:
                    size += await self._shorten(tree, chains[tree["name"]], draft)
            baselines = {tree["name"]: self._keep(tree["baseline"]) for tree in trees if tree["is_reviewed"]}
            await self._write(snapshot_id, {"chains": chains, "baselines": baselines})
        return Taken(size_bytes=size)

    async def _shorten(self, tree: dict[str, Any], chain: list[str], draft: Path) -> int:
        """Merges the newest layers and stops at a much larger one, so that big files are seldom copied again."""
        sizes, count, layer = [self._shelf.size(each) for each in chain], 2, secrets.token_hex(12)
        while count < len(chain) and sizes[-count - 1] <= 2 * sum(sizes[-count:]):
            count += 1
        made = await self._trees.ask("merge", tree=tree, chain=chain, count=count, layer_id=layer, draft=str(draft))
        chain[-count:] = [layer]
        self._shelf.note_spare()
        return int(made["size"])

    def _keep(self, baseline: str) -> str:
        """The changes in a review mean something only beside what they were changes to."""
        folder = self._shelf.layers / secrets.token_hex(12)
        folder.mkdir()
        os.link(baseline, folder / "baseline")
        return folder.name

    async def restore(self, box: BoxConfig, snapshot_id: str, *, is_new: bool) -> None:
        page, names = self._page(snapshot_id), {tree["name"] for tree in self._trees.trees(box)}
        chains, baselines = (
            {name: of for name, of in page[key].items() if name in names} for key in ("chains", "baselines")
        )
        self._trees.rebase(box, chains, baselines, is_new=is_new)
        await self._trees.settle(box)

    async def compare(self, box: BoxConfig, snapshot_id: str | None, question: Question) -> Sequence[Difference]:
        await self._trees.settle(box)
        async with self._shelf.at_work():
            chains = self._page(snapshot_id)["chains"] if snapshot_id else self._trees.page(box)["origin"]
            details = {
                "chains": chains,
                "mount_points": self._trees.mount_points(box),
                "query": dataclasses.asdict(question),
            }
            return [Difference(**each) for each in (await self._trees.ask("compare", box, **details))["found"]]

    async def export(self, snapshot_id: str, image_id: str, archive: Path) -> None:
        image, chains = self._images.entry(image_id), self._page(snapshot_id)["chains"]
        stacks = {
            {"root": "", "local": "usr/local"}[name]: [*self._shelf.files(chains.get(name, [])), *lower]
            for name, lower in self._trees.image_stacks(image_id).items()
        }
        async with self._shelf.at_work() as draft:
            layer = draft / "layer.tar"
            await self._trees.ask("pack", stacks=stacks, target=str(layer), with_deletions=image.on_host_image)
            config = image.config.as_oci() | ({"Labels": {archives.BASE_LABEL: "host"}} if image.on_host_image else {})
            await asyncio.to_thread(archives.write_image, archive, layer, config)

    async def load(self, archive: Path, snapshot_id: str) -> str:
        name = f"{LOCAL}/deskbox-snapshot:{snapshot_id}"
        (image,) = await self._images.load(archive, name, lambda _: None)
        await self._images.untag(name)
        await self._write(snapshot_id, {"chains": {}, "baselines": {}})
        return image.id

    def disk_usage(self) -> int:
        return self._shelf.total_size()

    async def remove(self, snapshot_id: str) -> None:
        (self._folder / f"{snapshot_id}.json").unlink(missing_ok=True)
        self._shelf.set_needs(f"snapshot {snapshot_id}")
        await self._shelf.tidy()

    async def sweep(self, snapshot_ids: Collection[str]) -> None:
        await self._shelf.delete(self._folder.glob(".*.json.*"))
        await self._shelf.clear_drafts()
        for path in self._folder.glob("*.json"):
            if path.stem not in snapshot_ids:
                await self.remove(path.stem)
        await self._shelf.tidy()

    def _page(self, snapshot_id: str) -> dict[str, Any]:
        if page := layers_file(self._folder / f"{snapshot_id}.json").read():
            return page
        raise DeskboxError("snapshot_not_found", f"The files of snapshot {snapshot_id} are gone. Use another.")

    async def _write(self, snapshot_id: str, page: dict[str, Any]) -> None:
        await asyncio.to_thread(layers_file(self._folder / f"{snapshot_id}.json").save, page)
        self._note(snapshot_id, page)

    def _note(self, snapshot_id: str, page: dict[str, Any]) -> None:
        self._shelf.set_needs(f"snapshot {snapshot_id}", page["chains"], as_chains(page["baselines"]))
