"""An index's entries as one sorted string of bytes, which is quick to compare and to store however long it is.

Each record is a value, a tab, a path and a NUL. A value is a tag, a mode and an object id, with spaces between.
The tag is S for skip-worktree, N for intent-to-add, and otherwise H.
"""

import os
from collections.abc import Callable, Mapping

from .values import Move

_BLOCK = 1 << 16


def differences(old: bytes, new: bytes) -> dict[str, Move]:
    if old == new:
        return {}
    shortest = min(len(old), len(new))
    start = old.rfind(b"\0", 0, _common_length(shortest, lambda at, end: old[at:end] == new[at:end])) + 1
    tail = _common_length(shortest - start, lambda at, end: old[-end : -at or None] == new[-end : -at or None])
    before, after = (set(each[start : _next_record(each, len(each) - tail)].split(b"\0")) for each in (old, new))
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


def _common_length(limit: int, are_equal: Callable[[int, int], bool]) -> int:
    length, step = 0, _BLOCK
    while step:
        if length + step <= limit and are_equal(length, length + step):
            length += step
        else:
            step //= 2
    return length
