"""Making a snapshot's layers: what changed in a live layer since its last snapshot, and merging when they pile up.

Unchanged files are shared by stacking, not by hard links, which a fork would see and programs such as gzip refuse.
"""

import contextlib
import itertools
import marshal
import os
import stat
import time

from ..layers.builder import Builder
from ..layers.marks import Mark
from ..layers.stack import Entry, Stack, is_whiteout, join, mark_for, path_below

Stamp = tuple[int, int, int, int, Mark]
"""Mode, inode, size, change time, and a folder's mark."""
Manifest = dict[str, Stamp]

# A file's times move in ticks, so a second write within one can leave them as they are.
_TICK_NS = 20_000_000
_SECOND_NS = 1_000_000_000
_FORMAT = 1
# An attribute has to fit in one block of the file system, beside the folder's others.
_MAX_REDIRECT_BYTES = 1000


class NotIncrementalError(Exception):
    """A renamed folder cannot be expressed as a change to the last snapshot."""


def read_manifest(path: str) -> tuple[list[str], Manifest] | None:
    """Returns the last snapshot's layers and the live layer as it was then, or None if that cache is lost."""
    with contextlib.suppress(OSError, EOFError, ValueError, TypeError), open(path, "rb") as file:
        version, chain, manifest = marshal.loads(file.read())
        return (chain, manifest) if version == _FORMAT else None
    return None


def write_manifest(path: str, chain: list[str], manifest: Manifest) -> None:
    with open(f"{path}.draft", "wb") as file:
        file.write(marshal.dumps((_FORMAT, chain, manifest)))
    os.rename(f"{path}.draft", path)


def capture(view: Stack, before: Manifest, root: str) -> tuple[Manifest, int | None]:
    """Builds at `root` a layer of the changes since `before`. Returns the new manifest, and its size or None."""
    entries, now = _scan(view)
    earlier = _earlier_paths(before, now)
    changed, folder_marks = set(), {}
    for path, stamp in now.items():
        folder, _, name = path.rpartition("/")
        was = path_below(earlier[folder], name, False)
        if path and path in earlier:
            folder_marks[path], was = mark_for(earlier[folder], name, earlier[path]), earlier[path]
        # An overlay lists a whiteout as a broken file where it has nothing to hide.
        if folder_marks.get(path) or (not is_whiteout(stamp[0]) if was is None else before.get(was) != stamp):
            changed.add(path)
    # The root's times change with each unlinked temporary file that the guest creates.
    if "" in before and before[""][:2] == now[""][:2]:
        changed.discard("")
    # Hard links stay one file only within a layer.
    if linked := {now[path][1] for path in changed if entries[path].is_linked}:
        changed |= {path for path, entry in entries.items() if entry.info.st_ino in linked and entry.is_linked}
    gone = _gone(before, now, earlier)
    if not (changed or gone):
        return before, None
    builder = Builder(root, trusted=view.layers[0].format is not None)
    for path in sorted(changed.union(*map(_parents, (*changed, *gone)))):
        builder.add(entries[path], mark=folder_marks.get(path, False))
    for path in gone:
        builder.add_whiteout(path)
    builder.finish()
    _wait_out_clock_tick(now, changed)
    return now, builder.size


def merge(top: Entry, below: Entry | None, root: str) -> int:
    """Builds at `root` one layer that, over `below`, shows what `top` does."""
    builder, pending = Builder(root, trusted=any(part.layer.format for part in top.parts)), [(top, below)]
    builder.add(top)
    while pending:
        folder, under = pending.pop()
        hidden = under.visible() if under else {}
        for name, entry in folder.children().items():
            mark = entry.is_folder and mark_for(folder.below, name, entry.below)
            # An overlay lists a whiteout as a broken file where it has nothing to hide.
            if not entry.is_whiteout or name in hidden:
                builder.add(entry, mark=mark)
            if isinstance(mark, str) and below and below.stack:
                pending.append((entry, below.stack.folder(mark[1:])))
            elif entry.is_folder:
                pending.append((entry, None if mark else hidden.get(name)))
    builder.finish()
    return builder.size


