"""The database of one folder's checkpoints: every version of every path, and each piece of content once."""

import errno
import hashlib
import itertools
import json
import os
import sqlite3
import sys
import time
from collections.abc import Collection, Container, Iterator, Sequence
from pathlib import Path
from typing import Any

from ...base import sqlite
from ..changes import GitChange
from .versions import ABSENT, Revision, Version

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CHUNK_BYTES = 256 << 10
DIGEST_BYTES = 32
RUN_GAP_SECONDS = 30 * 60

_MIN_COMPRESSED_BYTES = 512
_COLUMNS = ", ".join(Version._fields)
# Paths are bytes, as a name need not be UTF-8.
_MIGRATIONS = (
    """
    CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE checkpoints (
        number INTEGER PRIMARY KEY, time REAL NOT NULL, label TEXT NOT NULL, boxes TEXT NOT NULL
    );
    CREATE TABLE versions (
        path BLOB, checkpoint INTEGER, mode INTEGER, content BLOB, attributes TEXT, withheld TEXT, size INTEGER,
        mtime_ns INTEGER, inode INTEGER, PRIMARY KEY (path, checkpoint)
    ) WITHOUT ROWID;
    CREATE INDEX versions_by_checkpoint ON versions (checkpoint);
    CREATE TABLE present (
        folder BLOB, name BLOB, stamp TEXT, inode INTEGER, is_folder INTEGER, withheld TEXT, stored_size INTEGER,
        PRIMARY KEY (folder, name)
    ) WITHOUT ROWID;
    CREATE INDEX present_by_inode ON present (inode);
    CREATE INDEX present_withheld ON present (withheld) WHERE withheld != '';
    CREATE TABLE chunks (digest BLOB NOT NULL UNIQUE, is_compressed INTEGER, data BLOB);
    CREATE TABLE git_changes (checkpoint INTEGER, change TEXT);
    CREATE INDEX git_changes_by_checkpoint ON git_changes (checkpoint);
    CREATE TABLE runs (box TEXT, since INTEGER, time REAL, is_closed INTEGER, PRIMARY KEY (box, since)) WITHOUT ROWID;
    CREATE TABLE pins (name TEXT PRIMARY KEY, checkpoint INTEGER NOT NULL) WITHOUT ROWID;
    """,
)
_PRAGMAS = (
    *("page_size = 8192", "auto_vacuum = INCREMENTAL", "journal_mode = WAL", "synchronous = FULL"),
    *("fullfsync = ON", "journal_size_limit = 4194304", "cache_size = -8192", "temp_store = MEMORY"),
)


