"""What the person's commit has and the box's lacks, while a box in review mode keeps to a commit of its own.

In the box's work tree, those changes would look like its uncommitted work, and `git add -A` would commit them.
"""

import contextlib
import os
import time
from collections.abc import Mapping
from typing import NamedTuple

from ..files.folder import is_under, parents
from . import blobs, listing
from .blobs import Blob
from .command import GitError
from .ignored import filtered
from .merge_file import MAX_BYTES, merge_texts
from .quarantine import is_line
from .sides import Sides
from .values import HEAD, Move, Values, branch_of, commit_of, short

_MAX_FILE_BYTES = 64 << 20
# A lock that is older is more likely that of a commit whose message is being written.
_CHECKOUT_SECONDS, _POLL_SECONDS = 3, 0.02


class CommittedChange(NamedTuple):
    """A change that the person has committed or checked out. None means that the file does not exist."""

    old: Blob | None
    new: Blob | None
    is_writable: bool
    """Whether either version can be written to a work tree without git."""

    own: Blob | None
    """The version in the box's index."""

    @property
    def blobs(self) -> tuple[Blob | None, Blob | None, Blob | None]:
        return self.old, self.new, self.own


class Divergence:
    def __init__(self, sides: Sides) -> None:
        self._sides = sides
        self.changes: Mapping[str, CommittedChange] = {}
        self._box: tuple[Values, bytes] | None = None
        """The box's values and index when it was last at rest."""
        self._follows = True
        self._commits: tuple[str | None, str, str] | None = None
        self._start: str | None = None
        """The newest of the person's commits that the box has had."""
        self._candidates: dict[str, CommittedChange] = {}
        self._compared: dict[tuple[str, str], CommittedChange | None] = {}

    def update(self) -> None:
        """Call it after an exchange."""
        sides, ledger = self._sides, self._sides.ledger
        # Files that changed half way through a rebase would stop it.
        if not (is_busy := sides.box.is_busy) or self._box is None:
            self._box = sides.box_values, sides.box.index.listing
        (box, index), machine = self._box, sides.machine_values
        branch, theirs = branch_of(box), commit_of(machine)
        has_persons_commit = branch == branch_of(machine) and ledger.base.get(branch) == theirs
        # A box that has moved nothing follows as soon as no lock or operation is in the way.
        self._follows = all(ledger.base.get(key) == box.get(key) for key in (HEAD, branch)) and not is_busy
        ours = box.get(branch)
        if has_persons_commit or ours == theirs:
            ledger.shared_commit = theirs
        if has_persons_commit or self._follows or not (ours and theirs) or ours == theirs:
            self.changes, self._commits, self._start = {}, None, None
            return
        if self._commits != (commits := (ledger.shared_commit, theirs, ours)):
            self._start, self._candidates, self._compared = None, {}, {}
            with contextlib.suppress(GitError):  # the machine refuses a commit that cannot be read
                self._compare(*commits)
                self._commits = commits
        entries = {path: listing.entry(index, path) for path in self._candidates if not is_under(path, sides.concealed)}
        lacking = ((path, self._lacking(path, entry)) for path, entry in entries.items())
        self.changes = {path: change for path, change in lacking if change}

    def wait_for_checkout(self) -> None:
        """Git writes the files first and moves HEAD last. Until then, they cannot be told from the person's edits."""
        if self._follows:
            return
        lock = f"{self._sides.location.git_dir}/index.lock"
        with contextlib.suppress(OSError):
            left = min(os.lstat(lock).st_mtime - time.time(), 0) + _CHECKOUT_SECONDS
            deadline = time.monotonic() + left
            while time.monotonic() < deadline:
                is_locked = os.path.lexists(lock)
                time.sleep(_POLL_SECONDS)  # also once the lock has gone, for HEAD to move
                if not is_locked:
                    return

    def notice(self, *, person_has_left: bool) -> str | None:
        """Says why the box's files are not the person's. A branch that both have moved has a notice of its own."""
        sides = self._sides
        theirs, ours = (each.get(HEAD, "") for each in (sides.machine_values, sides.box_values))
        if not self.changes or theirs == ours or sides.busy_side:
            return None
        name = short(theirs)
        if person_has_left:
            return (
                f"The machine has switched to {name}. The box stays on {short(ours)}, with the files that belong "
                "there, until its commits are applied or discarded."
            )
        return f"{name} has new commits on the machine. Their files reach the box when it rebases on them or merges."

    def committed_in_box(self) -> dict[str, str | None]:
        """Returns the entries that the box's commits have changed since the two sides parted."""
        if not (self._start and self._commits):
            return {}
        self._sides.quarantine.collect()
        moves = blobs.differences(self._sides.quarantine.git, self._start, self._commits[2])
        return {path: move.new for path, move in moves.items()}

    def _compare(self, shared: str | None, theirs: str, ours: str) -> None:
        sides, git = self._sides, self._sides.quarantine.git
        sides.quarantine.collect()
        fork = git.text("merge-base", theirs, ours, ok=(0, 1))
        # The fork is newer after a rebase or a merge, and older when the person has switched to an old branch.
        is_usable = shared and sides.quarantine.commits([shared]) and not (fork and is_line(git, shared, fork))
        if start := shared if is_usable else fork:
            self._candidates = self._between_files(blobs.differences(git, start, theirs))
            self._start = start

    def _between_files(self, moves: Mapping[str, Move]) -> dict[str, CommittedChange]:
        sides = self._sides
        found = blobs.of_entries(sides.machine.git, {entry for move in moves.values() for entry in move if entry})
        retyped = {parent for path in moves for parent in parents(path) if parent in moves}
        with_filter = filtered(sides.location.top, list(moves))
        changes = {}
        for path, move in moves.items():
            if all(entry in found for entry in move if entry):
                old, new = (found[entry] if entry else None for entry in move)
                is_large = any(blob.size > _MAX_FILE_BYTES for blob in (old, new) if blob)
                is_writable = not (is_large or path in with_filter or is_under(path, retyped))
                changes[path] = CommittedChange(old, new, is_writable, own=old)
        return changes

    def _lacking(self, path: str, entry: str | None) -> CommittedChange | None:
        """Returns the change, unless the box's index has it already, as after a cherry-pick."""
        change = self._candidates[path]
        old, new = (blob and f"{blob.mode:o} {blob.name}" for blob in (change.old, change.new))
        if (own := entry and entry[2:]) in (old, new):
            return None if own == new else change
        if entry is None:
            return change._replace(own=None)
        if (path, entry) not in self._compared:
            self._compared[path, entry] = self._beside_boxs_version(entry, change)
        return self._compared[path, entry]

    def _beside_boxs_version(self, entry: str, change: CommittedChange) -> CommittedChange | None:
        quarantine, old, new = self._sides.quarantine, change.old, change.new
        with contextlib.suppress(GitError, KeyError):
            quarantine.collect()
            own = blobs.of_entries(quarantine.git, [entry])[entry]
            if old and new and old.name != new.name and max(own.size, old.size, new.size) <= MAX_BYTES:
                content = blobs.read((own, old, new))
                ours, base, theirs = (content[blob.name] for blob in (own, old, new))
                if merge_texts(ours, base, theirs, quarantine.path) == ours:
                    return None
            return change._replace(own=own, is_writable=change.is_writable and own.size <= _MAX_FILE_BYTES)
        return change
