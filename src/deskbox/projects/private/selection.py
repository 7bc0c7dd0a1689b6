"""Choosing, among a folder's pending changes, those that a request to apply or discard means."""

import dataclasses
import posixpath
from collections.abc import Mapping, Sequence

from ..changes import FileChange, GitChange
from ..diffs.entries import Rules, expand
from ..diffs.git_proposals import GitProposal, git_proposals
from ..diffs.patch import is_folder
from ..files.folder import is_under, parents
from .outflow import difference


@dataclasses.dataclass
class Selection:
    """Paths are relative to the folder."""

    files: list[FileChange] = dataclasses.field(default_factory=list)
    git: list[GitProposal] = dataclasses.field(default_factory=list)
    refused: dict[str, str] = dataclasses.field(default_factory=dict)
    """What is no longer as it was seen, and why."""
    unseen: set[str] = dataclasses.field(default_factory=set)
    matched: set[str] = dataclasses.field(default_factory=set)
    """The paths asked for under which something waits."""


def select(
    files: Sequence[FileChange],
    git: Sequence[GitChange],
    under: Sequence[str],
    seen: Mapping[str, str] | None,
    rules: Rules,
    *,
    box_alone: bool,
) -> Selection:
    """Selects the changes under these paths. With `box_alone`, the person's versions need not be as they were seen."""
    selection, tops = Selection(), set(under)
    versions, stale = (None, []) if seen is None else expand(seen, files, rules)
    for change in files:
        way = ("", *parents(change.path), change.path)
        if not (matched := tops.intersection(way)):
            continue
        selection.matched |= matched
        if versions is None:
            selection.files.append(change)
        elif change.path not in versions:
            if fold := next((path for path in way if path in stale), None):
                selection.refused[fold] = "changed_in_box"
            else:
                selection.unseen.add(change.path)
        elif reason := difference(change.version, versions[change.path], box_alone=box_alone):
            selection.refused[change.path] = reason
        else:
            selection.files.append(change)
    for proposal in git_proposals(git):
        if matched := {top for top in tops if top == ".git" or is_under(proposal.path, [top])}:
            selection.matched |= matched
            if seen is None or seen.get(proposal.path) == proposal.version:
                selection.git.append(proposal)
            elif proposal.path in seen:
                selection.refused[proposal.path] = "git_changed"
            else:
                selection.unseen.add(proposal.path)
    return selection


def with_new_folders(selected: Sequence[FileChange], pending: Sequence[FileChange]) -> list[FileChange]:
    """Adds the new folders that hold these changes."""
    paths = {change.path for change in selected}
    holding = {parent for change in selected if change.new for parent in parents(change.path)}
    return [
        each
        for each in pending
        if each.path in paths
        or (each.path in holding and is_folder(each.new) and not (is_folder(each.old) or each.changed_on_host))
    ]


def parts_of_repositories(selected: Sequence[FileChange], pending: Sequence[FileChange]) -> dict[str, list[str]]:
    """Returns the selected paths of each `.git` that the box made and that is not selected whole.

    Once a part of it is applied it is the person's, and the rest would no longer be listed.
    """
    paths = {change.path for change in selected}
    incomplete = {dot_git for each in pending if each.path not in paths and (dot_git := _dot_git_of(each.path))}
    return {dot_git: [path for path in paths if is_under(path, [dot_git])] for dot_git in incomplete}


def _dot_git_of(path: str) -> str | None:
    if ".git" not in path.lower():
        return None
    return next((each for each in (*parents(path), path) if posixpath.basename(each).lower() == ".git"), None)
