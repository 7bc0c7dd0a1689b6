"""Choosing the trees that a diff shows as one line, and the version that stands for all the changes in one."""

import collections
import hashlib
import os
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from typing import Literal

from ..changes import FileChange
from ..files.folder import is_under, join, parents
from ..files.generated import is_generated
from .patch import is_folder

Reason = Literal["generated", "ignored", "protected"]
Ignored = Callable[[Sequence[str]], Collection[str]]
"""Returns those of these folders that git ignores."""

_VERSION_PREFIX = "fold-"
# Fewer changes than this read as quickly as their fold, and are not worth starting git for.
_MIN_IGNORED_CHANGES = 3
_MIN_PROTECTED_CHANGES = 10
# Git searches its whole index for each folder that it is asked about.
_MAX_ASKED = 500


def trees_to_fold(
    changes: Sequence[FileChange], named: Sequence[str], ignored: Ignored | None, also: Callable[[str], bool]
) -> dict[str, Reason]:
    """Returns the trees to fold, which may be nested. None of them holds a `named` path. `also` knows more."""
    by_path = {change.path: change for change in changes}
    entries: dict[str, set[str]] = collections.defaultdict(set)
    sizes: collections.Counter[str] = collections.Counter()
    for change in changes:
        folder, _, name = change.path.rpartition("/")
        entries[folder].add(name)
        sizes[folder] += not (is_folder(change.old) or is_folder(change.new))
    totals: collections.Counter[str] = collections.Counter({each.path: 0 for each in changes if each.is_generated})
    for folder, size in sizes.items():
        totals.update(dict.fromkeys((*parents(folder), folder), size))
    unfolded = {"", *named, *(folder for path in named for folder in parents(path))}

    trees: dict[str, Reason] = {}
    others = []
    for folder in sorted(totals.keys() - unfolded, key=lambda path: (path.count("/"), path)):
        own = by_path.get(folder)
        if tree_of(folder, trees) or (own and not all(is_folder(side) for side in (own.old, own.new) if side)):
            continue
        # A marker counts only in a folder that came or went with it, or adding one to src/ would hide the source.
        markers = entries[folder] if own and not (own.old and own.new) else ()
        if (own and own.is_generated) or is_generated(folder, markers) or also(folder):
            trees[folder] = "generated"
        elif totals[folder] >= _MIN_IGNORED_CHANGES:
            others.append(folder)
    if ignored and others:
        trees |= dict.fromkeys(ignored(others[:_MAX_ASKED]), "ignored")
    return trees


def large_new_trees(changes: Sequence[FileChange], named: Sequence[str]) -> dict[str, Reason]:
    """Returns the new folders with many changes in them, apart from those on the way to a `named` path or in one."""
    sizes = collections.Counter(folder for change in changes for folder in parents(change.path))
    return {
        each.path: "protected"
        for each in changes
        if each.old is None and sizes[each.path] >= _MIN_PROTECTED_CHANGES
        if not any(path and (is_under(path, [each.path]) or is_under(each.path, [path])) for path in named)
    }


def tree_of(path: str, trees: Container[str]) -> str | None:
    """Returns the outermost of `trees` that is `path` or holds it."""
    end = 0
    while (end := path.find("/", end + 1)) > 0:
        if path[:end] in trees:
            return path[:end]
    return path if path in trees else None


def unless_rules_changed(folders: Collection[str], changed: Callable[[list[str]], Iterable[str]]) -> list[str]:
    """Drops the ignored folders that a `.gitignore` of the box's bears on. `changed` picks those out of a list."""
    rules = {folder: {join(each, ".gitignore") for each in ("", *parents(folder), folder)} for folder in folders}
    of_box = set(changed(sorted(set().union(*rules.values())))) if rules else set()
    return [folder for folder in folders if of_box.isdisjoint(rules[folder])]


def version_of(members: Iterable[FileChange]) -> str:
    lines = sorted(os.fsencode(f"{member.path}\0{member.version}\0") for member in members)
    return _VERSION_PREFIX + hashlib.sha256(b"".join(lines)).hexdigest()[:32]


def expand(
    seen: Mapping[str, str], pending: Sequence[FileChange], stands_out: Callable[[FileChange], bool]
) -> tuple[dict[str, str], list[str]]:
    """Returns `seen` with each fold replaced by its members, and the folds that are no longer as they were seen."""
    members: dict[str, list[FileChange]] = {
        path: [] for path, version in seen.items() if version.startswith(_VERSION_PREFIX)
    }
    for change in pending if members else ():
        # Two listings may have shown one fold inside another.
        if (trees := [each for each in (*parents(change.path), change.path) if each in members]) and not stands_out(
            change
        ):
            for tree in trees:
                members[tree].append(change)
    stale = [tree for tree, found in members.items() if found and version_of(found) != seen[tree]]
    versions = {path: version for path, version in seen.items() if path not in members}
    for tree in members.keys() - stale:
        versions |= {member.path: member.version for member in members[tree]}
    return versions, stale
