"""Keeping what a box has in place of secret and hidden files out of the person's index and commits."""

import contextlib

from ..files.folder import is_under
from ..files.placeholder import has_placeholder
from . import listing
from .command import GitError
from .sides import Sides
from .values import Key, Move, object_of

_MAX_BYTES = 1 << 20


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
    with contextlib.suppress(GitError):  # the machine refuses a missing object in any case
        if int(git.text("cat-file", "-s", name)) <= _MAX_BYTES:
            data = git.run("cat-file", "blob", name)
            return not data or has_placeholder(data)
    return False
