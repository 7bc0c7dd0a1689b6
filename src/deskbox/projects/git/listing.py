"""An index's entries as one sorted string of bytes, which is quick to compare and to store however long it is.

Each record is a value, a tab, a path and a NUL. A value is a tag, a mode and an object id, with spaces between.
The tag is S for skip-worktree, N for intent-to-add, and otherwise H.
"""

import os
from collections.abc import Mapping

from .command import Git
from .values import Move

_BLOCK = 1 << 14


def of_commit(git: Git, commit: str) -> bytes:
    tree = git.run("ls-tree", "-r", "-z", "--full-tree", commit)
    fields = (record.replace(b"\t", b" ", 1).split(b" ", 3) for record in tree.split(b"\0")[:-1])
    return b"".join(b"H %s %s\t%s\0" % (mode, name, path) for mode, _, name, path in fields)


def differences(old: bytes, new: bytes) -> dict[str, Move]:
    before: set[bytes] = set()
    after: set[bytes] = set()
    pending = [(old, new)]
    while pending:
        old, new = pending.pop()
        if old == new:
            continue
        middle = _next_record(old, len(old) // 2)
        if len(old) > _BLOCK and middle < len(old):
            at = _find(new, old[old.index(b"\t", middle) + 1 : old.index(b"\0", middle)], 0)[0]
            pending += [(old[:middle], new[:at]), (old[middle:], new[at:])]
        else:
            before.update(old.split(b"\0"))
            after.update(new.split(b"\0"))
    gone, come = (dict(map(_parse, records - {b""})) for records in (before - after, after - before))
    return {path: Move(gone.get(path), come.get(path)) for path in sorted(gone.keys() | come.keys())}


def patched(listing: bytes, entries: Mapping[str, str | None]) -> bytes:
    pieces: list[bytes | memoryview] = []
    done = 0
    for path in sorted(entries, key=os.fsencode):
        start, end = _find(listing, os.fsencode(path), done)
        pieces += [memoryview(listing)[done:start], os.fsencode(f"{entries[path]}\t{path}\0") if entries[path] else b""]
        done = end
    return b"".join([*pieces, memoryview(listing)[done:]])


def entry(listing: bytes, path: str) -> str | None:
    start, end = _find(listing, os.fsencode(path), 0)
    return _parse(listing[start : end - 1])[1] if end > start else None


def under(listing: bytes, path: str) -> dict[str, str]:
    """Returns the entry of a file, or the entries below a folder."""
    start, end = (_find(listing, os.fsencode(path + after), 0)[0] for after in "/0")  # "0" follows "/"
    found = dict(map(_parse, listing[start:end].split(b"\0")[:-1]))
    return found | ({path: own} if (own := entry(listing, path)) else {})


def _parse(record: bytes) -> tuple[str, str]:
    value, _, path = os.fsdecode(record).partition("\t")
    return path, value


def _next_record(listing: bytes, at: int) -> int:
    return listing.find(b"\0", at) + 1 or len(listing)


def _find(listing: bytes, path: bytes, low: int) -> tuple[int, int]:
    """Returns where the record of `path` starts and ends, or twice where it belongs."""
    high = len(listing)
    while low < high:
        start = listing.rfind(b"\0", low, (low + high) // 2) + 1 or low
        end = _next_record(listing, start)
        found = listing[start : end - 1].partition(b"\t")[2]
        if found == path:
            return start, end
        low, high = (end, high) if found < path else (low, start)
    return low, low