class Journal:
    """`versions` is the history. `present` has a row for each path that exists, with what shows its next change."""

    def __init__(self, path: Path, lasting: Container[str] = ()) -> None:
        """`lasting` has the boxes whose runs no pause ends."""
        self._lasting = lasting
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if not path.exists():  # closing any descriptor of an open database would release SQLite's locks
            path.touch(0o600)
        self.connection = sqlite.connect(path, _MIGRATIONS, _PRAGMAS, check_same_thread=False)
        self.connection.row_factory = None
        self.execute = self.connection.execute
        self._compressor = zstd.ZstdCompressor(1)

    def value(self, query: str, *values: object) -> Any:
        row = self.execute(query, values).fetchone()
        return row[0] if row else None

    def fact(self, name: str, default: Any = None) -> Any:
        found = self.value("SELECT value FROM facts WHERE name = ?", name)
        return default if found is None else json.loads(found)

    def set_fact(self, name: str, value: object) -> None:
        self.execute("REPLACE INTO facts VALUES (?, ?)", (name, json.dumps(value)))

    @property
    def size(self) -> int:
        pages = self.value("PRAGMA page_count") - self.value("PRAGMA freelist_count")
        return int(pages * self.value("PRAGMA page_size"))

    @property
    def latest(self) -> int:
        return self.value("SELECT max(number) FROM checkpoints") or 0

    @property
    def oldest(self) -> int:
        return self.value("SELECT min(number) FROM checkpoints") or 0

    def add_checkpoint(self, boxes: Collection[str], label: str, *, is_undo: bool = False) -> int:
        """Adds a checkpoint, and counts it in each box's run. An undo is a run of its own."""
        before, now = self.latest, time.time()
        self.execute("INSERT INTO checkpoints VALUES (?, ?, ?, ?)", (before + 1, now, label, " ".join(sorted(boxes))))
        for box in boxes:
            query = "SELECT since, time, is_closed FROM runs WHERE box = ? ORDER BY since DESC LIMIT 1"
            since, last_time, is_closed = self.execute(query, (box,)).fetchone() or (0, 0, True)
            goes_on = not (is_closed or is_undo) and (box in self._lasting or now - last_time < RUN_GAP_SECONDS)
            self.execute("REPLACE INTO runs VALUES (?, ?, ?, ?)", (box, since if goes_on else before, now, is_undo))
        return before + 1

    def put(self, path: bytes, checkpoint: int, version: Version) -> None:
        self.execute("REPLACE INTO versions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", (path, checkpoint, *version))

    def last(self, path: bytes, until: int = sys.maxsize) -> tuple[int, Version]:
        """Returns a path's version at a checkpoint, after the number of the one that recorded it."""
        query = f"SELECT checkpoint, {_COLUMNS} FROM versions WHERE path = ? AND checkpoint <= ?"
        row = self.execute(f"{query} ORDER BY checkpoint DESC LIMIT 1", (path, until)).fetchone()
        return (row[0], Version(*row[1:])) if row else (0, ABSENT)

    def last_change(self, box: str, top: str, until: int) -> int:
        """Returns the last checkpoint up to `until` in which a box changed a path or anything below it, or else 0."""
        query = """
            SELECT max(number) FROM versions JOIN checkpoints ON number = checkpoint
            WHERE path >= ?1 AND path < ?3 AND (path = ?1 OR path > ?2) AND number <= ?4 AND instr(boxes, ?5)
        """
        path = os.fsencode(top)
        return self.value(query, path, path + b"/", path + b"0", until, box) or 0

    def revisions(self, since: int) -> dict[str, list[Revision]]:
        """Returns the history of each path that changed after a checkpoint, starting with its version then."""
        boxes = self.boxes_by_checkpoint(since)
        query = f"SELECT path, checkpoint, {_COLUMNS} FROM versions INDEXED BY versions_by_checkpoint"
        found: dict[bytes, list[Revision]] = {}
        for path, number, *fields in self.execute(f"{query} WHERE checkpoint > ? ORDER BY checkpoint", (since,)):
            if path not in found:
                found[path] = [Revision(since, frozenset(), self.last(path, since)[1])]
            found[path].append(Revision(number, boxes[number], Version(*fields)))
        return {os.fsdecode(path): revisions for path, revisions in found.items()}

    def histories(self) -> Iterator[tuple[bytes, list[Revision]]]:
        """Yields every path with all of its versions."""
        boxes = self.boxes_by_checkpoint(0)
        rows = self.execute(f"SELECT path, checkpoint, {_COLUMNS} FROM versions ORDER BY path, checkpoint")
        for path, own in itertools.groupby(rows, lambda row: row[0]):
            yield path, [Revision(row[1], boxes.get(row[1], frozenset()), Version(*row[2:])) for row in own]

    def boxes_by_checkpoint(self, since: int) -> dict[int, frozenset[str]]:
        rows = self.execute("SELECT number, boxes FROM checkpoints WHERE number > ?", (since,))
        return {number: frozenset(boxes.split()) for number, boxes in rows}

    def names_in(self, folder: str) -> list[str]:
        rows = self.execute("SELECT name FROM present WHERE folder = ? AND name != x''", (os.fsencode(folder),))
        return [os.fsdecode(name) for (name,) in rows]

    def add_git_changes(self, checkpoint: int, changes: Sequence[GitChange]) -> None:
        rows = [(checkpoint, json.dumps(vars(change))) for change in changes]
        self.connection.executemany("INSERT INTO git_changes VALUES (?, ?)", rows)

    def git_changes(self, since: int, until: int, box: str | None) -> list[GitChange]:
        query = "SELECT change, boxes FROM git_changes JOIN checkpoints ON number = checkpoint"
        rows = self.execute(f"{query} WHERE number > ? AND number <= ? ORDER BY git_changes.rowid", (since, until))
        return [GitChange(**json.loads(change)) for change, boxes in rows if box is None or box in boxes.split()]

    def store(self, data: bytes) -> bytes:
        """Stores a chunk unless it is there already, and returns its digest."""
        digest = hashlib.sha256(data).digest()
        if not self.execute("SELECT 1 FROM chunks WHERE digest = ?", (digest,)).fetchone():
            packed = data
            if len(data) >= _MIN_COMPRESSED_BYTES:
                packed = self._compressor.compress(data, zstd.ZstdCompressor.FLUSH_FRAME)
            pays = len(packed) < len(data) * 0.9
            self.execute("INSERT INTO chunks VALUES (?, ?, ?)", (digest, pays, packed if pays else data))
        return digest

    def load(self, content: bytes) -> Iterator[bytes]:
        """Yields a file's chunks. Raises OSError if one is missing or damaged."""
        for digest in digests_in(content):
            try:
                row = self.execute("SELECT is_compressed, data FROM chunks WHERE digest = ?", (digest,)).fetchone()
                data = row and (zstd.decompress(row[1]) if row[0] else row[1])
            except (zstd.ZstdError, sqlite3.Error):
                data = None
            if not isinstance(data, bytes) or hashlib.sha256(data).digest() != digest:
                raise OSError(errno.EIO, "its stored content is missing or damaged")
            yield data


def digests_in(content: bytes) -> list[bytes]:
    return [content[start : start + DIGEST_BYTES] for start in range(0, len(content), DIGEST_BYTES)]


def key_of(path: str) -> tuple[bytes, bytes]:
    """Returns a path's key in `present`."""
    folder, _, name = os.fsencode(path).rpartition(b"/")
    return folder, name


def path_of(folder: bytes, name: bytes) -> str:
    return os.fsdecode(folder + b"/" + name if folder else name)


def files_of(database: Path) -> list[Path]:
    """Returns the files that make up a database, itself last."""
    return [database.with_name(database.name + ending) for ending in ("-wal", "-shm", "")]