def _scan(view: Stack) -> tuple[dict[str, Entry], Manifest]:
    """Lists the top layer, as if all names of the files in its index were in it. Folders precede their entries."""
    live = view.layers[0]
    top = os.fstat(live.fd)
    entries = {"": Entry(live, "", top, "")}
    stamps: Manifest = {"": (top.st_mode, top.st_ino, 0, 0, False)}
    own = ((Entry(live, path, info, path), mark) for path, info, mark in live.walk())
    for entry, mark in itertools.chain(own, ((entry, False) for entry in view.indexed())):
        entries[entry.path], info = entry, entry.info
        if entry.is_whiteout:  # they may all be one inode, which changes with each new one
            stamps[entry.path] = info.st_mode, 0, 0, 0, False
        else:
            stamps[entry.path] = info.st_mode, info.st_ino, info.st_size, info.st_ctime_ns, mark
    return entries, stamps


def _origins(manifest: Manifest) -> dict[str, str | None]:
    """Returns, for each folder, the path of the one under the live layer that it is merged with."""
    origins: dict[str, str | None] = {"": ""}
    for path, stamp in manifest.items():
        if path and stat.S_ISDIR(stamp[0]):
            folder, _, name = path.rpartition("/")
            origins[path] = path_below(origins[folder], name, stamp[4])
    return origins


def _earlier_paths(before: Manifest, now: Manifest) -> dict[str, str | None]:
    """Returns, for each folder, the path of the last snapshot's folder that it carries on from. None starts afresh.

    The kernel's redirects name folders under the live layer, but a new layer lies on the last snapshot, which may have
    renamed them already.
    """
    old = _origins(before)
    places = {origin: path for path, origin in old.items() if origin is not None}

    def place_of(origin: str) -> str:
        known = next(folder for folder in (origin, *_parents(origin)) if folder in places)
        return join(places[known], origin[len(known) :].lstrip("/"))

    earlier: dict[str, str | None] = {"": ""}
    for path, origin in _origins(now).items():
        if not path:
            continue
        folder, _, name = path.rpartition("/")
        namesake = path_below(earlier[folder], name, False)
        if origin is None:
            earlier[path] = namesake if namesake in old and old[namesake] is None else None
        elif isinstance(now[path][4], str):
            earlier[path] = place = place_of(origin)
            if before and place != namesake and len(os.fsencode(place)) > _MAX_REDIRECT_BYTES:
                raise NotIncrementalError
        else:  # what it replaced had nothing under it, or the kernel would have made it opaque
            earlier[path] = namesake if namesake not in before or old.get(namesake) == origin else None
    return earlier


def _gone(before: Manifest, now: Manifest, earlier: dict[str, str | None]) -> list[str]:
    """Returns the paths at which something of the last snapshot would show, although the live layer has dropped it."""
    later, gone = {was: path for path, was in earlier.items()}, []
    for was, stamp in before.items():
        folder, _, name = was.rpartition("/")
        if folder in later and not is_whiteout(stamp[0]) and (path := join(later[folder], name)) not in now:
            gone.append(path)
    return gone


def _wait_out_clock_tick(manifest: Manifest, changed: set[str]) -> None:
    newest = max((manifest[path][3] for path in changed), default=0)
    if newest % _SECOND_NS:
        time.sleep(min(max(0, newest + _TICK_NS - time.time_ns()), _TICK_NS) / _SECOND_NS)
        return
    # A file system with whole seconds would take too long, so those files are copied again next time.
    for path in changed:
        if manifest[path][3] > time.time_ns() - 2 * _SECOND_NS:
            manifest[path] = (*manifest[path][:3], -1, manifest[path][4])


def _parents(path: str) -> list[str]:
    found = []
    while path:
        path = path.rpartition("/")[0]
        found.append(path)
    return found
