"""Listing commits for a person."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from .command import Git
from .values import is_object_id

_MAX_COMMITS, _MAX_SUBJECT_LENGTH = 10_000, 200


class Commit(NamedTuple):
    id: str
    subject: str


def between(git: Git, tips: Iterable[str | None], known: Iterable[str | None]) -> list[Commit]:
    """Returns the commits that `tips` reach and `known` do not, newest first. Only object ids count among both."""
    if not (wanted := [f"{each}\n" for each in tips if is_object_id(each)]):
        return []
    query = "".join([*wanted, *(f"^{each}\n" for each in known if is_object_id(each))])
    layout = f"--format=%H %<({_MAX_SUBJECT_LENGTH},trunc)%s"
    text = git.text("rev-list", layout, f"-{_MAX_COMMITS}", "--topo-order", "--ignore-missing", "--stdin", stdin=query)
    lines = (line.partition(" ") for line in text.split("\n"))
    return [Commit(name, subject.strip()[:_MAX_SUBJECT_LENGTH]) for name, _, subject in lines if is_object_id(name)]


def paths_written(git: Git, commits: Collection[Commit]) -> list[str]:
    """Returns the paths that these commits add or change. A merge counts only where it differs from every parent."""
    options = ("-r", "-z", "-c", "--root", "--no-renames", "--no-commit-id", "--name-only", "--diff-filter=d")
    text = git.text("diff-tree", *options, "--stdin", stdin="".join(f"{each.id}\n" for each in commits))
    return sorted(set(filter(None, text.split("\0"))))
