"""An index's entries as `git ls-files -z -t --stage` lists them. A listing stays in bytes, as it can be very long.

An entry's value is a tag, a mode and an object id. The tag is H, S for skip-worktree, or N for intent-to-add.
"""

import os
import re
from collections.abc import Mapping

from .values import Move

_BLOCK = 1 << 16


def differences(old: bytes, new: bytes) -> dict[str, Move]:
    if old == new:
        return {}
    start = old.rfind(b"\0", 0, _common_length(old, new)) + 1
    tail = _common_length(old[start:][::-1], new[start:][::-1])
    before, after = (set(each[start : _next_record(each, len(each) - tail)].split(b"\0")) for each in (old, new))
    gone, come = (dict(map(_parse, records - {b""})) for records in (before - after, after - before))
    return {path: Move(gone.get(path), come.get(path)) for path in sorted(gone.keys() | come.keys())}


def patched(listing: bytes, entries: Mapping[str, str | None]) -> bytes:
    pieces, done = [], 0
    for path in sorted(entries, key=os.fsencode):
        start, end = _find(listing, os.fsencode(path), done)
        pieces += [listing[done:start], os.fsencode(f"{entries[path]} 0\t{path}\0") if entries[path] else b""]
        done = end
    return b"".join([*pieces, listing[done:]])


def entry(listing: bytes, path: str) -> str | None:
    start, end = _find(listing, os.fsencode(path), 0)
    return _parse(listing[start : end - 1])[1] if end > start else None


def gitlinks(listing: bytes) -> list[str]:
    """Returns the paths of the submodules that git looks into."""
    records = re.findall(rb"\0([HM] 160000 [^\0]*)", b"\0" + listing) if b" 160000 " in listing else []
    return list(dict.fromkeys(_parse(record)[0] for record in records))


def _parse(record: bytes) -> tuple[str, str]:
    value, _, path = os.fsdecode(record).partition("\t")
    return path, value[:-2]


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


def _common_length(one: bytes, other: bytes) -> int:
    at, step, limit = 0, _BLOCK, min(len(one), len(other))
    while step:
        if at + step <= limit and one[at : at + step] == other[at : at + step]:
            at += step
        else:
            step //= 2
    return at
