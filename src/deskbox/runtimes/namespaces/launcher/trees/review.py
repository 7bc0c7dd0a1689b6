"""A folder of the machine under a box's own layer: what the box proposes, and dropping it."""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from .....guest.shared.inodes import next_data
from .....guest.shared.tree_format import is_under
from . import baseline
from .baseline import Baseline
from .diff import PIECE, Pair, differences
from .layer_builder import Builder, delete, flush
from .stack import Entry, Layers, join, unless_vanished


class Review:
    def __init__(self, tree: dict[str, Any]) -> None:
        layers, (self.source,), self._upper = Layers(), tree["lower"], tree["upper"]
        host = layers.top([self.source])
        if host is None:
            raise RuntimeError(f"the folder {self.source} is gone. Put it back")
        self.at: str = tree["at"]
        self.host, self.own = host, layers.top([self._upper])
        self.view = layers.top([self._upper, self.source]) or host
        self.baseline = Baseline(tree["baseline"])

    def proposals(self, under: Sequence[str] = ("",)) -> Iterator[Pair]:
        for path, old, new in differences(self.host, self.view, under, owners=False):
            if path not in self.baseline.applied or self.baseline.applied[path] != version(new):
                yield path, old, new

    def has_changed_on_host(self, path: str, now: Entry | None) -> bool:
        return self.baseline.stamps.get(path) != baseline.stamp(now.info if now else None)

    def renew(self, discarded: Sequence[str] = ()) -> None:
        """While the box is stopped: it keeps only what it still proposes, and sees the rest as it is now."""
        kept = [pair for pair in self.proposals() if not is_under(pair[0], discarded)]
        if self.own and (discarded or self.baseline.applied):
            self._rebuild(self.own, kept)
        stamps = baseline.survey(self.host) | {path: self.baseline.stamps.get(path) for path, _, _ in kept}
        self.baseline.stamps, self.baseline.applied = stamps, {}
        self.baseline.save()

    def _rebuild(self, own: Entry, kept: list[Pair]) -> None:
        """As whiteouts and plain folders, since an opaque one could not let a discarded deletion show through."""
        draft, paths = f"{self._upper}.draft", {path for path, _, _ in kept}
        folders = {path[:end] for path in paths for end, mark in enumerate(path) if mark == "/"}
        delete(draft)
        builder = Builder(draft)
        builder.add(own)
        pending: list[tuple[str, Entry | None, Entry | None]] = [("", self.host, self.view)]
        while pending:
            folder, old, new = pending.pop()
            before, after = (side.visible() if side else {} for side in (old, new))
            for name in before.keys() | after.keys():
                path, theirs, ours = join(folder, name), before.get(name), after.get(name)
                if ours and (path in paths or (path in folders and ours.is_folder)):
                    builder.add(ours)
                    if ours.is_folder:
                        pending.append((path, theirs, ours))
                elif theirs and path in paths and not _has_survivor(theirs, paths):
                    builder.add_whiteout(path)
                elif theirs and theirs.is_folder and path in folders:
                    builder.add(_as_owned_by(theirs, own))
                    pending.append((path, theirs, None))
        builder.finish()
        flush(draft)
        # `settle` finishes this if it is cut short.
        os.rename(draft, f"{self._upper}.next")
        settle(self._upper)


def _has_survivor(theirs: Entry, deleted: set[str]) -> bool:
    left = [theirs]
    while left:
        entry = left.pop()
        if entry.path not in deleted:
            return True
        left += entry.visible().values()
    return False


def settle(upper: str) -> None:
    if os.path.isdir(f"{upper}.next"):
        delete(upper)
        os.rename(f"{upper}.next", upper)


def version(entry: Entry | None, text: str | None = None) -> str:
    """A digest of its mode and content, since a box can change content and leave the times. `text` is as was shown."""
    if entry is None:
        return "absent"
    mode = entry.info.st_mode
    with unless_vanished():
        if stat.S_ISLNK(mode):
            return _digest(mode, 0, [(0, os.fsencode(entry.link() if text is None else text))])
        if not stat.S_ISREG(mode):
            return _digest(mode, 0, [])
        if text is not None:
            return _digest(mode, len(data := text.encode()), [(0, data)])
        with entry.content() as fd:
            return version_of_file(fd, mode)
    return "vanished"


def version_of_file(fd: int, mode: int) -> str:
    def pieces() -> Iterator[tuple[int, bytes]]:
        start = 0
        while (start := next_data(fd, start) // PIECE * PIECE) < size:
            yield start, os.pread(fd, PIECE, start)
            start += PIECE

    size = os.fstat(fd).st_size
    return _digest(mode, size, pieces())


def _digest(mode: int, size: int, pieces: Iterable[tuple[int, bytes]]) -> str:
    """Zeros are left out, so that it is the same whether or not they are holes."""
    digest = hashlib.sha256(b"%d %d" % (mode, size))
    for start, data in pieces:
        if data.count(0) < len(data):
            digest.update(b" %d %d " % (start, len(data)) + data)
    return digest.hexdigest()[:32]


def _as_owned_by(folder: Entry, owner: Entry) -> Entry:
    fields = list(folder.info)
    fields[4:6] = owner.info.st_uid, owner.info.st_gid
    extras = {name: getattr(folder.info, name) for name in ("st_atime_ns", "st_mtime_ns", "st_blocks")}
    return Entry(folder.layer, folder.path, os.stat_result(fields, extras), folder.layers)
