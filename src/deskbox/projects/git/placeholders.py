"""Keeping what a box has in place of secret and hidden files out of the person's index and commits."""

import contextlib
import os
from collections.abc import Collection

from ..files.folder import Folder, Stamp, is_under, join, parents, stamp_of
from ..files.placeholder import has_placeholder
from . import blobs, listing
from .sides import Sides
from .values import Key, Move, object_of

_MAX_BYTES, _MAX_INDEX_BYTES = 1 << 20, 256 << 20


class OwnRepositories:
    """Notices secrets that get tracked in a repository that a box made. That lies in the folder, so nothing crosses."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._stamps: dict[str, Stamp] = {}
        self._told: set[str] = set()

    @property
    def has_changes(self) -> bool:
        return any(self._stamp(index) != stamp for index, stamp in self._stamps.items())

    def notices(self, secrets: Collection[str], dot_gits: Collection[str]) -> list[str]:
        """`dot_gits` are the person's repositories."""
        stamps, tracked = {}, set()
        with Folder(self._source) as folder:
            for top in {top for path in secrets for top in ("", *parents(path))}:
                with contextlib.suppress(OSError):
                    if (dot_git := join(top, ".git")) not in dot_gits and folder.stat(dot_git):
                        stamps[f"{dot_git}/index"] = self._stamp(f"{dot_git}/index")
                        data, prefix = folder.read(f"{dot_git}/index", _MAX_INDEX_BYTES) or b"", join(top, "")
                        names = {path: os.fsencode(path[len(prefix) :]) for path in secrets if path.startswith(prefix)}
                        tracked |= {path for path, name in names.items() if b"%c%s\0" % (len(name) % 256, name) in data}
        new, self._told, self._stamps = tracked - self._told, tracked, stamps
        return [
            f"{path} is secret, and git now tracks it. The box has only a placeholder of it, but the owner's next "
            f"`git commit -a` would commit the real one. Run `git rm --cached {path}`, and amend any commit with it."
            for path in sorted(new)
        ]

    def _stamp(self, path: str) -> Stamp:
        with contextlib.suppress(OSError):
            return stamp_of(os.lstat(f"{self._source}/{path}"))
        return None


def skip_tracked(sides: Sides) -> list[str]:
    """Marks the tracked ones as skip-worktree in the box, so that git sees no change in them. Returns notices."""
    ledger, index = sides.ledger, sides.box.index
    tracked = {path for top in sides.concealed for path in listing.under(ledger.index, top)}
    own = {path: value for top in sides.concealed for path, value in listing.under(index.listing, top).items()}
    edits = {path: "S" + value[1:] for path, value in own.items() if path in tracked and value[0] == "H"}
    for path in set(ledger.skipped) - tracked:
        value, base = (listing.entry(each, path) or "H" for each in (index.listing, ledger.index))
        if value[0] == "S" != base[0]:
            edits[path] = "H" + value[1:]
    new = tracked.difference(ledger.skipped)
    if edits:
        ledger.skipped = sorted(tracked.union(ledger.skipped))
        ledger.save()  # a mark that is not known as ours would count as the box's change
        index.edit(sides.box.folder, edits)
    ledger.skipped = sorted(tracked)
    return [
        f"The box lacks the real content of {top}, so its git sees no change there and does not commit one. "
        "The owner can share it with `deskbox unhide`."
        for top in sorted(sides.concealed)
        if any(is_under(path, [top]) for path in new)
    ]


def objection(sides: Sides, key: Key, move: Move) -> str | None:
    """Returns why the machine's index does not get this entry. Another commit's version of a tracked file may cross."""
    if not (move.new and is_under(key.name, sides.concealed)):
        return None
    if move.old is None:
        # Once it is tracked, the person's `git commit -a` would commit the real content.
        way_out = f"Run `git rm --cached {key.name}`"
    elif (name := object_of(key, move.new)) != object_of(key, move.old) and name and _is_stand_in(sides, name):
        way_out = f"Run `git reset COMMIT -- {key.name}` with a commit from before"
    else:
        return None
    return (
        f"{key.name} is secret or hidden, and the box has only a placeholder of it, so it was not staged on the "
        f"machine. {way_out}, and amend any commit that has it: checking that out would overwrite the owner's file."
    )


def _is_stand_in(sides: Sides, name: str) -> bool:
    git = sides.quarantine.git
    sides.quarantine.collect()
    data = blobs.read_one(git, name, _MAX_BYTES)  # the machine refuses a missing object in any case
    return data is not None and (not data or has_placeholder(data))
