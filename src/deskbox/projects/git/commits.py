"""Listing commits for a person."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from . import blobs
from .command import Git
from .values import is_object_id

_MAX_COMMITS, _MAX_SUBJECT_LENGTH = 10_000, 200
_SYMLINK_MODE, _MAX_LINK_BYTES = "120000", 4096


class Commit(NamedTuple):
    id: str
    subject: str


def between(git: Git, tips: Iterable[str | None], known: Iterable[str | None]) -> list[Commit]:
    """Returns the newest of the commits that `tips` reach and `known` do not. Only object ids count among both."""
    layout = f"--format=%H %<({_MAX_SUBJECT_LENGTH},trunc)%s"
    text = _rev_list(git, tips, known, layout, f"-{_MAX_COMMITS}", "--topo-order")
    lines = (line.partition(" ") for line in text.split("\n"))
    return [Commit(name, subject.strip()[:_MAX_SUBJECT_LENGTH]) for name, _, subject in lines if is_object_id(name)]


def all_ids(git: Git, tips: Iterable[str | None], known: Iterable[str | None]) -> list[str]:
    """Like `between`, but returns only ids, and has no limit."""
    return _rev_list(git, tips, known).split()


def _rev_list(git: Git, tips: Iterable[str | None], known: Iterable[str | None], *options: str) -> str:
    if not (wanted := [f"{each}\n" for each in tips if is_object_id(each)]):
        return ""
    query = "".join([*wanted, *(f"^{each}\n" for each in known if is_object_id(each))])
    return git.text("rev-list", *options, "--ignore-missing", "--stdin", stdin=query)


def paths_written(git: Git, ids: Iterable[str]) -> set[tuple[str, str | None]]:
    """Returns the paths that these commits add or change, each with its target if it is a symlink.

    A merge counts only where it differs from every parent.
    """
    options = ("-r", "-z", "-c", "--root", "--no-renames", "--no-commit-id", "--raw", "--diff-filter=d")
    fields = git.text("diff-tree", *options, "--stdin", stdin="".join(f"{each}\n" for each in ids)).split("\0")
    links = set[tuple[str, str]]()
    found = set[tuple[str, str | None]]()
    for record, path in zip(fields[::2], fields[1::2], strict=False):
        # A record has a colon for each parent, then the modes and the ids with the commit's own last, and a status.
        words = record.lstrip(":").split()
        if (mode := words[record.count(":")]) == _SYMLINK_MODE:
            links.add((path, f"H {mode} {words[-2]}"))
        else:
            found.add((path, None))
    by_entry = blobs.of_entries(git, {entry for _, entry in links})
    targets = blobs.read(blob for blob in by_entry.values() if blob.size <= _MAX_LINK_BYTES)
    # A symlink that cannot be read may lead anywhere.
    return found | {(path, os.fsdecode(targets.get(entry.split()[2], b"/"))) for path, entry in links}
