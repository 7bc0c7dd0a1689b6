"""The entries of a diff: each change that is not folded, and each fold, with its place in the order."""

import collections
import contextlib
import dataclasses
import enum
import os
import re
import stat
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Protocol

from ..changes import FileChange, FileVersion, GitChange
from ..files.folder import parents
from ..files.generated import is_generated
from ..files.placeholder import has_placeholder
from ..protection import hazards as known
from . import folds, git_notes, renames
from .git_proposals import git_proposals
from .patch import is_folder

_NOT_SOURCE = re.compile(
    r"(\.(lock|lockb|sum|map|snap|log|min\.js|min\.css|pyc|class|jar|[oa]|so|dylib|wasm|bin|db|sqlite3?|csv|pdf"
    r"|png|jpe?g|gif|ico|webp|svg|woff2?|ttf|mp[34]|zip|tar|t?gz|xz|zst|whl)|-lock\.(json|yaml))\Z",
    re.IGNORECASE,
)
_FOLDER = FileVersion(mode=stat.S_IFDIR)
_SECRET = "it is secret or hidden"
_SECRET_HAZARD = known.Hazard("it is a secret file, and changing it can lose or redirect your credentials", True)
_DELETION_HAZARD = known.Hazard("it is protected, and deleting it can turn off a hook or a deny rule", True)
_PLACEHOLDERS = "it holds placeholders, which do not get your real values"
_MAX_SEARCHED_BYTES = 256 << 10

Order = tuple[int, list[str], bool]


class Hazard(Protocol):
    @property
    def reason(self) -> str: ...

    @property
    def runs_automatically(self) -> bool: ...


class Rank(enum.IntEnum):
    RUNS_UNASKED = 0
    SOURCE = 1
    OTHER = 2
    FOLDED = 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rules:
    """What is known about the folder that some changes are in."""

    hazard: Callable[[str, str | None], Hazard | None] = lambda path, link: None
    is_secret: Callable[[str], bool] = lambda path: False
    is_protected: Callable[[str], bool] = lambda path: False
    ignored: folds.Ignored | None = None
    may_be_source: Callable[[str], bool] = lambda path: True
    generated_names: Container[str] = ()
    """The names of more folders to fold."""
    was_generated: Callable[[str], bool] = lambda folder: False
    """Whether the person's version of a folder is a generated one."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Entry:
    change: FileChange
    """For a fold, its folder, with the version that stands for the members."""
    rank: Rank
    hazard: Hazard | None = None
    folded: folds.Reason | None = None
    members: Sequence[FileChange] = ()
    """The changes in a fold. If they were not recorded, this has only the generated folder's own."""
    member_hazards: int = 0
    """How many members would run if the person asked for it, as by building. No member runs unasked."""
    renamed_from: FileChange | None = None
    renamed_to: str | None = None
    not_for_git: str | None = None
    git: Sequence[str] = ()
    """For a `.git` that stands for its repository's pending changes, a phrase for each."""


def arrange(changes: Sequence[FileChange], rules: Rules, named: Sequence[str] = ()) -> list[Entry]:
    """Returns the entries for these changes, in order. A tree that holds a `named` path is not folded."""

    def also(folder: str) -> bool:
        return folder.rpartition("/")[2] in rules.generated_names or rules.was_generated(folder)

    trees = folds.trees_to_fold(changes, named, rules.ignored, also)
    members: dict[str, list[FileChange]] = collections.defaultdict(list)
    hazards: dict[str, Hazard] = {}
    listed: dict[str, FileChange] = {}
    for change in changes:
        if hazard := hazard_of(change, rules):
            hazards[change.path] = hazard
        if trees and (tree := folds.tree_of(change.path, trees)) and not _stands_out(change, hazard):
            members[tree].append(change)
        else:
            # A pending change is redacted already, and must be read before it is applied.
            listed[change.path] = _withheld(change) if rules.is_secret(change.path) and not change.version else change
    # A rename shows little or nothing of the content, which is what must be read of a hazard.
    old_paths = renames.find([change for path, change in listed.items() if path not in hazards])
    new_paths = {old: new for new, old in old_paths.items()}
    entries = [
        Entry(
            change=change,
            rank=_rank(path, hazards.get(path), rules),
            hazard=with_placeholders(change, hazards.get(path)),
            renamed_from=listed[old_paths[path]] if path in old_paths else None,
            renamed_to=new_paths.get(path),
        )
        for path, change in listed.items()
    ]
    entries += [_fold(tree, trees[tree], found, hazards) for tree, found in members.items()]
    return sorted(entries, key=order)


