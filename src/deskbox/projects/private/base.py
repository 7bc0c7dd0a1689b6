"""The base of a private copy: each path as it was when the box and the person last had the same version of it."""

import contextlib
import json
import os
import sqlite3
import struct
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from ...base import sqlite
from ..checkpoints.journal import key_of
from ..files.folder import Stamp, join

SideName = Literal["host", "box"]

_MIGRATIONS = (
    """
    CREATE TABLE paths (
        folder BLOB, name BLOB, mode INTEGER, digest TEXT, attributes TEXT, secret TEXT, host BLOB, box BLOB,
        PRIMARY KEY (folder, name)
    ) WITHOUT ROWID;
    CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT);
    """,
)
_STAMP = struct.Struct("<4Q")
_ALL_BITS = (1 << 64) - 1


class State(NamedTuple):
    """What counts when two versions of a path are compared. Times and owners do not."""

    mode: int
    digest: str = ""
    attributes: str = ""
    """The `user.*` attributes, as JSON."""


class Row(NamedTuple):
    state: State
    """As the box got it."""
    secret: str = ""
    """If the box did not get the real content, a digest of that."""
    host: bytes = b""
    box: bytes = b""
    """On each side, the packed stamp of a file that had this state. It is empty if none is known."""


def pack(stamp: Stamp) -> bytes:
    """Returns a stamp in the form in which it is stored. The inode comes first."""
    if stamp is None or len(stamp) == 1:
        return b"%d" % stamp if stamp else b""
    _, inode, size, modified, changed = stamp
    return _STAMP.pack(inode, size, modified & _ALL_BITS, changed & _ALL_BITS)


class Base:
    def __init__(self, path: Path) -> None:
        pragmas = ("journal_mode = WAL", "synchronous = NORMAL")
        self._db = sqlite.connect(path, _MIGRATIONS, pragmas, check_same_thread=False)
        self._db.row_factory = None

    def close(self) -> None:
        self._db.close()

    @contextlib.contextmanager
    def batch(self) -> Iterator[None]:
        """Commits even if the block fails, as each row describes something that has been done."""
        self._db.execute("BEGIN")
        try:
            yield
        finally:
            self._db.commit()

    def commit(self) -> None:
        self._db.commit()
        self._db.execute("BEGIN")

    def get(self, path: str) -> Row | None:
        query = "SELECT mode, digest, attributes, secret, host, box FROM paths WHERE folder = ? AND name = ?"
        row = self._db.execute(query, key_of(path)).fetchone()
        return row and Row(State(*row[:3]), *row[3:])

    def put(self, path: str, row: Row | None) -> None:
        if row is None:
            self._db.execute("DELETE FROM paths WHERE folder = ? AND name = ?", key_of(path))
        else:
            values = (*key_of(path), *row.state, *row[1:])
            self._db.execute("REPLACE INTO paths VALUES (?, ?, ?, ?, ?, ?, ?, ?)", values)

    def stamps_in(self, folder: str, side: SideName) -> dict[str, bytes]:
        rows = self._db.execute(f"SELECT name, {side} FROM paths WHERE folder = ?", [os.fsencode(folder)])
        return {os.fsdecode(name): stamp for name, stamp in rows}

    def below(self, folder: str) -> list[str]:
        query = "SELECT folder, name FROM paths WHERE folder = ?1 OR (folder > ?2 AND folder < ?3)"
        name = os.fsencode(folder)
        return _paths(self._db.execute(query, (name, name + b"/", name + b"0")))

    def secrets(self) -> list[str]:
        return _paths(self._db.execute("SELECT folder, name FROM paths WHERE secret != ''"))

    def names_of(self, inodes: Collection[int], side: SideName) -> dict[int, list[str]]:
        """Returns the paths that had these inodes. It reads the whole table."""
        found: dict[int, list[str]] = {}
        if inodes:
            wanted = json.dumps([inode.to_bytes(8, "little").hex().upper() for inode in inodes])
            condition = f"hex(substr({side}, 1, 8)) IN (SELECT value FROM json_each(?))"
            for folder, name, stamp in self._db.execute(
                f"SELECT folder, name, {side} FROM paths WHERE {condition}", [wanted]
            ):
                found.setdefault(_STAMP.unpack(stamp)[0], []).append(join(os.fsdecode(folder), os.fsdecode(name)))
        return found

    @property
    def is_complete(self) -> bool:
        """Whether the first copy has been finished. Until then no box has used it."""
        return self._db.execute("SELECT 1 FROM facts WHERE name = 'tops'").fetchone() is not None

    @property
    def tops(self) -> list[str]:
        """The paths that the copy holds, with all that is below them."""
        row = self._db.execute("SELECT value FROM facts WHERE name = 'tops'").fetchone()
        return list(json.loads(row[0])) if row else []

    def complete(self, tops: Collection[str]) -> None:
        self._db.execute("REPLACE INTO facts VALUES ('tops', ?)", [json.dumps(sorted(tops))])


def _paths(rows: sqlite3.Cursor) -> list[str]:
    return [join(os.fsdecode(folder), os.fsdecode(name)) for folder, name in rows]
