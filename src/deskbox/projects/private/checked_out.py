"""Keeping a live box's protected files in step with its index when the person or an undo moves that.

The person's files do not have what git in the box wrote to its copies, so nothing else takes that back. The box's next
`git commit -a` would then record the protected files of a commit that it has left.
"""

import contextlib
import os
import stat
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Literal

from ..changes import GitChange
from ..files.folder import is_under
from ..git.command import Git, GitError
from .copy import PrivateCopy
from .pair import Checkout

_MAX_FILES, _MAX_COMMITS = 200, 5


def follow_index(
    copy: PrivateCopy,
    source: str,
    guarded: Mapping[str, str],
    changes: Sequence[GitChange],
    *,
    by: Literal["person", "undo", "redo"],
    dry_run: bool = False,
) -> list[str]:
    """Gives each changed copy that has the content of the old index entry that of the new one. Returns their paths.

    A redo also changes copies that are as the person has them, since the undo had made them so. The person's git
    replaces only what a commit has, as nothing else would keep it.
    """
    tops = [path for path, kind in guarded.items() if kind == "run_unasked"]
    entries = dict(_entries(source, tops, changes)) if tops else {}
    if entries and by != "redo":
        entries = {each.path: entries[each.path] for each in copy.pending() if each.path in entries}
    chosen = list(entries.items())[:_MAX_FILES]
    found = (_checkout(source, *each) for each in chosen if by != "person" or _was_committed(source, each[1], changes))
    return copy.check_out(list(filter(None, found)), dry_run=dry_run) if entries else []


def _entries(source: str, tops: Collection[str], changes: Sequence[GitChange]) -> Iterator[tuple[str, GitChange]]:
    for each in (each for each in changes if each.kind == "index"):
        path = os.path.relpath(f"{source}/{each.repository}/{each.name}", source) if each.repository else each.name
        if is_under(path, tops):
            yield path, each


def _git_of(source: str, change: GitChange) -> Git:
    return Git.of_person(os.path.normpath(os.path.join(source, change.repository)))


def _was_committed(source: str, entry: GitChange, changes: Sequence[GitChange]) -> bool:
    """Returns whether a commit that HEAD or a branch has just left has the old entry."""
    moved = (each for each in changes if each.kind == "head" or each.name.startswith("refs/heads/"))
    commits = [each.old for each in moved if each.old and each.repository == entry.repository]
    # Git writes the index and the refs one after the other, so their changes may cross apart, in either order.
    for commit in (*commits[:_MAX_COMMITS], "HEAD", "HEAD@{1}", "HEAD~"):
        with contextlib.suppress(GitError):
            found = _git_of(source, entry).text("rev-parse", "-q", "--verify", f"{commit}:{entry.name}", ok=(0, 1))
            if found == (entry.old.split()[2] if entry.old else ""):
                return True
    return False


def _checkout(source: str, path: str, change: GitChange) -> Checkout | None:
    git, entries = _git_of(source, change), (change.old, change.new)
    modes = [int(entry.split()[1], 8) for entry in entries if entry]
    try:
        if modes and all(map(stat.S_ISREG, modes)):
            old, new = (git.run("cat-file", "blob", entry.split()[2]) if entry else None for entry in entries)
            return Checkout(path, old, new, modes[-1])
    except GitError:  # the copy stays, and is listed as a change that waits
        pass
    return None