def fold_protected(pending: Sequence[FileChange], named: Sequence[str]) -> tuple[list[Entry], list[FileChange]]:
    """Folds the large new trees among a live box's changes to its copies. Returns the folds, and the other changes.

    Such a fold has no version, so that nobody comes to trust what it holds without having been shown that.
    """
    trees = folds.large_new_trees(pending, named)
    members: dict[str | None, list[FileChange]] = collections.defaultdict(list)
    for change in pending:
        members[folds.tree_of(change.path, trees)].append(change)
    return [
        _fold(tree, "protected", [dataclasses.replace(each, version="") for each in found], ())
        for tree, found in members.items()
        if tree
    ], members[None]


def git_entries(pending: Sequence[GitChange], warnings: Mapping[str, Sequence[str]]) -> list[Entry]:
    """Returns an entry for each repository, so that its changes are seen and chosen as those to files are."""
    return [
        Entry(
            change=FileChange(path=path, old=_FOLDER, new=_FOLDER, version=version),
            rank=Rank.OTHER,
            git=[*git_notes.describe_pending(changes), *warnings.get(changes[0].repository, ())],
        )
        for path, version, changes in git_proposals(pending)
    ]


def order(entry: Entry) -> Order:
    return int(entry.rank), entry.change.path.split("/"), bool(entry.change.version)


def expand(seen: Mapping[str, str], pending: Sequence[FileChange], rules: Rules) -> tuple[dict[str, str], list[str]]:
    """Returns `seen` with each fold replaced by its members, and the folds that are no longer as they were seen."""
    return folds.expand(seen, pending, lambda change: _stands_out(change, hazard_of(change, rules)))


def hazard_of(change: FileChange, rules: Rules) -> Hazard | None:
    is_file = not all(is_folder(side) for side in (change.old, change.new) if side)
    hazard = _way_to_run(change, rules)
    if change.version and is_file and not (hazard and hazard.runs_automatically) and rules.is_secret(change.path):
        return _SECRET_HAZARD
    is_deleted = change.new is None or (is_file and is_folder(change.new))
    if change.version and is_deleted and rules.is_protected(change.path):
        return _DELETION_HAZARD
    return hazard


def with_placeholders(change: FileChange, hazard: Hazard | None) -> Hazard | None:
    """Points out a new file that looks like a copy of a secret, but is of no use as one. This reads the file."""
    new = change.new if change.version and change.old is None else None
    if new and new.read and new.size <= _MAX_SEARCHED_BYTES and not any(map(is_generated, parents(change.path))):
        with contextlib.suppress(OSError):
            if has_placeholder(new.read()):
                reason = f"{hazard.reason}; {_PLACEHOLDERS}" if hazard else _PLACEHOLDERS
                return known.Hazard(reason, bool(hazard and hazard.runs_automatically))
    return hazard


def _way_to_run(change: FileChange, rules: Rules) -> Hazard | None:
    new, link = change.new, None
    if new is None or is_folder(new):
        return None
    if stat.S_ISLNK(new.mode):
        try:
            link = os.fsdecode(new.read()) if new.read else "/"
        except OSError:
            link = "/"  # a target that cannot be read may lead anywhere
    return rules.hazard(change.path, link)


def _stands_out(change: FileChange, hazard: Hazard | None) -> bool:
    """Returns whether a change is listed even in a folded tree, as applying it takes a decision of its own."""
    if is_folder(change.new or change.old):
        return False
    return change.changed_on_host or bool(hazard and hazard.runs_automatically)


def _withheld(change: FileChange) -> FileChange:
    def without_content(version: FileVersion | None) -> FileVersion | None:
        return version and FileVersion(mode=version.mode, withheld=_SECRET)

    return dataclasses.replace(change, old=without_content(change.old), new=without_content(change.new))


def _rank(path: str, hazard: Hazard | None, rules: Rules) -> Rank:
    if hazard and hazard.runs_automatically:
        return Rank.RUNS_UNASKED
    return Rank.SOURCE if rules.may_be_source(path) and not _NOT_SOURCE.search(path) else Rank.OTHER


def _fold(tree: str, reason: folds.Reason, members: list[FileChange], hazards: Container[str]) -> Entry:
    own = next((each for each in members if each.path == tree), FileChange(path=tree, old=_FOLDER, new=_FOLDER))
    change = dataclasses.replace(
        own,
        version=folds.version_of(members) if members[0].version else "",
        changed_on_host=any(member.changed_on_host for member in members),
    )
    count = sum(member.path in hazards for member in members)
    return Entry(change=change, rank=Rank.FOLDED, folded=reason, members=members, member_hazards=count)
