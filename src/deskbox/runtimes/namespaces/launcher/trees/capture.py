"""Making a snapshot's layers: what changed in a live layer since its last snapshot, and merging when they pile up.

Unchanged files are shared by stacking, not by hard links, which a fork would see and programs such as gzip refuse.
"""

import contextlib
import marshal
import os
import stat
import time

from .layer_builder import Builder
from .stack import Entry, Layer, is_whiteout, join

Stamp = tuple[int, int, int, int, bool]
"""Mode, inode, size, change time, and whether it is an opaque folder."""
Manifest = dict[str, Stamp]

# A file's times move in ticks, so a second write within one can leave them as they are.
_TICK_NS = 20_000_000
_SECOND_NS = 1_000_000_000
_FORMAT = 1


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


def capture(live: Layer, before: Manifest, root: str) -> tuple[Manifest, int | None]:
    """Builds a layer of the changes since `before` at `root`. Returns the new manifest, and its size or None."""
    infos, now = _scan(live)
    changed = {path for path, stamp in now.items() if before.get(path) != stamp}
    # The root's times change with each unlinked temporary file that the guest creates.
    if "" in before and before[""][:2] == now[""][:2]:
        changed.discard("")
    opaque = {path for path in changed if now[path][4] and not (path in before and before[path][4])}
    if opaque:
        changed |= {path for path in now if not opaque.isdisjoint(_parents(path))}
    # Hard links stay one file only within a layer.
    if linked := {now[path][1] for path in changed if _is_linked(infos[path])}:
        changed |= {path for path, info in infos.items() if info.st_ino in linked and _is_linked(info)}
    gone = [
        path
        for path in before.keys() - now.keys()
        if _is_folder(now.get(path.rpartition("/")[0]))
        and not is_whiteout(before[path][0])
        and opaque.isdisjoint(_parents(path))
    ]
    if not (changed or gone):
        return before, None
    builder = Builder(root)
    for path in sorted(changed.union(*map(_parents, (*changed, *gone)))):
        builder.add(Entry(live, path, infos[path], []), opaque=path in opaque)
    for path in gone:
        builder.add_whiteout(path)
    builder.finish()
    _wait_out_clock_tick(now, changed)
    return now, builder.size


def merge(top: Entry, below: Entry | None, root: str) -> int:
    """Builds at `root` one layer that, over `below`, shows what `top` does."""
    builder, pending = Builder(root), [(top, below)]
    builder.add(top)
    while pending:
        folder, under = pending.pop()
        hidden = under.visible() if under and not folder.is_opaque else {}
        for name, entry in folder.children().items():
            # An overlay lists a whiteout as a broken file where it has nothing to hide.
            if not entry.is_whiteout or name in hidden:
                builder.add(entry, opaque=entry.is_opaque)
            if entry.is_folder:
                pending.append((entry, hidden.get(name)))
    builder.finish()
    return builder.size


def _scan(layer: Layer) -> tuple[dict[str, os.stat_result], Manifest]:
    top = os.fstat(layer.fd)
    infos, stamps, pending = {"": top}, {"": (top.st_mode, top.st_ino, 0, 0, False)}, [""]
    while pending:
        folder = pending.pop()
        for name, info, is_opaque in layer.listing(folder):
            path = join(folder, name)
            infos[path] = info
            if is_whiteout(info.st_mode):  # they may all be one inode, which changes with each new one
                stamps[path] = info.st_mode, 0, 0, 0, False
                continue
            stamps[path] = info.st_mode, info.st_ino, info.st_size, info.st_ctime_ns, is_opaque
            if stat.S_ISDIR(info.st_mode):
                pending.append(path)
    return infos, stamps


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


def _is_folder(stamp: Stamp | None) -> bool:
    return stamp is not None and stat.S_ISDIR(stamp[0])


def _is_linked(info: os.stat_result) -> bool:
    return info.st_nlink > 1 and stat.S_ISREG(info.st_mode)
