"""Which tree each snapshot and each box has.

A rollback is one write of the box's page. The files follow when its next pod has started, before anything of the box
runs there, and again from the top if that is cut short. So it needs no room for a second copy, and no pod of its own.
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
from ...snapshots import Difference, Frozen, Question, Snapshots, Taken
from . import diff
from .blob_store import Draft, Shelf
from .claim_access import Claims, Visit
from .tree_client import Conversation, to_the_end

_FORMAT = 1
_PAGE = "snapshots.json"
_REMEMBERED = 16
_EVERYTHING = [""]
_NO_ARCHIVES = (
    "On kubernetes a snapshot holds a box's workspace and home without its image, so it cannot be {}. "
    "Move the files with `deskbox cp`."
)

log = logging.getLogger("deskbox")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Page:
    """A box's trees, or a snapshot's one."""

    tree: str | None = None
    """A snapshot's, or the one that a box's claim must be given before the box runs."""
    origin: str | None = None
    """What the box was made with, if that has been needed."""
    is_of_image: bool = False
    """Its origin is not a snapshot."""
    had: Sequence[str] = ()
    """The box's latest trees. They are kept only if something else needs them."""


class ClaimSnapshots(Snapshots):
    left_out = ("files outside the workspace and home",)

    def __init__(self, home: Path, claims: Claims) -> None:
        self._claims, self._folder = claims, home / "kubernetes-snapshots"
        self._shelf = Shelf(self._folder)
        paths = (*self._folder.glob("*.json"), *Home(home).boxes.glob(f"*/{_PAGE}"))
        self._pages = {path: _read(path) for path in paths}
        self._in_use: Counter[str] = Counter()
        self._shelved = self._needed()
        # Or a deletion could take content that a new tree has, but its page does not name yet.
        self._changing = asyncio.Lock()
        self._sweeping: asyncio.Task[None] | None = None

    async def take(self, box: BoxConfig, snapshot_id: str, frozen: Frozen) -> Taken:
        """The guest holds the box still itself, which unlike `frozen` does not outlast this server."""
        if due := self._page(box).tree:
            async with self._changing:
                await self._write(self._path(snapshot_id), tree=due)
            return Taken(size_bytes=0, left_out=self.left_out)
        async with self._base(box) as (base, known), self._draft() as draft:
            async with self._claims.visit(box) as visit, self._talk(box, visit, "copy") as guest:
                tree = await guest.capture(draft, base, known, _EVERYTHING)
            shared = {base, *(await to_the_end(lambda: self._shelf.index(base).parts))} if base else set()
            async with self._shelving(draft, tree):
                await self._write(self._path(snapshot_id), tree=tree)
                await self._write(box.folder / _PAGE, had=self._having(box, tree))
        size = sum(size for digest, size in draft.sizes.items() if digest not in shared)
        return Taken(size_bytes=size, left_out=self.left_out)

    async def restore(self, box: BoxConfig, snapshot_id: str, *, is_new: bool) -> None:
        """What is known to be impossible is refused here, while the box still has its files."""
        tree = self._tree(snapshot_id)
        await to_the_end(lambda: self._shelf.pieces(tree))
        size, capacity = self._shelf.index(tree).size_bytes, await self._claims.capacity(box)
        if size > capacity:
            problem = f"Snapshot {snapshot_id} holds {size >> 20} MB, and the box's claim {capacity >> 20} MB."
            raise DeskboxError("disk_full", f"{problem} Make a box from it with a larger disk_mb.")
        async with self._changing:
            origin: dict[str, Any] = {"origin": tree, "is_of_image": False} if is_new else {}
            await self._write(box.folder / _PAGE, tree=tree, had=self._having(box, tree), **origin)
        await self._tidy()

    def is_unsettled(self, box: BoxConfig) -> bool:
        """Its claim may hold a mixture, so nothing of the box may run."""
        return self._page(box).tree is not None

    async def settle(self, box: BoxConfig, visit: Visit) -> None:
        """For a pod in which nothing has run yet."""
        if (tree := self._page(box).tree) is None:
            return
        try:
            if (folders := self._shelf.index(tree).folders) != tree_format.tops(visit.folders):
                message = f"The snapshot is of {', '.join(folders)}, and box {box.name!r} keeps other folders."
                raise DeskboxError("invalid_request", message)
            async with self._talk(box, visit, "restore") as guest:
                await guest.put_in_place(tree)
        except DeskboxError as error:
            advice = "The box gets the snapshot's files when it next starts, unless you roll it back to another."
            raise DeskboxError(error.code, f"{error} {advice}") from None
        async with self._changing:
            await self._write(box.folder / _PAGE, tree=None)
        await self._tidy()

    async def compare(self, box: BoxConfig, snapshot_id: str | None, question: Question) -> Sequence[Difference]:
        before = self._tree(snapshot_id) if snapshot_id else await self._origin(box)
        under = [path.rstrip("/") for path in question.under] or _EVERYTHING
        # Starting a box makes these, and gives them to its user.
        ours = self._shelf.index(before).folders if not snapshot_id and self._page(box).is_of_image else []

        def unlike(now: str, holder: Draft | Shelf) -> list[diff.Pair]:
            pairs = diff.unlike(self._shelf.entries(before), holder.entries(now), under)
            return limited((pair for pair in pairs if pair[0] not in ours), question)

        live = None
        if due := self._page(box).tree:
            pairs = await to_the_end(lambda: unlike(due, self._shelf))
        else:
            async with (
                self._base(box) as (base, _),
                self._draft() as draft,
                self._claims.visit(box) as visit,
                self._talk(box, visit, "compare") as guest,
            ):
                now = await guest.capture(draft, base, None, under)
                pairs = await to_the_end(lambda: unlike(now, draft))
                paths = diff.worth_reading(pairs) if question.text_bytes else []
                live = await guest.texts(paths, question.text_bytes) if paths else {}
        return await to_the_end(lambda: diff.described(pairs, self._shelf, live, question))

    async def export(self, snapshot_id: str, image_id: str, archive: Path) -> None:
        raise DeskboxError("unsupported", _NO_ARCHIVES.format("exported"))

    async def load(self, archive: Path, snapshot_id: str) -> str:
        raise DeskboxError("unsupported", _NO_ARCHIVES.format("made from an export"))

    async def remove(self, snapshot_id: str) -> None:
        await self._delete(self._path(snapshot_id))

    async def forget(self, box: BoxConfig) -> None:
        """The box is being deleted."""
        await self._delete(box.folder / _PAGE)

    def disk_usage(self) -> int:
        return self._shelf.size_bytes

    async def sweep(self, snapshot_ids: Collection[str]) -> None:
        for path in (*self._folder.glob("*.json"), *self._folder.glob(".*.json.*")):
            if path.stem not in snapshot_ids:
                path.unlink()
        self._pages = {path: page for path, page in self._pages.items() if path.exists()}

        async def sweep() -> None:
            async with self._changing:
                self._shelved = needed = self._needed()
                try:
                    await to_the_end(lambda: self._shelf.sweep(needed))
                except OSError as error:
                    log.warning("Cannot sweep %s: %s.", self._folder, error)

        self._sweeping = asyncio.create_task(sweep())  # it looks at every file, which must not hold up the start

    async def _origin(self, box: BoxConfig) -> str:
        """That of an image is read when it is first needed, so that no box starts later for it."""
        if origin := self._page(box).origin:
            return origin
        async with self._draft() as draft:
            async with self._claims.visit_image(box) as visit, self._talk(box, visit, "compare") as guest:
                tree = await guest.capture(draft, None, {}, _EVERYTHING)
            async with self._shelving(draft, tree):
                await self._write(box.folder / _PAGE, origin=tree, is_of_image=True)
        return tree

    def _talk(self, box: BoxConfig, visit: Visit, doing: str) -> contextlib.AbstractAsyncContextManager[Conversation]:
        return Conversation.held(box, visit, self._shelf, doing)

    @contextlib.asynccontextmanager
    async def _base(self, box: BoxConfig) -> AsyncIterator[tuple[str | None, dict[str, int]]]:
        """The last tree that the box had and that is still here, with its pieces."""
        page, needed = self._page(box), self._needed()
        base = next((tree for tree in (*reversed(page.had), page.origin) if tree and tree in needed), "")
        self._in_use[base] += 1
        try:
            found: tuple[str | None, dict[str, int]] = None, {}
            with contextlib.suppress(DeskboxError):  # if it is damaged, everything is sent, which mends it
                found = (base, await to_the_end(lambda: self._shelf.pieces(base))) if base else found
            yield found
        finally:
            self._in_use -= Counter([base])
            await self._tidy()

    @contextlib.asynccontextmanager
    async def _draft(self) -> AsyncIterator[Draft]:
        with disk_errors():
            draft = self._shelf.new_draft()
            try:
                yield draft
            finally:
                await to_the_end(lambda: shutil.rmtree(draft.path, ignore_errors=True))

    @contextlib.asynccontextmanager
    async def _shelving(self, draft: Draft, tree: str) -> AsyncIterator[None]:
        """The tree stays if a page names it by the end."""
        await to_the_end(draft.flush)
        async with self._changing:
            self._shelved.add(tree)
            await to_the_end(lambda: self._shelf.take_in(draft))
            yield

    async def _tidy(self) -> None:
        if self._shelved - self._needed():
            async with self._changing:
                needed = self._needed()
                spare = self._shelved - needed
                await to_the_end(lambda: self._shelf.drop(spare, needed))
                self._shelved -= spare

    def _needed(self) -> set[str]:
        named = (tree for page in self._pages.values() for tree in (page.tree, page.origin))
        return {tree for tree in (*named, *self._in_use) if tree}

    def _having(self, box: BoxConfig, tree: str) -> list[str]:
        needed = self._needed()
        return [*(other for other in self._page(box).had if other in needed and other != tree), tree][-_REMEMBERED:]

    def _page(self, box: BoxConfig) -> Page:
        return self._pages.get(box.folder / _PAGE, Page())

    def _path(self, snapshot_id: str) -> Path:
        return self._folder / f"{snapshot_id}.json"

    def _tree(self, snapshot_id: str) -> str:
        if tree := self._pages.get(self._path(snapshot_id), Page()).tree:
            return tree
        raise DeskboxError("snapshot_not_found", f"The files of snapshot {snapshot_id} are gone. Use another.")

    async def _write(self, path: Path, **changes: Any) -> None:
        page = dataclasses.replace(self._pages.get(path, Page()), **changes)
        await to_the_end(lambda: StateFile(path, _FORMAT).save(dataclasses.asdict(page)))
        self._pages[path] = page

    async def _delete(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        if self._pages.pop(path, None):
            await self._tidy()


def _read(path: Path) -> Page:
    return Page(**StateFile(path, _FORMAT).read() or {})
