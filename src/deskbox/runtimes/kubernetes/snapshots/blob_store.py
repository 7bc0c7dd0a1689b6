"""A content-addressed store on disk, which deletes what no tree needs.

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
from ...snapshots import MAX_SINGLE_FSYNCS, SpaceGuard

# Parts end after certain paths, so that a change to a tree is a change to few of them.
_ENTRIES_PER_PART = 256
_MAX_PART_BYTES = 1 << 20

log = logging.getLogger("deskbox")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Index:
    """The root of a tree: its top folders, and the digests of its listing's parts."""

    folders: list[str]
    parts: list[str]
    size_bytes: int
    """The bytes that the tree's files take on a claim."""


class BlobFolder:
    """A folder of blobs, named by their digests. Each digest is the server's own, or has been checked against those."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def blob_path(self, digest: str) -> str:
        return f"{self.path}/{digest[:2]}/{digest}"

    def read(self, digest: str) -> bytes:
        with contextlib.suppress(FileNotFoundError), open(self.blob_path(digest), "rb") as file:
            if digest_of(data := file.read()) == digest:
                return data
        raise self.damage_error(digest)

    def damage_error(self, digest: str) -> DeskboxError:
        problem = f"The snapshot's file {self.blob_path(digest)} is damaged or gone."
        return DeskboxError("snapshot_not_found", f"{problem} Restore it from a backup, or use another snapshot.")

    def index(self, tree: str) -> Index:
        return Index(**json.loads(self.read(tree)))

    def listing(self, tree: str) -> Iterator[bytes]:
        return (zlib.decompress(self.read(part)) for part in self.index(tree).parts)

    def entries(self, tree: str) -> Iterator[Entry]:
        return (entry for part in self.listing(tree) for entry in _entries(part))


class StagedTree(BlobFolder):
    """A tree that is being received. It holds all that is new to its box, even if another box has the same."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        path.mkdir()
        self.sizes: dict[str, int] = {}
        self._space = SpaceGuard(str(path))
        self._parts: list[str] = []
        self._part = bytearray()

    def blob_path(self, digest: str) -> str:
        return f"{self.path}/{digest}"

    def put(self, data: bytes) -> str:
        if (digest := digest_of(data)) not in self.sizes:
            self._space.reserve(len(data))
            with open(self.blob_path(digest), "wb") as file:
                file.write(data)
            self.sizes[digest] = _on_disk(len(data))
        return digest

    def add(self, entry: Entry) -> None:
        self._part += entry.as_record()
        if zlib.crc32(ascii(entry.path).encode()) % _ENTRIES_PER_PART == 0 or len(self._part) > _MAX_PART_BYTES:
            self._end_part()

    def finish(self, folders: list[str], size_bytes: int) -> str:
        self._end_part()
        index = Index(folders=folders, parts=self._parts, size_bytes=size_bytes)
        return self.put(json.dumps(dataclasses.asdict(index)).encode())

    def flush(self) -> None:
        _flush(self.path, [self.blob_path(digest) for digest in self.sizes])

    def _end_part(self) -> None:
        self._parts.append(self.put(zlib.compress(self._part, 1)))
        self._part.clear()


class BlobStore(BlobFolder):
    """The blobs of all snapshots. Its methods block, and those that change it must not overlap."""

    def __init__(self, path: Path) -> None:
        super().__init__(path / "content")
        self.size_bytes = 0
        self._staging = path / "drafts"
        shutil.rmtree(self._staging, ignore_errors=True)
        for folder in (self.path, self._staging):
            folder.mkdir(0o700, parents=True, exist_ok=True)

    def stage_tree(self) -> StagedTree:
        return StagedTree(self._staging / secrets.token_hex(6))

    def commit(self, staged: StagedTree) -> None:
        """Moves a staged tree's blobs into the store. They have been flushed, so no stored blob is ever torn."""
        folders = {os.path.dirname(self.blob_path(digest)) for digest in staged.sizes}
        for folder in folders:
            os.makedirs(folder, exist_ok=True)
        for digest, size in staged.sizes.items():
            is_new = not os.path.exists(self.blob_path(digest))
            os.replace(staged.blob_path(digest), self.blob_path(digest))
            if is_new:
                self.size_bytes += size
        _flush(self.path, [*folders, str(self.path)])

    def pieces(self, tree: str) -> dict[str, int]:
        """Returns the length of each of a tree's pieces, having checked that all are there."""
        lengths = {digest: length for entry in self.entries(tree) for _, digest, length in entry.pieces}
        for digest, length in lengths.items():
            with contextlib.suppress(FileNotFoundError):
                if os.stat(self.blob_path(digest)).st_size == length:
                    continue
            raise self.damage_error(digest)
        return lengths

    def drop(self, trees: Collection[str], keep: Collection[str]) -> None:
        """Deletes the blobs that `trees` need and `keep` do not."""
        unused = set(trees)
        with contextlib.suppress(DeskboxError):  # the next sweep finds what a damaged one named
            parts = self._parts_of(trees) - self._parts_of(keep)
            unused.update(parts, self._pieces_in(parts))
        self._delete(unused, keep)

    def sweep(self, keep: Collection[str]) -> None:
        """Deletes every blob that the trees in `keep` do not need, and measures the store."""
        stored = {path.name: _on_disk(path.stat().st_size) for path in self.path.glob("*/*")}
        self.size_bytes = sum(stored.values())
        self._delete(set(stored), keep)

    def _delete(self, unused: set[str], keep: Collection[str]) -> None:
        try:
            parts = self._parts_of(keep)
            unused = unused.difference(keep, parts)
            for part in parts:
                if unused:
                    unused.difference_update(self._pieces_in([part]))
        except DeskboxError as error:  # any blob may belong to that tree, which one file from a backup would repair
            log.warning("No snapshot's space is freed while one is damaged. %s", error)
            return
        for blob_path in map(self.blob_path, unused):
            with contextlib.suppress(FileNotFoundError):
                size = os.stat(blob_path).st_size
                os.unlink(blob_path)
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


def _flush(disk: Path, paths: Collection[str]) -> None:
    is_small = len(paths) <= MAX_SINGLE_FSYNCS
    for path in paths if is_small else [str(disk)]:
        with inodes.closing(os.open(path, os.O_RDONLY)) as fd:
            (os.fsync if is_small else inodes.flush_file_system)(fd)
