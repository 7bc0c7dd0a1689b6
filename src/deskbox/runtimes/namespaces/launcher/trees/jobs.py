"""The launcher's jobs on a box's trees. A tree has `name`, `at`, `upper`, `lower`, and the snapshot layers `base`."""

import os
import stat
import tarfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from .....guest.shared import mount_calls
from ....diff_policy import TextBudget, limited, sizes
from ....snapshots import DiffQuery
from .. import kernel, users
from ..jobs import JobResult, Message, enter_own_mounts, mount_disk
from ..layers import marks, prepare
from ..layers.builder import delete, flush
from ..layers.stack import Entry, Layers, join
from . import capture, old_review
from .diff import OwnerOf, Pair, differences, read_text
from .oci_export import Packer


def work(request: Message, fds: list[int]) -> JobResult:
    """Runs one task. `fds` has the user namespace, if one is needed."""
    for namespace in fds:
        mount_calls.setns(namespace)
    kernel.die_with_parent()  # the next server must not find it still at work
    os.umask(0o022)
    if request.get("disk"):
        enter_own_mounts()
        mount_disk(request)
    return _TASKS[request["task"]](request) or {}, []


def _files(request: Message, layers: list[str]) -> list[str]:
    return [f"{request['store']}/{layer}/files" for layer in reversed(layers)]


def _capture(request: Message) -> Message:
    """Stages a layer for each tree that has changed, and returns what each tree's layers then are."""
    chains, sizes = {}, {}
    for tree in request["trees"]:
        last = capture.read_manifest(tree["manifest"])
        is_complete = last is not None and all(os.path.exists(f"{request['store']}/{each}/size") for each in last[0])
        chain, before = last if last and is_complete else (tree["base"], {})
        if os.path.isdir(tree["upper"]):
            layer = request["new_layers"][tree["name"]]
            os.mkdir(folder := f"{request['staging']}/{layer}")
            # The lower layers are read only for the other names of hard-linked files.
            view = Layers().stack([tree["upper"], *_files(request, tree["base"]), *tree["lower"]])
            try:
                manifest, size = capture.capture(view, before, f"{folder}/files")
            except capture.NotIncrementalError:
                chain, (manifest, size) = tree["base"], capture.capture(view, {}, f"{folder}/files")
            if size is not None:
                chain, sizes[layer] = [*chain, layer], size
                capture.write_manifest(tree["manifest"], chain, manifest)
        chains[tree["name"]] = chain
    return {"chains": chains, "sizes": sizes}


def _seal(request: Message) -> None:
    """Flushes staged layers, and moves them into the layer store."""
    for layer, size in request["sizes"].items():
        Path(request["staging"], layer, "size").write_text(str(size))
        flush(f"{request['staging']}/{layer}")
        os.rename(f"{request['staging']}/{layer}", f"{request['store']}/{layer}")


def _merge(request: Message) -> Message:
    """Puts one layer in the place of the top `count` of `chain`."""
    tree, chain, count, layer = request["tree"], request["chain"], request["count"], request["layer_id"]
    layers, folder = Layers(), f"{request['staging']}/{layer}"
    top = layers.top(_files(request, chain[-count:]))
    assert top is not None
    os.mkdir(folder)
    size = capture.merge(top, layers.top([*_files(request, chain[:-count]), *tree["lower"]]), f"{folder}/files")
    _seal(request | {"sizes": {layer: size}})
    if (last := capture.read_manifest(tree["manifest"])) and last[0] == chain:
        capture.write_manifest(tree["manifest"], [*chain[:-count], layer], last[1])
    return {"size": size}


def _prepare(request: Message) -> None:
    """Makes an image's layer of the top of `stack`, which then needs no index and no conversion at a box's start."""
    layer, *lower = request["stack"]
    if marks.can_trust(layer):
        prepare.empty_index(layer, lower)
        prepare.stored_layer(layer)


def _compare(request: Message) -> Message:
    query = DiffQuery(**request["query"])
    budget = TextBudget(query)

    def found() -> Iterator[Message]:
        for tree in request["trees"]:
            layers = Layers(public_only=tree["host"] if request["privileged"] else None)
            old = layers.top([*_files(request, request["chains"].get(tree["name"], [])), *tree["lower"]])
            new = layers.top([tree["upper"], *_files(request, tree["base"]), *tree["lower"]])
            for pair in differences(old, new, _under(tree, query.under), _owner_of(request, tree)):
                if not (pair[1] is None and join(tree["at"], pair[0]) in request["mount_points"]):
                    yield _describe(tree, pair, budget)

    return {"found": limited(found(), query)}


def _owner_of(request: Message, tree: Message) -> OwnerOf:
    def owner_of(entry: Entry) -> tuple[int, int]:
        uid, gid = entry.info.st_uid, entry.info.st_gid
        if entry.layer.path != tree["host"]:
            return uid, gid
        # The owner that a copy of the machine's entry gets in the box's layer, if nothing changes it.
        if request["privileged"]:
            return request["uids"][0][1] + uid, request["gids"][0][1] + gid
        return request["swap"][0], request["swap"][1]

    return owner_of


def _delete(request: Message) -> None:
    for path in request["paths"]:
        delete(path)


def _pack(request: Message) -> None:
    uids, gids = request["uids"], request["gids"]
    if not request["privileged"]:
        uids, gids = map(users.swapped, (uids, gids), request["swap"])
    with tarfile.open(request["target"], "w", format=tarfile.PAX_FORMAT, copybufsize=1 << 20) as tar:  # type: ignore[call-overload]
        packer = Packer(tar, uids, gids, request["store"])
        for at, paths in request["stacks"].items():
            packer.pack(paths, request["host_stacks"].get(at, []), at)


def _under(tree: Message, paths: Sequence[str]) -> list[str]:
    """Translates the box's paths to paths in this tree."""
    top, inside = f"{tree['at']}/".lstrip("/"), [f"{path.strip('/')}/".lstrip("/") for path in paths or ["/"]]
    return [path[len(top) :].rstrip("/") for path in inside if path.startswith(top) or top.startswith(path)]


def _describe(tree: Message, pair: Pair, budget: TextBudget) -> dict[str, Any]:
    path, old, new = pair
    is_secret = any(_is_unreadable_by_box(tree, side) for side in (old, new) if side)
    path = f"/{join(tree['at'], path)}"
    return {
        "path": path,
        "old_mode": old and old.info.st_mode,
        "new_mode": new and new.info.st_mode,
        "texts": budget.read(old, new, read_text, read_text) if budget.covers(path) and not is_secret else None,
        "sizes": sizes(old, new),
    }


def _is_unreadable_by_box(tree: Message, entry: Entry) -> bool:
    """Returns whether this is a host file that the box can delete but not read, so that a diff must not show it."""
    return entry.layer.path == tree["host"] and not entry.info.st_mode & stat.S_IROTH


_TASKS: dict[str, Callable[[Message], Message | None]] = {
    "capture": _capture,
    "seal": _seal,
    "merge": _merge,
    "prepare": _prepare,
    "compare": _compare,
    "pack": _pack,
    "delete": _delete,
    "export_review": old_review.export,
    "finish_apply": old_review.finish_apply,
}
