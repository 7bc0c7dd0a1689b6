"""Keeping a live box's protected files in step with its index when an undo moves that, as a checkout would."""

import os
import stat
from collections.abc import Iterator, Sequence

from ..changes import GitChange
from ..files.folder import is_under
from ..git.command import Git, GitError
from .copy import PrivateCopy
from .pair import Checkout

_MAX_FILES = 200


def follow_index(
    copy: PrivateCopy, source: str, guarded: Sequence[str], changes: Sequence[GitChange], *, dry_run: bool
) -> list[str]:
    """Gives each copy that has the content of the old index entry that of the new one. Returns their paths."""
    checkouts = list(_checkouts(source, guarded, changes))
    return copy.check_out(checkouts, dry_run=dry_run) if checkouts else []


def _checkouts(source: str, guarded: Sequence[str], changes: Sequence[GitChange]) -> Iterator[Checkout]:
    entries = (
        (os.path.relpath(os.path.join(source, each.repository, each.name), source), each)
        for each in changes
        if each.kind == "index"
    )
    for path, change in [entry for entry in entries if is_under(entry[0], guarded)][:_MAX_FILES]:
        git = Git.of_person(os.path.normpath(os.path.join(source, change.repository)))
        modes = [int(entry.split()[1], 8) for entry in (change.old, change.new) if entry]
        try:
            if all(map(stat.S_ISREG, modes)):
                old, new = (git.run("cat-file", "blob", x.split()[2]) if x else None for x in (change.old, change.new))
                yield Checkout(path, old, new, modes[-1])
        except GitError:  # the copy stays, and is listed as a change that waits
            continue
