"""What git in a box has left half done in the person's files: a stopped merge or rebase, or part of a checkout."""

import contextlib
import hashlib
import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from ...base.phrases import abbreviate
from ..files.folder import Folder
from . import listing
from .box_side import BoxSide
from .carrier import Carrier
from .sides import Sides
from .values import HEAD, IN_PROGRESS, Move, branch_of, is_gitlink, is_object_id

_MAX_BYTES, _MAX_LFS_BYTES = 64 << 20, 2 << 30
_LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%b\nsize %d\n"


class Operation(NamedTuple):
    name: str
    began_at: float

    @property
    def notice(self) -> str:
        return (
            f"A {self.name} is in progress in the box. Your git does not know of it, and shows its files as "
            "uncommitted changes. Have the box finish or abort it before you commit them."
        )

    @property
    def notice_for_review(self) -> str:
        return (
            f"A {self.name} is in progress in the box, so apply refuses this repository's changes. "
            "Have the box finish or abort it, or end it with `deskbox discard`."
        )


def operation(box: BoxSide) -> Operation | None:
    with contextlib.suppress(OSError):
        if found := [marker for marker in IN_PROGRESS if box.folder.stat(marker)]:
            files = [*found, *(f"{marker}/{name}" for marker in found for name in ("onto", "head"))]
            times = [info.st_mtime for path in files if (info := box.folder.stat(path))]
            return Operation(IN_PROGRESS[found[0]], min(times, default=0))
        if box.index.has_conflicts and (info := box.folder.stat("index")):
            return Operation("merge", info.st_mtime)
    return None


def end(sides: Sides, carrier: Carrier | None) -> list[str]:
    """Gives the box the HEAD, branch and index that both sides last had. Returns the refs that keep its new commits.

    Without a carrier, nothing reaches the machine.
    """
    if sides.look() is None:
        return []
    box, base, values = sides.box, sides.ledger.base, sides.box_values
    known = {*base.values(), *sides.machine_values.values()}
    moves = {key: Move(values.get(key), base.get(key)) for key in (branch_of(base), HEAD)}
    tips = {key: move.old for key, move in moves.items() if is_object_id(move.old) and move.old not in known}
    if carrier:
        carrier.send(tips)
        carrier.keep(tips)
    with sides.machine.open() as model:
        box.index.replace(box.folder, sides.ledger.index, model)
    for key, move in moves.items():
        if move.old != move.new:
            box.write(key, move, base)
    for name in ("REBASE_HEAD", "MERGE_MSG", "AUTO_MERGE", "BISECT_LOG", "refs/bisect", *IN_PROGRESS):
        box.folder.remove(name)
    return list(carrier.kept.values()) if carrier else []


def left_behind(sides: Sides) -> str | None:
    """Returns a notice of the files outside a subfolder that still differ from what the box checked out."""
    if not (ledger := sides.ledger).behind:
        return None
    with Folder(sides.location.top) as top:
        entries = {path: listing.entry(sides.machine.index.listing, path) for path in ledger.behind}
        ledger.behind = [path for path, entry in entries.items() if not matches(sides, top, path, entry)]
    if not ledger.behind:
        return None
    return (
        "Git in the box moved to another commit, but could not update the files outside the mounted folder: "
        f"{abbreviate(ledger.behind)}. They now look like uncommitted changes, which must not be "
        "committed. To go back, `git add` them and return to the old commit, or use `deskbox undo`. To finish, the "
        "owner runs `git restore` on them, and deletes those that are now untracked."
    )


def matches(sides: Sides, top: Folder, path: str, entry: str | None) -> bool:
    """Returns whether a file has the content of an index entry."""
    with contextlib.suppress(OSError):
        info = top.stat(path)
        if entry and (is_gitlink(entry) or entry[0] != "H"):
            return True
        if not (entry and info):
            return not (entry or info)
        return any(
            entry.endswith(sides.quarantine.hash_of(b"blob %d\0%b" % (len(each), each)).hex())
            for each in _stored_forms(top, path, info)
        )
    return False


def _stored_forms(top: Folder, path: str, info: os.stat_result) -> Iterator[bytes]:
    """Yields what git may store for a file: its content, that with Unix line endings, and a Git LFS pointer."""
    if stat.S_ISLNK(info.st_mode):
        yield os.fsencode(top.readlink(path))
        return
    if info.st_size <= _MAX_BYTES:
        data = top.read(path, _MAX_BYTES) or b""
        yield from {data, data.replace(b"\r\n", b"\n")}
    if info.st_size <= _MAX_LFS_BYTES:
        with top.open(path) as file:
            yield _LFS_POINTER % (hashlib.file_digest(file, "sha256").hexdigest().encode(), info.st_size)
