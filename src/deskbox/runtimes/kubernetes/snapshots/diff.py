"""What differs between two listings."""

import heapq
import itertools
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ....guest.shared import tree_format
from ....guest.shared.tree_format import Entry
from ...diff_policy import TextBudget, may_have_text
from ...snapshots import Difference, Question
from .blob_store import Shelf

Pair = tuple[str, Entry | None, Entry | None]


def unlike(old: Iterable[Entry], new: Iterable[Entry], under: Sequence[str]) -> Iterator[Pair]:
    both = heapq.merge(
        ((0, entry) for entry in old), ((1, entry) for entry in new), key=lambda each: tree_format.order(each[1].path)
    )
    for path, found in itertools.groupby(both, lambda each: each[1].path):
        before, after = map(dict(found).get, (0, 1))
        if tree_format.is_under(path, under) and not (before and after and _gist(before) == _gist(after)):
            yield path, before, after


def _gist(entry: Entry) -> tuple[object, ...]:
    return entry.mode, entry.uid, entry.gid, entry.link, entry.size, entry.pieces


def worth_reading(pairs: Iterable[Pair]) -> list[str]:
    """The paths whose new side is a file that could have a patch."""
    return [path for path, old, new in pairs if new and stat.S_ISREG(new.mode) and may_have_text(old, new)]


def described(
    pairs: Iterable[Pair], shelf: Shelf, live: Mapping[str, str | None] | None, question: Question
) -> list[Difference]:
    """`live` has the new side's texts, unless they too are on the shelf."""

    def read_stored(entry: Entry) -> str | None:
        return _text(entry, shelf)

    def read_new(entry: Entry) -> str | None:
        return live.get(entry.path) if live is not None and stat.S_ISREG(entry.mode) else read_stored(entry)

    budget = TextBudget(question)
    return [
        Difference(
            path=path,
            old_mode=old.mode if old else None,
            new_mode=new.mode if new else None,
            texts=budget.read(old, new, read_stored, read_new),
        )
        for path, old, new in pairs
    ]


def _text(entry: Entry, shelf: Shelf) -> str | None:
    if not entry.size:
        return tree_format.as_text(entry.link.encode(errors="surrogateescape"))
    runs = [run for _, digest, _ in entry.pieces for run in tree_format.unpack_piece(shelf.read(digest))]
    return tree_format.as_text(runs[0][1]) if runs and len(runs[0][1]) == entry.size else None
