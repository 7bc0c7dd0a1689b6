"""The checkpoints of one folder, which all the boxes that mount it share."""

import contextlib
import dataclasses
import functools
import logging
import os
import sqlite3
import stat
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path

from ...base import sqlite
from ...base.errors import DeskboxError
from ...base.phrases import abbreviate
from ...guest.shared import names
from ..changes import Committed, FileChange, FileVersion, GitChange
from ..files import writer
from ..files.folder import Folder, is_under, stamp_of
from ..files.watch import EVERYTHING, Watch
from . import trim, versions
from .journal import Journal, files_of, path_of
from .merge import Merges
from .plan import CHANGED_SINCE_SHOWN, Planner, Scope, net_git_changes, spans, take_out
from .recorder import IsPersons, Recorder, recorded_stamp
from .restore import Replacement, restore
from .scan import Rules, Scan
from .versions import REASONS, Version

log = logging.getLogger(__name__)

UNDO_LABEL, APPLY_LABEL = "deskbox undo", "deskbox apply"

_MAX_LABEL_LENGTH = 200
_TRIM_INTERVAL_SECONDS = 3600


def _never(saved: os.stat_result | None) -> bool:
    return False


@dataclasses.dataclass(frozen=True, kw_only=True)
class Checkpoint:
    number: int
    time: float
    label: str
    boxes: list[str]
    """The ids of the boxes that were at work. There are none if the changes are the person's."""
    changed_paths: int
    git_changes: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class UndoPlan:
    planner: Planner
    changes: list[FileChange]
    """From what is there now, to what the undo puts there."""
    notes: dict[str, str]
    """What there is to know about some of these changes, by path."""
    kept: dict[str, str]
    """The paths that the box changed and that stay as they are, and why."""
    lost: dict[str, str]
    """The paths whose earlier version was not stored, and why."""
    git: list[GitChange]
    """The box's changes, which are to be reverted."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Undone:
    done: UndoPlan
    """The plan, with whatever could not be written moved to `kept` or `lost`, and the git changes that were made."""
    previous: int
    """The checkpoint from just before the undo."""


class History:
    """Its methods block, and can be called from any thread."""

    def __init__(
        self,
        source: str,
        database: Path,
        on_change: Callable[[], None],
        *,
        history_days: float,
        max_bytes: int,
        home: Path | None = None,
    ) -> None:
        """`home` is left out if it lies in the folder. It is the database's folder by default."""
        self._source, self._database = source, database
        self._history_days, self._max_bytes = history_days, max_bytes
        inside = os.path.relpath(os.path.realpath(home or database.parent), source)
        self._home = None if inside.split("/")[0] in (".", "..") else inside
        self._watch = Watch(on_change)
        self._watch.put_back({EVERYTHING})
        self._journal: Journal | None = None
        self._lock = threading.RLock()
        self._lasting: set[str] = set()
        self._is_closed = False
        self._next_trim_time, self._next_trim_size = 0.0, max_bytes

    @property
    def has_changes(self) -> bool:
        return self._watch.has_changes

    @property
    def has_leftovers(self) -> bool:
        """Whether the next checkpoint may find changes that are older than the last one."""
        return self._watch.has_leftovers

    @property
    def latest(self) -> int:
        with self._opened() as journal:
            return journal.latest

    @property
    def oldest(self) -> int:
        with self._opened() as journal:
            return journal.oldest

    def close(self) -> None:
        """Cancels a checkpoint that another thread is taking. The next one goes on from where it got to."""
        self._is_closed = True
        with self._lock:
            self._watch.close()
            self._disconnect()

    def checkpoint(
        self, boxes: Collection[str], label: str = "", *, verify: bool = False, is_persons: IsPersons = _never
    ) -> int:
        """Records what changed, as the work of these boxes or else the person's. Returns the latest checkpoint.

        The first call looks at everything, and so does `verify`. `label` is the command that ran. A change for which
        `is_persons` holds is the person's all the same.
        """
        try:
            return self._checkpoint(boxes, label, verify, is_persons)
        except DeskboxError as error:
            if not (isinstance(error.__cause__, sqlite3.Error) and trim.is_damage(error.__cause__)):
                raise
            return self._checkpoint(boxes, label, verify, is_persons)

    def _checkpoint(self, boxes: Collection[str], label: str, verify: bool, is_persons: IsPersons = _never) -> int:
        with self._opened() as journal:
            if not (verify or self.has_changes):
                return journal.latest
            paths = self._watch.take() | ({EVERYTHING} if verify else set())
            try:
                with Folder(self._source) as folder:
                    self._finish_undo(journal, folder)
                    if journal.fact("is_complete"):
                        label = label[:_MAX_LABEL_LENGTH].encode(errors="replace").decode()

                        def add(by_person: bool) -> int:
                            return journal.add_checkpoint((), "") if by_person else journal.add_checkpoint(boxes, label)

                        self._scan(journal, folder, paths, add, by_box=bool(boxes), is_persons=is_persons)
                    else:  # there is nothing to compare with, so it is all the person's
                        first = journal.latest or journal.add_checkpoint((), "")
                        self._scan(journal, folder, {EVERYTHING}, lambda _: first, by_box=False)
                        journal.set_fact("is_complete", True)
            except FileNotFoundError:  # the folder itself is gone, and must not be taken for an empty one
                self._watch.put_back({EVERYTHING})
            except BaseException:
                self._watch.put_back(paths)
                raise
            self._trim(journal)
            return journal.latest

    def record_git(self, box: str, changes: Sequence[GitChange]) -> None:
        """Records what a box did to the machine's repositories. What it fetched is nothing to undo."""
        if changes := [each for each in changes if not (each.kind == "ref" and each.name.startswith("refs/remotes/"))]:
            with self._opened() as journal, sqlite.transaction(journal.connection, immediate=True):
                journal.add_git_changes(journal.add_checkpoint([box], ""), changes)

    def begin_run(self, box: str) -> None:
        """Makes the box's next change the start of a new run."""
        with self._opened() as journal:
            journal.execute("UPDATE runs SET is_closed = 1 WHERE box = ? AND NOT is_closed", (box,))

    def hand_over(self, box: str, successor: str) -> None:
        """Makes all that a box did the work of the box that takes its place."""
        with self._opened() as journal, sqlite.transaction(journal.connection, immediate=True):
            query = "UPDATE checkpoints SET boxes = replace(boxes, ?1, ?2) WHERE instr(boxes, ?1)"
            journal.execute(query, (box, successor))
            journal.execute("UPDATE OR REPLACE runs SET box = ?2 WHERE box = ?1", (box, successor))
            if (undoing := journal.fact("undoing")) and undoing["box"] == box:
                journal.set_fact("undoing", undoing | {"box": successor})

    def drop_runs(self, box: str, since: int) -> None:
        """Forgets the box's runs after a checkpoint, which left everything as it was, unless they follow an undo."""
        last, previous = self.last_run(box), self.last_run(box, since)
        if last is not None and last >= since and (previous is None or not self.is_undo(previous)):
            with self._opened() as journal:
                journal.execute("DELETE FROM runs WHERE box = ? AND since >= ?", (box, since))

    def set_lasting(self, box: str, is_lasting: bool) -> None:
        """Says whether the box's run goes on across any pause. It does not block."""
        (self._lasting.add if is_lasting else self._lasting.discard)(box)

    def disown(self, box: str, since: int) -> None:
        """Makes what the box did after a checkpoint count as the person's work, which no undo of a run takes back."""
        with self._opened() as journal, sqlite.transaction(journal.connection, immediate=True):
            journal.execute("UPDATE checkpoints SET boxes = '', label = '' WHERE number > ?", (since,))
            journal.execute("DELETE FROM runs WHERE box = ? AND since >= ?", (box, since))
            journal.execute("UPDATE runs SET is_closed = 1 WHERE box = ?", (box,))

    def is_undo(self, since: int) -> bool:
        """Returns whether the run that follows a checkpoint is an undo."""
        return any(each.label == UNDO_LABEL for each in self.checkpoints(1, since + 2))

    def follow_undo(self, box: str) -> None:
        """Begins a run at once if the box's last was an undo, so that the next undo is not taken for a redo."""
        if (since := self.last_run(box)) is not None and self.is_undo(since):
            with self._opened() as journal, sqlite.transaction(journal.connection, immediate=True):
                journal.add_checkpoint([box], "")

    def last_run(self, box: str, until: int | None = None, under: Sequence[str] = ()) -> int | None:
        """Returns the checkpoint before the box's last run, or its last that changed these paths, as of `until`."""
        with self._opened() as journal:
            until = journal.latest if until is None else until
            if under:
                until = max(journal.last_change(box, path, until) for path in under)
            since = journal.value("SELECT max(since) FROM runs WHERE box = ? AND since < ?", box, until)
            return None if since is None else int(max(since, journal.oldest))

    def first(self, box: str) -> int | None:
        """Returns the checkpoint from before the box's first change that is still on record."""
        with self._opened() as journal:
            since = journal.value("SELECT min(since) FROM runs WHERE box = ?", box)
            return None if since is None else int(max(since, journal.oldest))

    def labels(self, path: str, since: int = 0) -> set[str]:
        """Returns the labels of the checkpoints after this one in which a box changed a path."""
        query = "SELECT label FROM versions JOIN checkpoints ON number = checkpoint WHERE path = ? AND number > ?"
        with self._opened() as journal:
            return {label for (label,) in journal.execute(f"{query} AND boxes != ''", (os.fsencode(path), since))}

    def pin(self, name: str, checkpoint: int) -> None:
        with self._opened() as journal:
            journal.execute("REPLACE INTO pins VALUES (?, ?)", (name, checkpoint))

    def unpin(self, name: str) -> None:
        with self._opened() as journal:
            journal.execute("DELETE FROM pins WHERE name = ?", (name,))
            journal.set_fact("expired", 1)  # what the pin held back is looked at again
            self._next_trim_size = self._max_bytes

    def pinned(self, name: str) -> int | None:
        with self._opened() as journal:
            found: int | None = journal.value("SELECT checkpoint FROM pins WHERE name = ?", name)
            return found

    def checkpoints(self, limit: int, before: int | None = None) -> list[Checkpoint]:
        """Returns the latest checkpoints, or the latest before a given one, oldest first."""
        query = """
            SELECT number, time, label, boxes,
                (SELECT count(*) FROM versions WHERE checkpoint = number AND path != x''),
                (SELECT count(*) FROM git_changes WHERE checkpoint = number)
            FROM checkpoints WHERE number < ? ORDER BY number DESC LIMIT ?
        """
        with self._opened() as journal:
            rows = journal.execute(query, (journal.latest + 1 if before is None else before, limit)).fetchall()
        return [
            Checkpoint(number=number, time=at, label=label, boxes=boxes.split(), changed_paths=paths, git_changes=git)
            for number, at, label, boxes, paths, git in reversed(rows)
        ]

    def left_out(self, hidden: Sequence[str] = ()) -> list[str]:
        """Returns a phrase for each reason that something has no stored content."""
        found: dict[str, list[str]] = {}
        with self._opened() as journal:
            query = "SELECT folder, name, is_folder, withheld FROM present WHERE withheld != ''"
            for folder, name, is_folder, why in journal.execute(query):
                if not is_under(path := path_of(folder, name), hidden):
                    found.setdefault(why, []).append(names.spell(path or ".") + "/" * is_folder)
        phrases = []
        for why, paths in found.items():
            if why not in (versions.REPOSITORY, versions.SPECIAL):
                paths.sort(key=lambda path: (path.count("/"), path))
                phrases.append(f"{abbreviate(paths)} ({REASONS[why]})")
        return phrases

    def changes(self, since: int, box: str | None, under: Sequence[str] = ()) -> list[FileChange]:
        """Returns the changes after a checkpoint. With `box`, only that box's own.

        Where somebody else changed the same lines, it is the box's last version, with `changed_on_host`.
        """
        found = []
        with self._opened() as journal:
            merges = Merges(journal, self._database.parent)
            for path, revisions in sorted(journal.revisions(self._checked(journal, since)).items()):
                if path and (not under or is_under(path, under)) and (own := spans(revisions, box)):
                    new = revisions[-1].version
                    old, is_complete = take_out(own, new, merges)
                    if not is_complete:
                        old, new = own[0][0], own[-1][1]
                    if not old.same_as(new):
                        found.append(self._change(path, old, new, merges, changed_on_host=not is_complete))
        return found

    def git_changes(self, since: int, box: str) -> list[GitChange]:
        """Returns what a box did to the machine's repositories after a checkpoint, as one change for each value."""
        with self._opened() as journal:
            return net_git_changes(journal.git_changes(self._checked(journal, since), journal.latest, box))

    def plan(
        self,
        box: str,
        since: int,
        under: Sequence[str] = (),
        *,
        everything: bool = False,
        until: int | None = None,
        is_out_of_reach: Callable[[str], bool] = lambda _: False,
        repositories: Sequence[str] = (),
        committed: Mapping[str, Sequence[Committed]] | None = None,
    ) -> UndoPlan:
        """Says what an undo would do. With the `until` of an earlier plan, it holds no more than that one did."""
        with self._opened() as journal:
            until = journal.latest if until is None else self._checked(journal, until)
            whose, since = None if everything else box, self._checked(journal, since)
            return self._plan(
                journal, Scope(whose, since, until, under, is_out_of_reach, repositories, committed or {})
            )

    def undo(
        self, box: str, plan: UndoPlan, revert: Callable[[Sequence[GitChange]], Sequence[GitChange]] = lambda _: ()
    ) -> Undone:
        """Carries out a plan, as a run of the box's. `revert` reverts git changes, and returns those that it made."""
        with self._opened() as journal:
            previous = self._checkpoint((), "", verify=True)
            if plan.planner.latest != previous:
                plan = self._plan(journal, plan.planner.scope)
            planner = plan.planner
            wanted = {
                path: Replacement(planner.now(path), recorded_stamp(journal, path), target)
                for path, target in planner.targets.items()
            }
            refused: dict[str, str] = {}
            if wanted:
                self._watch.put_back({next(iter(wanted))})  # if this fails, the next checkpoint has work to finish
                journal.set_fact("undoing", {"box": box, "paths": list(wanted)})
                with Folder(self._source) as folder:
                    refused = restore(folder, wanted, planner.merges.load, trim.write_journal(self._database))
                    self._finish_undo(journal, folder)
            if reverted := list(revert(plan.git)) if plan.git else []:
                with sqlite.transaction(journal.connection, immediate=True):
                    if (number := journal.latest) == previous:
                        number = journal.add_checkpoint([box], UNDO_LABEL, is_undo=True)
                    journal.add_git_changes(number, reverted)
            changes = [change for change in plan.changes if change.path not in refused]
            notes = {path: note for path, note in plan.notes.items() if path not in refused}
            kept = plan.kept | {path: why for path, why in refused.items() if why == CHANGED_SINCE_SHOWN}
            lost = plan.lost | {path: why for path, why in refused.items() if path not in kept}
            done = dataclasses.replace(plan, changes=changes, notes=notes, kept=kept, lost=lost, git=reverted)
            return Undone(done=done, previous=previous)

    def write_to(self, checkpoint: int, copy: Folder, skip: Callable[[str], bool] = lambda _: False) -> dict[str, str]:
        """Makes a fresh copy of the folder look as it did at a checkpoint. Returns where it does not, and why."""
        with self._opened() as journal:
            scope = Scope(None, self._checked(journal, checkpoint), journal.latest)
            planner = Planner(journal, Merges(journal, self._database.parent), scope)
            wanted = {
                path: Replacement(planner.now(path), stamp_of(copy.stat(path)), target._replace(inode=0))
                for path, target in planner.targets.items()
                if not skip(path)
            }
            return planner.kept | planner.lost | restore(copy, wanted, planner.merges.load, None)

    def _plan(self, journal: Journal, scope: Scope) -> UndoPlan:
        merges = Merges(journal, self._database.parent)
        planner = Planner(journal, merges, scope)
        targets = sorted(planner.targets.items())
        return UndoPlan(
            planner=planner,
            changes=[self._change(path, planner.now(path), target, merges) for path, target in targets],
            notes=planner.notes,
            kept=planner.kept,
            lost=planner.lost,
            git=[] if scope.under else net_git_changes(journal.git_changes(scope.since, scope.until, scope.box)),
        )

    def _change(
        self, path: str, old: Version, new: Version, merges: Merges, *, changed_on_host: bool = False
    ) -> FileChange:
        is_generated = versions.GENERATED in (old.withheld, new.withheld)
        return FileChange(
            path=path,
            old=self._described(old, merges),
            new=self._described(new, merges),
            is_generated=is_generated,
            changed_on_host=changed_on_host,
        )

    def _described(self, version: Version, merges: Merges) -> FileVersion | None:
        if not version.exists:
            return None
        if version.withheld or version.is_folder:
            return FileVersion(mode=version.mode, size=version.size, withheld=REASONS.get(version.withheld))
        read = functools.partial(self._read, version, merges)
        return FileVersion(mode=version.mode, size=version.size, digest=version.digest, read=read)

    def _read(self, version: Version, merges: Merges) -> bytes:
        with self._lock:
            return version.content if stat.S_ISLNK(version.mode) else b"".join(merges.load(version.content))

    def _scan(
        self,
        journal: Journal,
        folder: Folder,
        paths: Collection[str],
        new_checkpoint: Callable[[bool], int],
        *,
        by_box: bool,
        is_restored: bool = False,
        is_persons: IsPersons = _never,
    ) -> None:
        with journal.connection:
            recorder = Recorder(journal, new_checkpoint, self._require_open, is_persons if by_box else _never)
            Scan(folder, self._watch, recorder, Rules(by_box, is_restored, self._max_bytes, self._home)).run(paths)
            recorder.commit()

    def _finish_undo(self, journal: Journal, folder: Folder) -> None:
        """Completes an undo's writes if they were interrupted, and records them as the box's."""
        if undoing := journal.fact("undoing"):
            writer.finish(folder, trim.write_journal(self._database))
            boxes, paths = [undoing["box"]], set(undoing["paths"])
            add = functools.partial(journal.add_checkpoint, boxes, UNDO_LABEL, is_undo=True)
            self._scan(journal, folder, paths, lambda _: add(), by_box=True, is_restored=True)
            journal.set_fact("undoing", None)

    def _trim(self, journal: Journal) -> None:
        if time.monotonic() >= self._next_trim_time or journal.size > self._next_trim_size:
            trim.trim(journal, self._history_days, self._max_bytes)
            self._next_trim_time = time.monotonic() + _TRIM_INTERVAL_SECONDS
            # What is pinned may be over the limit by itself, and trying again at each checkpoint would gain nothing.
            self._next_trim_size = max(self._max_bytes, journal.size + self._max_bytes // 10)

    def _checked(self, journal: Journal, number: int) -> int:
        if not journal.oldest <= number <= journal.latest:
            problem = f"There is no checkpoint {number}: this folder has {journal.oldest} to {journal.latest}."
            raise DeskboxError("not_found", f"{problem} `deskbox undo --list` shows them.")
        return number

    def _require_open(self) -> None:
        if self._is_closed:
            raise DeskboxError("server_unavailable", "The folder's checkpoints have been closed. Try again.")

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Journal]:
        with self._lock:
            self._require_open()
            try:
                if self._journal is None:
                    self._journal = Journal(self._database, self._lasting)
                    with contextlib.suppress(sqlite3.OperationalError):  # a full disk must not stop reading
                        self._journal.set_fact("opened_at", time.time())
                yield self._journal
            except sqlite3.Error as error:
                raise self._translated(error) from error

    def _translated(self, error: sqlite3.Error) -> DeskboxError:
        if trim.is_damage(error):
            self._disconnect()
            kept = trim.damaged_copy(self._database)
            log.error("The checkpoints of %s are damaged (%s). They are now in %s.", self._source, error, kept)
            self._database.replace(kept)
            for file in files_of(self._database):
                file.unlink(missing_ok=True)
            self._watch.put_back({EVERYTHING})
            return DeskboxError("file_error", f"The checkpoints of {self._source} were damaged. They start anew now.")
        # SQLite reports a full disk as an I/O error if it meets that while it sets up its log.
        if getattr(error, "sqlite_errorcode", 0) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE):
            return DeskboxError("disk_full", "The disk that holds DESKBOX_HOME is full. Free some space.")
        return DeskboxError("file_error", f"Cannot use the checkpoints in {self._database}: {error}. Check its disk.")

    def _disconnect(self) -> None:
        if self._journal:
            self._journal.connection.close()
            self._journal = None
