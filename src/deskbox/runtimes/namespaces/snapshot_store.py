"""The namespaces runtime's snapshots. Each is a short stack of layers for each of its box's trees."""

import asyncio
import dataclasses
import secrets
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from ...base.errors import DeskboxError
from ...images import archives
from ...images.names import LOCAL
from ..box_config import BoxConfig
from ..snapshots import Difference, DiffQuery, Frozen, SnapshotResult, Snapshots
from . import old_reviews, owners
from .box_trees import LAYERS_FILE, BoxTrees
from .host_image import contents
from .image_store import ImageStore
from .layer_store import LayerStore, as_chains, layers_file

# With an image's 127 these stay within what an overlay's options can name.
_MAX_LAYERS = 24


class SnapshotStore(Snapshots):
    def __init__(self, folder: Path, boxes: Path, layer_store: LayerStore, trees: BoxTrees, images: ImageStore) -> None:
        self._folder, self._layer_store, self._trees, self._images = folder, layer_store, trees, images
        for path in folder.glob("*.json"):
            self._reference_layers(path.stem, self._read(path.stem))
        for path in boxes.iterdir():
            if state := layers_file(path / LAYERS_FILE).read():
                layer_store.set_references(path.name, state["base"], state["origin"], as_chains(state["baselines"]))

    async def take(self, box: BoxConfig, snapshot_id: str, frozen: Frozen) -> SnapshotResult:
        await self._trees.finish_rollback(box)
        trees = await self._trees.trees(box)
        async with self._layer_store.staging() as staging:
            async with frozen():
                new_layers = {tree["name"]: secrets.token_hex(12) for tree in trees}
                result = await self._trees.run_task("capture", box, staging=str(staging), new_layers=new_layers)
            if result["sizes"]:
                await self._trees.run_task("seal", staging=str(staging), sizes=result["sizes"])
            chains, size = result["chains"], sum(result["sizes"].values())
            for tree in trees:
                if len(chains[tree["name"]]) > _MAX_LAYERS:
                    size += await self._merge_top_layers(tree, chains[tree["name"]], staging)
            swap = owners.recorded_swap(box.folder) or owners.NO_SWAP
            await self._write(snapshot_id, {"chains": chains, "baselines": {}, "swap": swap})
        return SnapshotResult(size_bytes=size)

    async def _merge_top_layers(self, tree: dict[str, Any], chain: list[str], staging: Path) -> int:
        """Merges the newest layers and stops at a much larger one, so that big files are seldom copied again."""
        sizes, count, layer = [self._layer_store.size(each) for each in chain], 2, secrets.token_hex(12)
        while count < len(chain) and sizes[-count - 1] <= 2 * sum(sizes[-count:]):
            count += 1
        request: dict[str, Any] = {"tree": tree, "chain": chain, "count": count, "layer_id": layer}
        result = await self._trees.run_task("merge", staging=str(staging), **request)
        chain[-count:] = [layer]
        self._layer_store.mark_for_collection()
        return int(result["size"])

    async def restore(self, box: BoxConfig, snapshot_id: str, *, is_new: bool) -> None:
        state = self._read(snapshot_id)
        if is_new and state["chains"] and not self._trees.is_privileged:
            box.folder.mkdir(exist_ok=True)
            owners.record_swap(box.folder, state.get("swap", owners.NO_SWAP))
        names = {"root", *contents.TREES, *(old_reviews.tree_name(mount) for mount in box.mounts if mount.review)}
        chains = {name: chain for name, chain in state["chains"].items() if name in names}
        baselines = {name: layer for name, layer in state["baselines"].items() if name in names}
        self._trees.rebase(box, chains, baselines, is_new=is_new)
        await self._trees.finish_rollback(box)

    async def compare(self, box: BoxConfig, snapshot_id: str | None, query: DiffQuery) -> Sequence[Difference]:
        await self._trees.finish_rollback(box)
        async with self._layer_store.staging():
            chains = self._read(snapshot_id)["chains"] if snapshot_id else self._trees.layer_state(box)["origin"]
            request = {"chains": chains, "mount_points": self._trees.mount_points(box)}
            result = await self._trees.run_task("compare", box, query=dataclasses.asdict(query), **request)
            return [Difference(**each) for each in result["found"]]

    async def export(self, snapshot_id: str, image_id: str, archive: Path) -> None:
        image, state = self._images.entry(image_id), self._read(snapshot_id)
        swap = tuple(state.get("swap", owners.NO_SWAP))
        layers = await self._images.folders_for(image.layers, swap)
        stacks = {
            at[1:]: [*self._layer_store.files(state["chains"].get(name, [])), *(str(each / name) for each in layers)]
            for name, at in {"root": "/", **(contents.TREES if image.on_host_image else {})}.items()
        }
        host_stacks = await self._trees.host_stacks() if image.on_host_image else {}
        async with self._layer_store.staging() as staging:
            layer = staging / "layer.tar"
            request: dict[str, Any] = {"stacks": stacks, "swap": swap, "host_stacks": host_stacks}
            await self._trees.run_task("pack", target=str(layer), **request)
            config = image.config.as_oci() | ({"Labels": {archives.BASE_LABEL: "host"}} if image.on_host_image else {})
            await asyncio.to_thread(archives.write_image, archive, layer, config)

    async def load(self, archive: Path, snapshot_id: str) -> str:
        name = f"{LOCAL}/deskbox-snapshot:{snapshot_id}"
        (image,) = await self._images.load(archive, name, lambda _: None)
        await self._images.untag(name)
        await self._write(snapshot_id, {"chains": {}, "baselines": {}})
        return image.id

    def disk_usage(self) -> int:
        return self._layer_store.total_size()

    async def remove(self, snapshot_id: str) -> None:
        (self._folder / f"{snapshot_id}.json").unlink(missing_ok=True)
        self._layer_store.set_references(f"snapshot {snapshot_id}")
        await self._layer_store.collect_garbage()

    async def sweep(self, snapshot_ids: Collection[str]) -> None:
        await self._layer_store.delete(self._folder.glob(".*.json.*"))
        await self._layer_store.clear_staging()
        for path in self._folder.glob("*.json"):
            if path.stem not in snapshot_ids:
                await self.remove(path.stem)
        await self._layer_store.collect_garbage()

    def _read(self, snapshot_id: str) -> dict[str, Any]:
        if state := layers_file(self._folder / f"{snapshot_id}.json").read():
            return state
        raise DeskboxError("snapshot_not_found", f"The files of snapshot {snapshot_id} are gone. Use another.")

    async def _write(self, snapshot_id: str, state: dict[str, Any]) -> None:
        await asyncio.to_thread(layers_file(self._folder / f"{snapshot_id}.json").save, state)
        self._reference_layers(snapshot_id, state)

    def _reference_layers(self, snapshot_id: str, state: dict[str, Any]) -> None:
        self._layer_store.set_references(f"snapshot {snapshot_id}", state["chains"], as_chains(state["baselines"]))
