"""A host folder under a box's own layer: listing what the box proposes, and discarding it."""

import dataclasses
import hashlib
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from .....base.state_file import StateFile
from .....guest.shared.inodes import next_data
from .....guest.shared.tree_format import is_under
from ..layers.builder import Builder, delete, flush
from ..layers.stack import Entry, Layers, ignore_vanished, join
from .diff import CHUNK_BYTES, Pair, differences

Stamp = list[int] | None

_FORMAT = 1


def stamp_of(info: os.stat_result | None) -> Stamp:
    """Returns the metadata that shows a path's change. A folder has only its mode, as each entry has its own stamp."""
    if info is None:
        return None
    if stat.S_ISDIR(info.st_mode):
        return [info.st_mode]
    return [info.st_mode, info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns]


def _scan(host: Entry) -> dict[str, Stamp]:
    """Returns the stamp of every path in a host folder, without entering other file systems."""
    found, pending = {}, [host]
    while pending:
        try:
            entries = pending.pop().visible().values()
        except PermissionError:
            continue
        found.update({entry.path: stamp_of(entry.info) for entry in entries})
        pending += [entry for entry in entries if entry.is_folder and entry.info.st_dev == host.info.st_dev]
    return found


class Baseline:
    """The state of a host folder when a box's view of each path in it was taken. A change since is a conflict."""

    def __init__(self, path: str) -> None:
        self._file = StateFile(Path(path), _FORMAT)
        stored = self._file.read() or {}
        self.stamps: dict[str, Stamp] = stored.get("stamps", {})
        self.applied: dict[str, str] = stored.get("applied", {})
        """The version of each path that was written to the host, which is not proposed until it changes again."""

    def save(self) -> None:
        self._file.write({"stamps": self.stamps, "applied": self.applied})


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
        for path, old, new in differences(self.host, self.view, under, None):
            if path not in self.baseline.applied or self.baseline.applied[path] != version(new):
                yield path, old, new

    def has_changed_on_host(self, path: str, now: Entry | None) -> bool:
        return self.baseline.stamps.get(path) != stamp_of(now.info if now else None)

    def renew(self, discarded: Sequence[str] = ()) -> None:
        """Refreshes a stopped box's view: it keeps only what it still proposes, and sees the rest as it is now."""
        remaining = [pair for pair in self.proposals() if not is_under(pair[0], discarded)]
        if self.own and (discarded or self.baseline.applied):
            self._rebuild(self.own, remaining)
        stamps = _scan(self.host) | {path: self.baseline.stamps.get(path) for path, _, _ in remaining}
        self.baseline.stamps, self.baseline.applied = stamps, {}
        self.baseline.save()

    def _rebuild(self, own: Entry, remaining: list[Pair]) -> None:
        """Rebuilds the box's layer from `remaining`, with no opaque folder, which would hide a discarded deletion."""
        staging, paths = f"{self._upper}.draft", {path for path, _, _ in remaining}
        folders = {path[:end] for path in paths for end, mark in enumerate(path) if mark == "/"}
        delete(staging)
        builder = Builder(staging)
        builder.add(own)
        pending: list[tuple[str, Entry | None, Entry | None]] = [("", self.host, self.view)]
        while pending:
            folder, old, new = pending.pop()
            before, after = (side.visible() if side else {} for side in (old, new))
            for name in before.keys() | after.keys():
                path, on_host, in_box = join(folder, name), before.get(name), after.get(name)
                if in_box and (path in paths or (path in folders and in_box.is_folder)):
                    builder.add(in_box)
                    if in_box.is_folder:
                        pending.append((path, on_host, in_box))
                elif on_host and path in paths and not _has_survivor(on_host, paths):
                    builder.add_whiteout(path)
                elif on_host and on_host.is_folder and path in folders:
                    builder.add(_as_owned_by(on_host, own))
                    pending.append((path, on_host, None))
        builder.finish()
        flush(staging)
        # `finish_rebuild` completes this if it is interrupted.
        os.rename(staging, f"{self._upper}.next")
        finish_rebuild(self._upper)


def _has_survivor(on_host: Entry, deleted: set[str]) -> bool:
    pending = [on_host]
    while pending:
        entry = pending.pop()
        if entry.path not in deleted:
            return True
        pending += entry.visible().values()
    return False


def finish_rebuild(upper: str) -> None:
    if os.path.isdir(f"{upper}.next"):
        delete(upper)
        os.rename(f"{upper}.next", upper)


def version(entry: Entry | None, text: str | None = None) -> str:
    """Hashes an entry's mode and content, since a box can fake times. `text` is the content that was shown."""
    if entry is None:
        return "absent"
    mode = entry.info.st_mode
    with ignore_vanished():
        if stat.S_ISLNK(mode):
            return _digest(mode, 0, [(0, os.fsencode(entry.symlink_target() if text is None else text))])
        if not stat.S_ISREG(mode):
            return _digest(mode, 0, [])
        if text is not None:
            return _digest(mode, len(data := text.encode()), [(0, data)])
        with entry.content() as fd:
            return version_of_file(fd, mode)
    return "vanished"


def version_of_file(fd: int, mode: int) -> str:
    def chunks() -> Iterator[tuple[int, bytes]]:
        start = 0
        while (start := next_data(fd, start) // CHUNK_BYTES * CHUNK_BYTES) < size:
            yield start, os.pread(fd, CHUNK_BYTES, start)
            start += CHUNK_BYTES

    size = os.fstat(fd).st_size
    return _digest(mode, size, chunks())


def _digest(mode: int, size: int, chunks: Iterable[tuple[int, bytes]]) -> str:
    """Hashes a file. Chunks of zeros are left out, so that the result is the same whether or not they are holes."""
    digest = hashlib.sha256(b"%d %d" % (mode, size))
    for start, data in chunks:
        if data.count(0) < len(data):
            digest.update(b" %d %d " % (start, len(data)) + data)
    return digest.hexdigest()[:32]


def _as_owned_by(folder: Entry, owner: Entry) -> Entry:
    fields = list(folder.info)
    fields[4:6] = owner.info.st_uid, owner.info.st_gid
    extras = {name: getattr(folder.info, name) for name in ("st_atime_ns", "st_mtime_ns", "st_blocks")}
    return dataclasses.replace(folder, info=os.stat_result(fields, extras))
