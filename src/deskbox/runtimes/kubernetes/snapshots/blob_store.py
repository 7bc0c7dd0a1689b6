"""Content on disk, under its digest. What no tree needs is deleted.

A tree is an index, which names the parts of its listing, which name the pieces of its files. Trees share all three.
"""

import contextlib
import dataclasses
import io
import json
import logging
import os
import secrets
import shutil
import zlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from ....base.errors import DeskboxError
from ....guest.shared import inodes
from ....guest.shared.tree_format import END, PAGE, Entry, digest_of, record, records
from ...snapshots import FLUSHED_SINGLY, Space

# Parts end after certain paths, so that a change to a tree is a change to few of them.
_ENTRIES_PER_PART = 256
_LARGEST_PART = 1 << 20

log = logging.getLogger("deskbox")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Index:
    folders: list[str]
    parts: list[str]
    size_bytes: int
    """What its files take on a claim."""


class Folder:
    """Digests here are the server's own, or have been checked against them."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def place(self, digest: str) -> str:
        return f"{self.path}/{digest[:2]}/{digest}"

    def read(self, digest: str) -> bytes:
        with contextlib.suppress(FileNotFoundError), open(self.place(digest), "rb") as file:
            if digest_of(data := file.read()) == digest:
                return data
        raise self.damage(digest)

    def damage(self, digest: str) -> DeskboxError:
        problem = f"The snapshot's file {self.place(digest)} is damaged or gone."
        return DeskboxError("snapshot_not_found", f"{problem} Restore it from a backup, or use another snapshot.")

    def index(self, tree: str) -> Index:
        return Index(**json.loads(self.read(tree)))

    def listing(self, tree: str) -> Iterator[bytes]:
        return (zlib.decompress(self.read(part)) for part in self.index(tree).parts)

    def entries(self, tree: str) -> Iterator[Entry]:
        return (entry for part in self.listing(tree) for entry in _entries(part))


class Draft(Folder):
    """A tree that is arriving. It holds only what is new to its box, whatever other boxes have."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        path.mkdir()
        self.sizes: dict[str, int] = {}
        self._space = Space(str(path))
        self._parts: list[str] = []
        self._part = bytearray()

    def place(self, digest: str) -> str:
        return f"{self.path}/{digest}"

    def put(self, data: bytes) -> str:
        if (digest := digest_of(data)) not in self.sizes:
            self._space.reserve(len(data))
            with open(self.place(digest), "wb") as file:
                file.write(data)
            self.sizes[digest] = _on_disk(len(data))
        return digest

    def add(self, entry: Entry) -> None:
        self._part += entry.as_record()
        if zlib.crc32(ascii(entry.path).encode()) % _ENTRIES_PER_PART == 0 or len(self._part) > _LARGEST_PART:
            self._end_part()

    def finish(self, folders: list[str], size_bytes: int) -> str:
        self._end_part()
        index = Index(folders=folders, parts=self._parts, size_bytes=size_bytes)
        return self.put(json.dumps(dataclasses.asdict(index)).encode())

    def flush(self) -> None:
        _flush(self.path, [self.place(digest) for digest in self.sizes])

    def _end_part(self) -> None:
        self._parts.append(self.put(zlib.compress(self._part, 1)))
        self._part.clear()


class Shelf(Folder):
    """Its methods block. Those that change it must not overlap."""

    def __init__(self, path: Path) -> None:
        super().__init__(path / "content")
        self.size_bytes = 0
        self._drafts = path / "drafts"
        shutil.rmtree(self._drafts, ignore_errors=True)
        for folder in (self.path, self._drafts):
            folder.mkdir(0o700, parents=True, exist_ok=True)

    def new_draft(self) -> Draft:
        return Draft(self._drafts / secrets.token_hex(6))

    def take_in(self, draft: Draft) -> None:
        """The draft has been flushed, so nothing here is ever torn."""
        folders = {os.path.dirname(self.place(digest)) for digest in draft.sizes}
        for folder in folders:
            os.makedirs(folder, exist_ok=True)
        for digest, size in draft.sizes.items():
            is_new = not os.path.exists(self.place(digest))
            os.replace(draft.place(digest), self.place(digest))
            if is_new:
                self.size_bytes += size
        _flush(self.path, [*folders, str(self.path)])

    def pieces(self, tree: str) -> dict[str, int]:
        """The length of each, which are all there."""
        lengths = {digest: length for entry in self.entries(tree) for _, digest, length in entry.pieces}
        for digest, length in lengths.items():
            if _length(self.place(digest)) != length:
                raise self.damage(digest)
        return lengths

    def drop(self, trees: Collection[str], kept: Collection[str]) -> None:
        """Deletes what only these trees need."""
        spare = set(trees)
        with contextlib.suppress(DeskboxError):  # the next sweep finds what a damaged one named
            parts = self._parts_of(trees) - self._parts_of(kept)
            spare.update(parts, self._pieces_in(parts))
        self._delete(spare, kept)

    def sweep(self, kept: Collection[str]) -> None:
        there = {path.name: _on_disk(path.stat().st_size) for path in self.path.glob("*/*")}
        self.size_bytes = sum(there.values())
        self._delete(set(there), kept)

    def _delete(self, spare: set[str], kept: Collection[str]) -> None:
        try:
            parts = self._parts_of(kept)
            spare = spare.difference(kept, parts)
            for part in parts:
                if spare:
                    spare.difference_update(self._pieces_in([part]))
        except DeskboxError as damage:  # anything here may be that tree's, which one file from a backup would mend
            log.warning("No snapshot's space is freed while one is damaged. %s", damage)
            return
        for place in map(self.place, spare):
            with contextlib.suppress(FileNotFoundError):
                size = os.stat(place).st_size
                os.unlink(place)
                self.size_bytes -= _on_disk(size)

    def _parts_of(self, trees: Iterable[str]) -> set[str]:
        return {part for tree in trees for part in self.index(tree).parts}

    def _pieces_in(self, parts: Iterable[str]) -> Iterator[str]:
        entries = (entry for part in parts for entry in _entries(zlib.decompress(self.read(part))))
        return (digest for entry in entries for _, digest, _ in entry.pieces)


def _entries(part: bytes) -> Iterator[Entry]:
    return map(Entry.parse, records(io.BytesIO(part + record(END))))


def _on_disk(length: int) -> int:
    return -(-length // PAGE) * PAGE


def _length(path: str) -> int | None:
    try:
        return os.stat(path).st_size
    except FileNotFoundError:
        return None


def _flush(disk: Path, paths: Collection[str]) -> None:
    are_few = len(paths) <= FLUSHED_SINGLY
    for path in paths if are_few else [str(disk)]:
        fd = os.open(path, os.O_RDONLY)
        try:
            (os.fsync if are_few else inodes.flush_file_system)(fd)
        finally:
            os.close(fd)
