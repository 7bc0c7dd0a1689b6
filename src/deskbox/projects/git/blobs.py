"""Files as commits have them: finding those in which two commits differ, and reading many with few processes."""

import collections
import contextlib
from collections.abc import Collection, Iterable
from typing import NamedTuple

from .command import Git, GitError
from .values import Move


class Blob(NamedTuple):
    git: Git
    mode: int
    name: str
    size: int


def differences(git: Git, old: str, new: str) -> dict[str, Move]:
    """Returns the paths at which two commits differ, with the index entries that they would have."""
    fields = git.text("diff-tree", "-r", "-z", "--no-renames", old, new).split("\0")
    found = {}
    for record, path in zip(fields[::2], fields[1::2], strict=False):
        words = record[1:].split()
        found[path] = Move(*(f"H {words[side]} {words[side + 2]}" if int(words[side]) else None for side in (0, 1)))
    return found


def of_entries(git: Git, entries: Collection[str]) -> dict[str, Blob]:
    """Returns the blob of each index entry that has one. A submodule has none, and a partial clone lacks some."""
    query = "".join(f"{entry.split()[2]}\n" for entry in entries)
    lines = git.text("cat-file", "--buffer", "--batch-check", stdin=query).splitlines() if entries else []
    sizes = {words[0]: int(words[2]) for words in map(str.split, lines) if words[1] == "blob"}
    parsed = ((entry, *entry.split()[1:]) for entry in entries)
    return {entry: Blob(git, int(mode, 8), name, sizes[name]) for entry, mode, name in parsed if name in sizes}


def read_one(git: Git, name: str, max_bytes: int) -> bytes | None:
    """Returns None if the blob is missing or larger."""
    with contextlib.suppress(GitError):
        if int(git.text("cat-file", "-s", name)) <= max_bytes:
            return git.run("cat-file", "blob", name)
    return None


def read(blobs: Iterable[Blob]) -> dict[str, bytes]:
    """Returns the content of those that can be read, by name."""
    groups: dict[int, dict[str, Blob]] = collections.defaultdict(dict)
    for blob in blobs:
        groups[id(blob.git)][blob.name] = blob
    found = {}
    for group in groups.values():
        with contextlib.suppress(GitError):
            git, query = next(iter(group.values())).git, "".join(f"{name}\n" for name in group)
            output, at = git.run("cat-file", "--buffer", "--batch", stdin=query.encode()), 0
            for name, blob in group.items():
                header, at = output[at : (end := output.index(b"\n", at))], end + 1
                if not header.endswith(b" missing"):
                    found[name], at = output[at : at + blob.size], at + blob.size + 1
    return found
