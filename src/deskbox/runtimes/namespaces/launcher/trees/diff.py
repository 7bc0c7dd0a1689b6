"""What differs between two stacks of layers."""

import os
import stat
from collections.abc import Iterator, Sequence

from .....guest.shared.inodes import next_data
from .....guest.shared.tree_format import as_text, is_under
from ....diff_policy import MAX_TEXT_BYTES
from .stack import Entry, join, unless_vanished

Pair = tuple[str, Entry | None, Entry | None]

PIECE = 1 << 20


def differences(old: Entry | None, new: Entry | None, under: Sequence[str] = ("",), *, owners: bool) -> Iterator[Pair]:
    """In order of name. What both take from the same layers is never read."""
    left: list[Pair] = [("", old, new)]
    while left:
        path, old, new = left.pop()
        if path and is_under(path, under) and _differ(old, new, owners):
            yield path, old, new
        if old and new and old.layers == new.layers:
            continue
        before, after = (side.visible() if side else {} for side in (old, new))
        for name in sorted(before.keys() | after.keys(), reverse=True):
            child = join(path, name)
            if is_under(child, under) or any(is_under(wanted, [child]) for wanted in under):
                left.append((child, before.get(name), after.get(name)))


def read_text(entry: Entry) -> str | None:
    """Returns a file's content or a symlink's target, or None if it is binary or has vanished."""
    try:
        if stat.S_ISLNK(entry.mode):
            return as_text(os.fsencode(entry.link()))
        with entry.content() as fd:
            return as_text(os.pread(fd, MAX_TEXT_BYTES, 0))
    except OSError:
        return None


def _differ(old: Entry | None, new: Entry | None, owners: bool) -> bool:
    if old is None or new is None:
        return True
    if old.layer is new.layer:
        return False
    one, other = old.info, new.info
    if one.st_mode != other.st_mode or (owners and (one.st_uid, one.st_gid) != (other.st_uid, other.st_gid)):
        return True
    with unless_vanished():
        if stat.S_ISLNK(one.st_mode):
            return old.link() != new.link()
        return stat.S_ISREG(one.st_mode) and (one.st_size != other.st_size or not _same_content(old, new))
    return True


def _same_content(old: Entry, new: Entry) -> bool:
    """Times prove nothing, as a box can set them."""
    with old.content() as one, new.content() as other:
        start = 0
        while (start := min(next_data(one, start), next_data(other, start))) < old.info.st_size:
            if os.pread(one, PIECE, start) != os.pread(other, PIECE, start):
                return False
            start += PIECE
    return True
