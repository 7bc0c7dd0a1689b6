"""Writing the versions that one checkpoint finds, in batches, so that a long checkpoint can be resumed."""

import os
import time
from collections.abc import Callable
from typing import NamedTuple

from ..files.folder import Stamp
from .journal import Journal, key_of, path_of
from .versions import ABSENT, Version

_BATCH_SECONDS = 1.0
# File times come from a clock that ticks this seldom at worst, or on FAT and HFS+ only every second or two.
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000
_MAX_INTEGER = (1 << 63) - 1

IsPersons = Callable[[os.stat_result | None], bool]
"""Whether a change that has just been found is surely the person's. It gets the status of a file that was saved."""


class Known(NamedTuple):
    """What the last checkpoint saw at a path."""

    stamp: str
    is_folder: bool
    withheld: str
    stored_size: int


def packed_stamp(info: os.stat_result) -> str:
    return f"{info.st_mode} {info.st_ino} {info.st_size} {info.st_mtime_ns} {info.st_ctime_ns}"


def inode_of(info: os.stat_result) -> int:
    return info.st_ino & _MAX_INTEGER


def mtime_of(info: os.stat_result) -> int:
    return max(-_MAX_INTEGER, min(info.st_mtime_ns, _MAX_INTEGER))


def known_at(journal: Journal, path: str) -> Known | None:
    query = "SELECT stamp, is_folder, withheld, stored_size FROM present WHERE folder = ? AND name = ?"
    row = journal.execute(query, key_of(path)).fetchone()
    return Known(*row) if row else None


def recorded_stamp(journal: Journal, path: str) -> Stamp:
    if (known := known_at(journal, path)) is None:
        return None
    numbers = tuple(map(int, known.stamp.split()))
    return numbers[:1] if known.is_folder else numbers


class Recorder:
    """Use it inside `with journal.connection`, and call `commit` at the end."""

    def __init__(
        self,
        journal: Journal,
        new_checkpoint: Callable[[bool], int],
        check_cancelled: Callable[[], None],
        is_persons: IsPersons,
    ) -> None:
        """`new_checkpoint` returns the number to record under. It is told whether the change is surely the person's."""
        self.journal, self._new_checkpoint, self._check_cancelled = journal, new_checkpoint, check_cancelled
        self._is_persons = is_persons
        self._numbers: dict[bool, int] = {}
        self.paths: int
        self.stored_bytes: int
        self.paths, self.stored_bytes = journal.fact("totals", (0, 0))
        self._batch_started = 0.0

    def stamps_in(self, folder: str) -> dict[str, str]:
        """Returns the recorded stamps by name. They come as one value, which is several times faster than rows."""
        query = "SELECT CAST(group_concat(name || '/' || stamp, '/') AS BLOB) FROM present"
        joined = self.journal.value(f"{query} WHERE folder = ? AND name != x''", os.fsencode(folder))
        parts = os.fsdecode(joined).split("/") if joined else []
        return dict(zip(parts[::2], parts[1::2], strict=True))

    def left_out_for(self, why: str) -> list[str]:
        rows = self.journal.execute("SELECT folder, name FROM present WHERE withheld != '' AND withheld = ?", (why,))
        return [path_of(*row) for row in rows]

    def has_entries(self, folder: str) -> bool:
        return bool(self.journal.value("SELECT 1 FROM present WHERE folder = ? AND name != x''", os.fsencode(folder)))

    def names_of(self, info: os.stat_result) -> list[str]:
        """Returns the recorded paths that are hard links to a file."""
        rows = self.journal.execute("SELECT folder, name FROM present WHERE inode = ?", (inode_of(info),))
        return [path_of(*row) for row in rows]

    def begin(self) -> None:
        if not self.journal.connection.in_transaction:
            self.journal.execute("BEGIN IMMEDIATE")
            self._batch_started = time.monotonic()

    def record(self, path: str, known: Known | None, version: Version, info: os.stat_result, read_at: int) -> None:
        """`info` is from before the path was read, and `read_at` is the time before that, in nanoseconds."""
        self.begin()
        if known and known.is_folder and not version.is_folder:
            self._remove_below(path)
        stamp, size = packed_stamp(info), version.size if version.is_stored_file else 0
        if read_at - info.st_ctime_ns < (_TICK_NS if info.st_ctime_ns % 10**9 else _COARSE_TICK_NS):
            stamp += " "  # another write within this tick would leave the same stamp, so this one must equal none
        row = (*key_of(path), stamp, inode_of(info), version.is_folder, version.withheld, size)
        self.journal.execute("REPLACE INTO present VALUES (?, ?, ?, ?, ?, ?, ?)", row)
        self.paths += known is None
        self.stored_bytes += size - (known.stored_size if known else 0)
        encoded = os.fsencode(path)
        number, last = self.journal.last(encoded) if known else (0, ABSENT)
        # Touching a file is no change, and does not make it someone else's.
        if version != last:
            if not version.same_as(last):
                number = self._checkpoint(info if version.is_stored_file else None)
            self.journal.put(encoded, number, version)
        self.pause()

    def remove(self, path: str, known: Known) -> None:
        self.begin()
        if known.is_folder:
            self._remove_below(path)
        self._remove("folder = ? AND name = ?", key_of(path))
        self.pause()

    def pause(self) -> None:
        """Marks a moment at which what was recorded so far may be committed, and the checkpoint cancelled."""
        if time.monotonic() - self._batch_started > _BATCH_SECONDS:
            self.commit()
        self._check_cancelled()

    def commit(self) -> None:
        if self.journal.connection.in_transaction:
            self.journal.set_fact("totals", (self.paths, self.stored_bytes))
            self.journal.connection.commit()

    def _remove_below(self, path: str) -> None:
        top = os.fsencode(path)
        self._remove("folder = ?", (top,))
        self._remove("folder > ? AND folder < ?", (top + b"/", top + b"0"))  # "0" is the byte after "/"

    def _remove(self, where: str, values: tuple[bytes, ...]) -> None:
        rows = self.journal.execute(f"SELECT folder, name, stored_size FROM present WHERE {where}", values).fetchall()
        number = self._checkpoint(None) if rows else 0
        for folder, name, size in rows:
            self.journal.put(folder + b"/" + name if folder else name, number, ABSENT)
            self.stored_bytes -= size
        self.paths -= len(rows)
        self.journal.execute(f"DELETE FROM present WHERE {where}", values)

    def _checkpoint(self, saved: os.stat_result | None) -> int:
        if (by_person := self._is_persons(saved)) not in self._numbers:
            self._numbers[by_person] = self._new_checkpoint(by_person)
        return self._numbers[by_person]
