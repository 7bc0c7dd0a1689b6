"""Deciding the person's index when the box's commit becomes theirs, and both sides have changed their index.

An entry means something only beside its commit. One that the person merely committed or unstaged would, beside the
box's commit, be a staged reversal of it.
"""

import contextlib
from collections.abc import Iterable, Mapping, Sequence

from . import blobs, listing
from .command import GitError
from .merge_file import MAX_BYTES, merge_texts
from .sides import Difference, Sides
from .values import Key, commit_of

_FILES = ("100644", "100755")
_MAX_MERGES = 200


class Staging:
    def __init__(self, sides: Sides) -> None:
        self._sides = sides
        self._on_machine, self._in_box = (commit_of(each) for each in (sides.machine_values, sides.box_values))
        self._trees: dict[str, bytes] = {}
        self.entries: dict[Key, str | None] = {}
        """What the person's index must have beside the box's commit."""
        self.merged: dict[Key, bytes] = {}
        """The content of those entries that neither side has yet."""
        self.overlapping: list[str] = []
        """The paths at which what the person has staged cannot be merged with the box's commit."""

    def fit(self, differences: Mapping[Key, Difference]) -> None:
        """Decides these entries, which the person has changed."""
        if not differences or self._in_box in (None, self._on_machine):
            return
        with contextlib.suppress(GitError):  # the machine refuses a commit that cannot be read
            self._sides.quarantine.collect()
            git, commits = self._sides.quarantine.git, (self._on_machine, self._in_box)
            fork = self._on_machine and git.text("merge-base", *map(str, commits), ok=(0, 1))
            for key, (base, machine, box) in differences.items():
                ours, theirs = (self._committed(commit, key) for commit in commits)
                if _content(machine) == _content(ours):
                    # What only the person committed stays staged, so that git lets them switch back to their branch.
                    if box != base or theirs != self._committed(fork, key):
                        self.entries[key] = box
                elif box != base and ours != theirs and _content(machine) != _content(theirs):
                    self._merge(key, machine, box, ours, base)

    def committed_apart(self, keys: Sequence[Key]) -> list[Key]:
        """Returns those of these entries at which the two sides' commits differ."""
        if keys and self._in_box != self._on_machine:
            with contextlib.suppress(GitError):  # the machine refuses a commit that cannot be read
                self._sides.quarantine.collect()
                return [x for x in keys if self._committed(self._in_box, x) != self._committed(self._on_machine, x)]
        return []

    def is_staged_in_box(self, key: Key, value: str | None) -> bool:
        with contextlib.suppress(GitError):
            return _content(value) != _content(self._committed(self._in_box, key))
        return True

    def unstaged_in_box(self, keys: Iterable[Key]) -> dict[str, str | None]:
        """Returns the entries that unstage the box's changes to these, and leave the person's staged."""
        entries = {}
        for key in keys:
            own = self._committed(self._in_box, key)
            entries[key.name] = self._sides.base_value(key) if own == self._committed(self._on_machine, key) else own
        return entries

    def _committed(self, commit: str | None, key: Key) -> str | None:
        if commit and commit not in self._trees:
            self._trees[commit] = listing.of_commit(self._sides.quarantine.git, commit)
        return listing.entry(self._trees[commit], key.name) if commit else None

    def _merge(self, key: Key, machine: str | None, box: str | None, *bases: str | None) -> None:
        quarantine = self._sides.quarantine
        for base in dict.fromkeys(bases) if len(self.merged) + len(self.overlapping) < _MAX_MERGES else ():
            ours, original, theirs = map(self._text, (machine, base, box))
            if ours is None or original is None or theirs is None:
                continue
            if (data := merge_texts(ours, original, theirs, quarantine.path)) is not None:
                mine, before, boxs = (str(each).split()[1] for each in (machine, base, box))
                name = quarantine.hash_of(b"blob %d\0%b" % (len(data), data)).hex()
                self.entries[key], self.merged[key] = f"H {boxs if mine == before else mine} {name}", data
                return
        self.overlapping.append(key.name)

    def _text(self, entry: str | None) -> bytes | None:
        if entry and entry[0] != "N" and entry.split()[1] in _FILES:
            return blobs.read_one(self._sides.quarantine.git, entry.split()[2], MAX_BYTES)
        return None


def _content(entry: str | None) -> str | None:
    """Returns the mode and the object. Intent-to-add stages neither."""
    return entry[2:] if entry and entry[0] != "N" else None
