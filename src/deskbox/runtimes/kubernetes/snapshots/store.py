"""The kubernetes runtime's snapshot store, which records the tree of each snapshot and each box.

A rollback is one write of the box's state file. The files follow when its next pod has started, before anything of the
box runs there, and again from the top if that is interrupted. So a rollback needs no space for a second copy, and no
pod of its own.
"""

import asyncio
import contextlib
import dataclasses
import logging
import shutil
from collections import Counter
from collections.abc import AsyncIterator, Collection, Sequence
from pathlib import Path
from typing import Any

from ....base.errors import DeskboxError
from ....base.home import Home
from ....base.state_file import StateFile, disk_errors
from ....guest.shared import tree_format
from ...box_config import BoxConfig
from ...diff_policy import limited
from ...snapshots import Difference, DiffQuery, Frozen, SnapshotResult, Snapshots
from ..claims import BoxClaims, MountedClaim
from . import diff
from .blob_store import BlobStore, StagedTree
from .tree_client import TreeClient, run_to_completion

_FORMAT = 1
_STATE_FILE = "snapshots.json"
_MAX_REMEMBERED_TREES = 16
_EVERYTHING = [""]
_NO_ARCHIVES = (
    "On kubernetes a snapshot holds a box's workspace and home without its image, so it cannot be {}. "
    "Move the files with `deskbox cp`."
)

log = logging.getLogger("deskbox")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TreeState:
    """The trees of a box, or the one tree of a snapshot. The field names are the keys in its file."""

    tree: str | None = None
    """A snapshot's tree, or the tree that a box's claim must be given before the box runs."""
    origin: str | None = None
    """The tree that the box was created with, once that has been needed."""
    is_of_image: bool = False
    """Whether `origin` came from an image, and not from a snapshot."""
    had: Sequence[str] = ()
    """The box's latest trees. They are kept only if something else needs them."""


