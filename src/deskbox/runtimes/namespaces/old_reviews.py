"""Handing over the changes that earlier releases kept for review, in an overlay of the box's or in a snapshot."""

import asyncio
import hashlib
import os
from pathlib import Path
from typing import Any

from ...base.state_file import StateFile
from ..box_config import BoxConfig, Mount
from ..interface import OldReview
from ..local import ProcessTree, read_instance
from .box_trees import BoxTrees
from .launcher.trees.old_review import FORMAT
from .layer_store import LayerStore

_EXPORTS = "old-reviews"


def tree_name(mount: Mount) -> str:
    return "review-" + hashlib.sha256(os.fsencode(f"{mount.source}\0{mount.target}")).hexdigest()[:12]


class OldReviews:
    def __init__(self, trees: BoxTrees, layer_store: LayerStore) -> None:
        self._trees, self._layer_store = trees, layer_store

    async def export(self, box: BoxConfig, mount: Mount) -> OldReview | None:
        name, state = tree_name(mount), self._trees.layer_state(box)
        baseline, upper = box.folder / f"{name}.baseline", box.folder / "layer" / name / "upper"
        # A rollback used to copy the snapshot's changes to the box's own layer, which then has the later ones too.
        if state["is_settled"] and baseline.exists():
            origin, layers = name, [str(upper)]
        elif origin := state.get("baselines", {}).get(name, ""):
            baseline = self._layer_store.layers / origin / "baseline"
            layers = self._layer_store.files(state["base"].get(name, []))
        else:
            return None
        if (record := read_instance(box.folder)) and ProcessTree.recorded(record).alive:
            return None
        await self.finish_apply(box, mount)
        target = box.folder / _EXPORTS / name
        request = {"source": mount.source, "layers": layers, "baseline": str(baseline), "target": str(target)}
        await self._trees.run_task("export_review", None, **self._trees.disk_of(box), **request)

        def read(path: Path, key: str) -> Any:
            return (StateFile(path, FORMAT).read() or {}).get(key, {})

        deleted = await asyncio.to_thread(read, target / "deleted.json", "paths")
        stamps = await asyncio.to_thread(read, baseline, "stamps")
        return OldReview(id=origin, files=target / "files", deleted=deleted, stamps=stamps)

    async def drop(self, box: BoxConfig, mount: Mount) -> None:
        name = tree_name(mount)
        self._trees.forget_tree(box, name)
        # Before the layer, of which a part must never be taken for the whole.
        for kind in ("baseline", "manifest"):
            (box.folder / f"{name}.{kind}").unlink(missing_ok=True)
        paths = [str(box.folder / folder / name) for folder in ("layer", _EXPORTS)]
        await self._trees.run_task("delete", **self._trees.disk_of(box), paths=paths)

    async def finish_apply(self, box: BoxConfig, mount: Mount) -> None:
        """An interrupted apply has files in the host's folder."""
        if (journal := box.folder / f"{tree_name(mount)}.journal").exists():
            await self._trees.run_task("finish_apply", source=mount.source, journal=str(journal))
