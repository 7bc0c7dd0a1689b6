"""What differs between two listings."""

import heapq
import itertools
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ....guest.shared import tree_format
from ....guest.shared.tree_format import Entry
from ...snapshots import LARGEST_TEXT, Difference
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
    return [path for path, old, new in pairs if new and stat.S_ISREG(new.mode) and _may_be_text(old, new)]


def described(
    pairs: Iterable[Pair], shelf: Shelf, live: Mapping[str, str | None] | None, room: int
) -> list[Difference]:
    """`live` has the new side's texts, unless they too are on the shelf."""
    found = []
    for path, old, new in pairs:
        texts = None
        if _may_be_text(old, new) and sum(side.size for side in (old, new) if side) < room:
            is_live = live is not None and new and stat.S_ISREG(new.mode)
            after = (live or {}).get(path) if is_live else _text(new, shelf)
            if after is not None and (before := _text(old, shelf)) is not None:
                texts, room = [before, after], room - len(before) - len(after)
        old_mode, new_mode = (side.mode if side else None for side in (old, new))
        found.append(Difference(path=path, old_mode=old_mode, new_mode=new_mode, texts=texts))
    return found


def _may_be_text(*sides: Entry | None) -> bool:
    files = [side for side in sides if side and not stat.S_ISDIR(side.mode)]
    return bool(files) and all(file.link or (stat.S_ISREG(file.mode) and file.size <= LARGEST_TEXT) for file in files)


def _text(entry: Entry | None, shelf: Shelf) -> str | None:
    if entry is None or not entry.size:
        return tree_format.as_text(entry.link.encode(errors="surrogateescape") if entry else b"")
    runs = [run for _, digest, _ in entry.pieces for run in tree_format.unpack_piece(shelf.read(digest))]
    return tree_format.as_text(runs[0][1]) if runs and len(runs[0][1]) == entry.size else None