class ClaimSnapshots(Snapshots):
    left_out = ("files outside the workspace and home",)

    def __init__(self, home: Path, claims: BoxClaims) -> None:
        self._claims, self._folder = claims, home / "kubernetes-snapshots"
        self._blobs = BlobStore(self._folder)
        paths = (*self._folder.glob("*.json"), *Home(home).boxes.glob(f"*/{_STATE_FILE}"))
        self._states = {path: TreeState(**StateFile(path, _FORMAT).read() or {}) for path in paths}
        self._in_use: Counter[str] = Counter()
        self._stored_trees = self._needed()
        # Without it, a deletion could take blobs of a new tree that no state file names yet.
        self._store_lock = asyncio.Lock()
        self._sweep_task: asyncio.Task[None] | None = None

    async def take(self, box: BoxConfig, snapshot_id: str, frozen: Frozen) -> SnapshotResult:
        """Takes a snapshot. The guest freezes the box itself, since that, unlike `frozen`, ends if this server dies."""
        if pending := self._state(box).tree:
            async with self._store_lock:
                await self._write(self._path(snapshot_id), tree=pending)
            return SnapshotResult(size_bytes=0, left_out=self.left_out)
        async with self._base(box) as (base, known), self._staging_area() as staged:
            async with self._claims.mount(box) as mount, TreeClient.connect(box, mount, self._blobs, "copy") as guest:
                tree = await guest.capture(staged, base, known, _EVERYTHING)
            shared = {base, *(await run_to_completion(lambda: self._blobs.index(base).parts))} if base else set()
            async with self._committing(staged, tree):
                await self._write(self._path(snapshot_id), tree=tree)
                await self._write(box.folder / _STATE_FILE, had=self._history_with(box, tree))
        size = sum(size for digest, size in staged.sizes.items() if digest not in shared)
        return SnapshotResult(size_bytes=size, left_out=self.left_out)

    async def restore(self, box: BoxConfig, snapshot_id: str, *, is_new: bool) -> None:
        """Records a rollback. What is known to be impossible is refused here, while the box still has its files."""
        tree = self._tree(snapshot_id)
        await run_to_completion(lambda: self._blobs.pieces(tree))
        size, capacity = self._blobs.index(tree).size_bytes, await self._claims.capacity(box)
        if size > capacity:
            problem = f"Snapshot {snapshot_id} holds {size >> 20} MB, and the box's claim {capacity >> 20} MB."
            raise DeskboxError("disk_full", f"{problem} Make a box from it with a larger disk_mb.")
        async with self._store_lock:
            origin: dict[str, Any] = {"origin": tree, "is_of_image": False} if is_new else {}
            await self._write(box.folder / _STATE_FILE, tree=tree, had=self._history_with(box, tree), **origin)
        await self._collect_garbage()

    def has_pending_rollback(self, box: BoxConfig) -> bool:
        """Returns whether a rollback is unfinished, in which case nothing of the box may run on its claim."""
        return self._state(box).tree is not None

    async def finish_rollback(self, box: BoxConfig, mount: MountedClaim) -> None:
        """Finishes a recorded rollback, in a pod in which nothing has run yet."""
        if (tree := self._state(box).tree) is None:
            return
        try:
            if (folders := self._blobs.index(tree).folders) != tree_format.top_folders(mount.folders):
                message = f"The snapshot is of {', '.join(folders)}, and box {box.name!r} keeps other folders."
                raise DeskboxError("invalid_request", message)
            async with TreeClient.connect(box, mount, self._blobs, "restore") as guest:
                await guest.restore(tree)
        except DeskboxError as error:
            advice = "The box gets the snapshot's files when it next starts, unless you roll it back to another."
            raise DeskboxError(error.code, f"{error} {advice}") from None
        async with self._store_lock:
            await self._write(box.folder / _STATE_FILE, tree=None)
        await self._collect_garbage()

    async def compare(self, box: BoxConfig, snapshot_id: str | None, query: DiffQuery) -> Sequence[Difference]:
        before = self._tree(snapshot_id) if snapshot_id else await self._origin(box)
        under = [path.rstrip("/") for path in query.under] or _EVERYTHING
        # Starting a box makes these, and gives them to its user.
        own_folders = self._blobs.index(before).folders if not snapshot_id and self._state(box).is_of_image else []

        def changed_entries(now: str, source: StagedTree | BlobStore) -> list[diff.Pair]:
            pairs = diff.changed_entries(self._blobs.entries(before), source.entries(now), under)
            return limited((pair for pair in pairs if pair[0] not in own_folders), query)

        live = None
        if pending := self._state(box).tree:
            pairs = await run_to_completion(lambda: changed_entries(pending, self._blobs))
        else:
            async with (
                self._base(box) as (base, _),
                self._staging_area() as staged,
                self._claims.mount(box) as mount,
                TreeClient.connect(box, mount, self._blobs, "compare") as guest,
            ):
                now = await guest.capture(staged, base, None, under)
                pairs = await run_to_completion(lambda: changed_entries(now, staged))
                paths = diff.paths_to_read(pairs, query) if query.text_bytes else []
                live = await guest.texts(paths, query.text_bytes) if paths else {}
        return await run_to_completion(lambda: diff.describe(pairs, self._blobs, live, query))

    async def export(self, snapshot_id: str, image_id: str, archive: Path) -> None:
        raise DeskboxError("unsupported", _NO_ARCHIVES.format("exported"))

    async def load(self, archive: Path, snapshot_id: str) -> str:
        raise DeskboxError("unsupported", _NO_ARCHIVES.format("made from an export"))

    async def remove(self, snapshot_id: str) -> None:
        await self._delete(self._path(snapshot_id))

    async def forget(self, box: BoxConfig) -> None:
        """Releases the trees of a box that is being deleted."""
        await self._delete(box.folder / _STATE_FILE)

    def disk_usage(self) -> int:
        return self._blobs.size_bytes

    async def sweep(self, snapshot_ids: Collection[str]) -> None:
        for path in (*self._folder.glob("*.json"), *self._folder.glob(".*.json.*")):
            if path.stem not in snapshot_ids:
                path.unlink()
        self._states = {path: state for path, state in self._states.items() if path.exists()}

        async def sweep() -> None:
            async with self._store_lock:
                self._stored_trees = needed = self._needed()
                try:
                    await run_to_completion(lambda: self._blobs.sweep(needed))
                except OSError as error:
                    log.warning("Cannot sweep %s: %s.", self._folder, error)

        self._sweep_task = asyncio.create_task(sweep())  # it looks at every file, which must not hold up the start

    async def _origin(self, box: BoxConfig) -> str:
        """Returns the tree that the box was created with. An image's is read lazily, so as to delay no start."""
        if origin := self._state(box).origin:
            return origin
        async with self._staging_area() as staged:
            image = self._claims.mount_image(box)
            async with image as mount, TreeClient.connect(box, mount, self._blobs, "compare") as guest:
                tree = await guest.capture(staged, None, {}, _EVERYTHING)
            async with self._committing(staged, tree):
                await self._write(box.folder / _STATE_FILE, origin=tree, is_of_image=True)
        return tree

    @contextlib.asynccontextmanager
    async def _base(self, box: BoxConfig) -> AsyncIterator[tuple[str | None, dict[str, int]]]:
        """Yields the box's latest tree that is still stored, with its pieces, and keeps it from deletion meanwhile."""
        state, needed = self._state(box), self._needed()
        base = next((tree for tree in (*reversed(state.had), state.origin) if tree and tree in needed), "")
        self._in_use[base] += 1
        try:
            found: tuple[str | None, dict[str, int]] = None, {}
            with contextlib.suppress(DeskboxError):  # if it is damaged, everything is sent, which repairs it
                found = (base, await run_to_completion(lambda: self._blobs.pieces(base))) if base else found
            yield found
        finally:
            self._in_use -= Counter([base])
            await self._collect_garbage()

    @contextlib.asynccontextmanager
    async def _staging_area(self) -> AsyncIterator[StagedTree]:
        with disk_errors():
            staged = self._blobs.stage_tree()
            try:
                yield staged
            finally:
                await run_to_completion(lambda: shutil.rmtree(staged.path, ignore_errors=True))

    @contextlib.asynccontextmanager
    async def _committing(self, staged: StagedTree, tree: str) -> AsyncIterator[None]:
        """Moves a staged tree into the store. It stays only if a state file names it by the end of the block."""
        await run_to_completion(staged.flush)
        async with self._store_lock:
            self._stored_trees.add(tree)
            await run_to_completion(lambda: self._blobs.commit(staged))
            yield

    async def _collect_garbage(self) -> None:
        if self._stored_trees - self._needed():
            async with self._store_lock:
                needed = self._needed()
                unused = self._stored_trees - needed
                await run_to_completion(lambda: self._blobs.drop(unused, needed))
                self._stored_trees -= unused

    def _needed(self) -> set[str]:
        named = (tree for state in self._states.values() for tree in (state.tree, state.origin))
        return {tree for tree in (*named, *self._in_use) if tree}

    def _history_with(self, box: BoxConfig, tree: str) -> list[str]:
        needed = self._needed()
        earlier = (other for other in self._state(box).had if other in needed and other != tree)
        return [*earlier, tree][-_MAX_REMEMBERED_TREES:]

    def _state(self, box: BoxConfig) -> TreeState:
        return self._states.get(box.folder / _STATE_FILE, TreeState())

    def _path(self, snapshot_id: str) -> Path:
        return self._folder / f"{snapshot_id}.json"

    def _tree(self, snapshot_id: str) -> str:
        if tree := self._states.get(self._path(snapshot_id), TreeState()).tree:
            return tree
        raise DeskboxError("snapshot_not_found", f"The files of snapshot {snapshot_id} are gone. Use another.")

    async def _write(self, path: Path, **changes: Any) -> None:
        state = dataclasses.replace(self._states.get(path, TreeState()), **changes)
        await run_to_completion(lambda: StateFile(path, _FORMAT).save(dataclasses.asdict(state)))
        self._states[path] = state

    async def _delete(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        if self._states.pop(path, None):
            await self._collect_garbage()
