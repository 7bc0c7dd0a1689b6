"""Keeping a folder's checkpoints within their age and size. Pinned checkpoints and the present state always stay.

A version in the middle of a path's history loses its content but keeps its row, so that an undo says that it is gone
and does not take an older one for it.
"""

import bisect
import contextlib
import itertools
import logging
import sqlite3
import time
from collections import Counter
from collections.abc import Container, Sequence
from pathlib import Path
from typing import NamedTuple

from ...base import sqlite
from ...base.errors import DeskboxError
from .journal import Journal, digests_in, files_of
from .versions import DROPPED, Revision

log = logging.getLogger(__name__)

_LOW_WATER = 0.8


class _Spare(NamedTuple):
    """A version that may be dropped. They sort in the order in which they go."""

    rank: int
    replaced_at: int
    path: bytes
    checkpoint: int
    content: bytes


def trim(journal: Journal, history_days: float, max_bytes: int) -> None:
    cutoff = time.time() - history_days * 86400
    expired = journal.value("SELECT max(number) FROM checkpoints WHERE time < ?", cutoff) or 0
    is_over = journal.size > max_bytes
    # Going through every version takes a while, so it waits until a seventh of the period has expired.
    if not is_over and (expired <= journal.oldest or cutoff < journal.fact("cutoff", 0) + history_days * 86400 / 7):
        return
    with sqlite.transaction(journal.connection, immediate=True):
        _Trim(journal, expired).run(journal.size - int(max_bytes * _LOW_WATER) if is_over else 0)
        journal.execute("DELETE FROM runs WHERE time < ?", (cutoff,))
        journal.set_fact("cutoff", cutoff)
    journal.connection.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);")


class _Trim:
    def __init__(self, journal: Journal, expired: int) -> None:
        self._journal, self._expired = journal, expired
        self._pins = sorted(number for (number,) in journal.execute("SELECT checkpoint FROM pins"))
        self._run_starts = sorted(number for (number,) in journal.execute("SELECT since FROM runs"))
        self._oldest = min([expired, *self._pins])
        self._uses: Counter[bytes] = Counter()
        self._spares: list[_Spare] = []
        self._deleted: list[tuple[bytes, int]] = []
        self._dropped: list[tuple[bytes, int]] = []

    def run(self, excess: int) -> None:
        journal = self._journal
        for path, revisions in journal.histories():
            self._sort_out(path, revisions, needs_room=excess > 0)
        sizes = dict(journal.execute("SELECT digest, length(data) FROM chunks"))
        excess -= sum(size for digest, size in sizes.items() if not self._uses[digest])
        for spare in sorted(self._spares):
            if excess <= 0:
                break
            self._dropped.append((spare.path, spare.checkpoint))
            for digest in digests_in(spare.content):
                self._uses[digest] -= 1
                excess -= 0 if self._uses[digest] else sizes.get(digest, 0)
        many, one = journal.connection.executemany, "path = ? AND checkpoint = ?"
        many(f"DELETE FROM versions WHERE {one}", self._deleted)
        # The first digest stays, to tell this version from its neighbours.
        drop = f"withheld = '{DROPPED}', content = substr(content, 1, 32), attributes = ''"
        many(f"UPDATE versions SET {drop} WHERE {one}", self._dropped)
        many("DELETE FROM chunks WHERE digest = ?", ((digest,) for digest in sizes if not self._uses[digest]))
        journal.execute("DELETE FROM git_changes WHERE checkpoint <= ?", (self._oldest,))
        journal.execute("DELETE FROM checkpoints WHERE number < ?", (self._oldest,))

    def _sort_out(self, path: bytes, revisions: list[Revision], *, needs_room: bool) -> None:
        last = revisions[-1]
        if not last.version.exists and (
            last.checkpoint <= self._oldest or (needs_room and self._was_scratch(revisions))
        ):
            self._deleted += [(path, each.checkpoint) for each in revisions]
            return
        # A rollback to an old pin goes back to this version, and not further.
        last_foreign = next((each for each in reversed(revisions) if each.boxes != last.boxes), None)
        previous = None
        for revision, successor in itertools.pairwise(revisions):
            number, replaced_at, version = revision.checkpoint, successor.checkpoint, revision.version
            is_pinned = _any_between(self._pins, number, replaced_at)
            is_repeat = previous and previous.boxes == revision.boxes and previous.version.withheld == DROPPED
            previous = revision if replaced_at > self._oldest else None
            if replaced_at <= self._oldest or (is_repeat and version.withheld == DROPPED):
                self._deleted.append((path, number))
            elif not version.is_stored_file:
                continue
            elif replaced_at <= self._expired and not is_pinned and revision is not last_foreign:
                self._dropped.append((path, number))
            else:
                self._uses.update(digests_in(version.content))
                if needs_room and not is_pinned and version.size:
                    self._spares.append(
                        _Spare(self._rank(revision, successor), replaced_at, path, number, version.content)
                    )
        if last.version.is_stored_file:
            self._uses.update(digests_in(last.version.content))

    def _rank(self, revision: Revision, successor: Revision) -> int:
        """A box's steps within a run go first, and the person's work that a box replaced goes last."""
        starts_run = _any_between(self._run_starts, revision.checkpoint, successor.checkpoint)
        if revision.boxes and revision.boxes == successor.boxes and not starts_run:
            return 0
        return 2 if successor.boxes and not revision.boxes else 1

    def _was_scratch(self, revisions: list[Revision]) -> bool:
        """Returns whether a box made the path and deleted it again within one run."""
        first, last = revisions[0], revisions[-1]
        is_needed = any(
            _any_between(each, first.checkpoint, last.checkpoint) for each in (self._pins, self._run_starts)
        )
        is_own = bool(first.boxes) and all(each.boxes == first.boxes for each in revisions)
        return is_own and not is_needed and first.checkpoint > self._oldest


def _any_between(numbers: Sequence[int], start: int, end: int) -> bool:
    return bisect.bisect_left(numbers, start) < bisect.bisect_left(numbers, end)


def sweep(database: Path, *, history_days: float, max_bytes: int, pins: Container[str]) -> None:
    """Trims the checkpoints of a folder that no box has open, and deletes them once all have expired.

    Pins whose names are not in `pins` are removed first.
    """
    damaged_copy(database).unlink(missing_ok=True)
    try:
        with contextlib.closing((journal := Journal(database)).connection):
            for (name,) in journal.execute("SELECT name FROM pins").fetchall():
                if name not in pins:
                    journal.execute("DELETE FROM pins WHERE name = ?", (name,))
            last_change = journal.value("SELECT max(time) FROM checkpoints") or 0
            is_recent = max(last_change, journal.fact("opened_at", 0)) >= time.time() - history_days * 86400
            if is_recent or journal.value("SELECT 1 FROM pins"):
                trim(journal, history_days, max_bytes)
                return
    except (sqlite3.Error, DeskboxError) as error:
        if not is_damage(error):
            log.warning("Cannot trim the checkpoints in %s: %s", database, error)
            return
        log.warning("Deleting the checkpoints in %s, which are damaged: %s", database, error)
    for file in (write_journal(database), *files_of(database)):
        file.unlink(missing_ok=True)


def is_damage(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def damaged_copy(database: Path) -> Path:
    return database.with_name(f"{database.name}.damaged")


def write_journal(database: Path) -> Path:
    """Returns the file that says how to finish an interrupted undo."""
    return database.with_name(f"{database.name}.undo")
