"""Comparing two stacks of layers."""

import os
import stat
from collections.abc import Callable, Iterator, Sequence

from .....guest.shared.inodes import next_data
from .....guest.shared.tree_format import as_text, is_under
from ....diff_policy import MAX_TEXT_BYTES
from ..layers.stack import Entry, ignore_vanished, join

Pair = tuple[str, Entry | None, Entry | None]
OwnerOf = Callable[[Entry], tuple[int, int]] | None
"""Gives the uid and gid of an entry, or is None if owners are not compared."""

CHUNK_BYTES = 1 << 20


def differences(old: Entry | None, new: Entry | None, under: Sequence[str], owner_of: OwnerOf) -> Iterator[Pair]:
    """Yields the paths that differ, in order of name. What both stacks take from the same layers is never read."""
    pending: list[Pair] = [("", old, new)]
    while pending:
        path, old, new = pending.pop()
        if path and is_under(path, under) and _differ(old, new, owner_of):
            yield path, old, new
        if old and new and _same_parts(old, new):
            continue
        before, after = (side.visible() if side else {} for side in (old, new))
        for name in sorted(before.keys() | after.keys(), reverse=True):
            child = join(path, name)
            if is_under(child, under) or any(is_under(prefix, [child]) for prefix in under):
                pending.append((child, before.get(name), after.get(name)))


def read_text(entry: Entry) -> str | None:
    """Returns a file's content or a symlink's target, or None if it is binary or has vanished."""
    try:
        if stat.S_ISLNK(entry.mode):
            return as_text(os.fsencode(entry.symlink_target()))
        with entry.content() as fd:
            return as_text(os.pread(fd, MAX_TEXT_BYTES, 0))
    except OSError:
        return None


def _same_parts(old: Entry, new: Entry) -> bool:
    return old.parts == new.parts and not (new.stack and new.stack.may_hold_indexed(new))


def _differ(old: Entry | None, new: Entry | None, owner_of: OwnerOf) -> bool:
    if old is None or new is None:
        return True
    if old.layer is new.layer and old.stored_at == new.stored_at:
        return False
    one, other = old.info, new.info
    if one.st_mode != other.st_mode or (owner_of and owner_of(old) != owner_of(new)):
        return True
    with ignore_vanished():
        if stat.S_ISLNK(one.st_mode):
            return old.symlink_target() != new.symlink_target()
        return stat.S_ISREG(one.st_mode) and (one.st_size != other.st_size or not _same_content(old, new))
    return True


def _same_content(old: Entry, new: Entry) -> bool:
    """Compares two files byte by byte, skipping holes. Times prove nothing, as a box can set them."""
    with old.content() as one, new.content() as other:
        start = 0
        while (start := min(next_data(one, start), next_data(other, start))) < old.info.st_size:
            if os.pread(one, CHUNK_BYTES, start) != os.pread(other, CHUNK_BYTES, start):
                return False
            start += CHUNK_BYTES
    return True
