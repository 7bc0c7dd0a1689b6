"""What the pending changes of a box in review mode amount to."""

import contextlib
import os
from collections.abc import Callable, Mapping

from .command import GitError
from .sides import Sides
from .values import HEAD, Key, Move, commit_of, is_object_id, short

_MAX_BRANCHES = 50
_MAX_BYTES = 4 << 20


def committed(sides: Sides, pending: Mapping[Key, Move], is_wanted: Callable[[str], bool]) -> dict[str, list[str]]:
    """Returns for each of the box's branches the wanted paths that its pending commits change."""
    git, current, found = sides.quarantine.git, commit_of(sides.machine_values), {}
    tips = [key for key in pending if (key == HEAD or key.name.startswith("refs/heads/")) and key.kind != "index"]
    if tips := [key for key in tips if is_object_id(pending[key].new)]:
        sides.quarantine.collect()
    for key in tips[:_MAX_BRANCHES]:
        old, new = pending[key].old if is_object_id(pending[key].old) else current, str(pending[key].new)
        with contextlib.suppress(GitError):  # the machine refuses a commit that cannot be read
            fork = old and git.text("merge-base", old, new, ok=(0, 1))
            command = ("diff-tree", fork) if fork else ("ls-tree",)
            names = git.text(command[0], "-r", "-z", "--name-only", *command[1:], new).split("\0")
            if changed := [name for name in names if name and is_wanted(name)]:
                found[short(key.name)] = changed
    return found


def is_only_fetched(sides: Sides, pending: Mapping[Key, Move]) -> bool:
    """Returns whether `git fetch` could make all of these changes again."""
    remote = {key for key in pending if key.kind == "ref" and key.name.startswith("refs/remotes/")}
    others = {key: move for key, move in pending.items() if key not in remote}
    if not all(key.kind == "ref" and key.name.startswith("refs/tags/") and move.new for key, move in others.items()):
        return False
    # FETCH_HEAD names the tags of the last fetch. Those of an earlier one are on commits that only a remote has.
    last = os.fsdecode(sides.box.folder.read("FETCH_HEAD", _MAX_BYTES) or b"")
    tags = {
        str(move.new)
        for key, move in others.items()
        if f"{move.new}\tnot-for-merge\ttag '{short(key.name)}'" not in last
    }
    if not tags:
        return True
    quarantine = sides.quarantine
    quarantine.collect()
    tips = {str(pending[key].new) for key in remote if is_object_id(pending[key].new)}
    fetched = quarantine.beyond(tips, set(filter(is_object_id, sides.machine.values.values())))[0]
    return bool(commits := quarantine.commits(tags)) and commits <= fetched
