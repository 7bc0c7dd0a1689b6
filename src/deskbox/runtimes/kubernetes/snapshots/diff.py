"""Comparing the listings of two trees."""

import heapq
import itertools
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ....guest.shared import tree_format
from ....guest.shared.tree_format import Entry
from ...diff_policy import TextBudget, may_have_text, sizes
from ...snapshots import Difference, DiffQuery
from .blob_store import BlobStore

Pair = tuple[str, Entry | None, Entry | None]


def changed_entries(old: Iterable[Entry], new: Iterable[Entry], under: Sequence[str]) -> Iterator[Pair]:
    sides = ((0, entry) for entry in old), ((1, entry) for entry in new)
    both = heapq.merge(*sides, key=lambda item: tree_format.listing_order(item[1].path))
    for path, group in itertools.groupby(both, lambda item: item[1].path):
        before, after = map(dict(group).get, (0, 1))
        if tree_format.is_under(path, under) and _compared_fields(before) != _compared_fields(after):
            yield path, before, after


def _compared_fields(entry: Entry | None) -> tuple[object, ...] | None:
    return (entry.mode, entry.uid, entry.gid, entry.link, entry.size, entry.pieces) if entry else None


def paths_to_read(pairs: Iterable[Pair], query: DiffQuery) -> list[str]:
    """Returns the paths whose new version is a regular file that could have a patch."""
    files = (path for path, old, new in pairs if new and stat.S_ISREG(new.mode) and may_have_text(old, new))
    return list(filter(TextBudget(query).covers, files))


def describe(
    pairs: Iterable[Pair], blobs: BlobStore, live: Mapping[str, str | None] | None, query: DiffQuery
) -> list[Difference]:
    """Returns the changes with their texts. `live` has the new texts, or is None if they too are in the store."""

    def read_stored(entry: Entry) -> str | None:
        if not entry.size:
            return tree_format.as_text(entry.link.encode(errors="surrogateescape"))
        runs = [run for _, digest, _ in entry.pieces for run in tree_format.unpack_piece(blobs.read(digest))]
        return tree_format.as_text(runs[0][1]) if runs and len(runs[0][1]) == entry.size else None

    def read_new(entry: Entry) -> str | None:
        return live.get(entry.path) if live is not None and stat.S_ISREG(entry.mode) else read_stored(entry)

    budget = TextBudget(query)
    return [
        Difference(
            path=path,
            old_mode=old.mode if old else None,
            new_mode=new.mode if new else None,
            texts=budget.read(old, new, read_stored, read_new) if budget.covers(path) else None,
            sizes=sizes(old, new),
        )
        for path, old, new in pairs
    ]
