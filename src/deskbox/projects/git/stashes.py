"""The files that stashes hold changes to.

A box in review mode has the person's uncommitted edits, so its `git stash` takes them out of its files too. That looks
like a change of the box's which reverts them. It must not outlast the stash, or the person's commit of those edits.
"""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from ..files.folder import Folder
from . import blobs, listing, unfinished
from .blobs import Blob
from .command import Git, GitError
from .sides import Sides
from .values import Values, commit_of


class Origin(NamedTuple):
    """The person's committed version that a stash has reset one of the box's files to. None means no file."""

    blob: Blob | None
    is_unchanged: bool
    """Whether the box's file still has that content."""


def paths_in(git: Git, stashes: Iterable[str]) -> set[str]:
    paths: set[str] = set()
    for stash in stashes:
        with contextlib.suppress(GitError):
            paths.update(blobs.differences(git, f"{stash}^", stash))
            # Only a stash of untracked files has a third parent.
            paths.update(filter(None, git.text("ls-tree", "-r", "-z", "--name-only", f"{stash}^3").split("\0")))
    return paths


def before_discard(sides: Sides, stashes: Iterable[str]) -> dict[str, str | None]:
    """Returns the paths of these stashes, with their entries in the newest commit that both sides have."""
    git = sides.quarantine.git
    sides.quarantine.collect()
    theirs, ours = (commit_of(each) for each in (sides.machine_values, sides.box_values))
    with contextlib.suppress(GitError):
        if theirs and ours and (paths := paths_in(git, stashes)):
            files = listing.of_commit(git, git.text("merge-base", theirs, ours))
            return {path: listing.entry(files, path) for path in paths}
    return {}


def after_checkout(sides: Sides, before: Values) -> dict[str, str | None]:
    """Returns the stashed paths that the box's checkout has just followed the person's at, with their old entries."""
    old, new = (commit_of(each) for each in (before, sides.box_values))
    stashes = [key.name for key in sides.box_values if key.kind == "stash" and key not in sides.machine_values]
    if not (stashes and old and new) or old == new:
        return {}
    git = sides.quarantine.git
    sides.quarantine.collect()
    paths = paths_in(git, stashes)
    moves = {path: move for path, move in blobs.differences(git, old, new).items() if path in paths}
    # The stash has also unstaged what the person had staged.
    index = sides.box.index.listing
    if entries := {path: move.new for path, move in moves.items() if listing.entry(index, path) == move.old}:
        sides.write_box_index(entries)
    return {path: move.old for path, move in moves.items()}


def origins(
    sides: Sides, entries: Mapping[str, str | None], work_tree: Folder, in_folder: Callable[[str], str | None]
) -> dict[str, Origin]:
    found = blobs.of_entries(sides.machine.git, set(filter(None, entries.values())))
    return {
        inner: Origin(found[entry] if entry else None, unfinished.matches(sides, work_tree, inner, entry))
        for path, entry in entries.items()
        if (inner := in_folder(path)) and (entry is None or entry in found)
    }
