"""The checkpoints of every folder that boxes mount. Boxes that mount the same folder share them."""

import contextlib
import hashlib
import os
import threading
from collections.abc import Callable, Container, Iterator
from pathlib import Path
from typing import Any

from ..base.settings import Settings
from ..runtimes.box_config import PROJECTS_FOLDER
from ..runtimes.mount_protection import identity_of
from .authorship import Alibi
from .changes import GitChange
from .checkpoints import trim
from .checkpoints.history import APPLY_LABEL, UNDO_LABEL, History
from .protection.origins import Origins


class SharedHistory:
    def __init__(self, source: str, settings: Settings) -> None:
        self.lock = threading.RLock()
        self.listeners: set[Callable[[], None]] = set()
        self.active_boxes: dict[str, Alibi] = {}
        """The boxes in which something may be running, and so whose work a change counts as, by id."""
        self.labels: dict[str, str] = {}
        """What each active box runs. An idle box's checkpoint may be the one that catches its work."""
        self.has_checkpoint = False
        self._source, self._settings = source, settings
        self._open()

    def _open(self) -> None:
        settings, self._identity = self._settings, identity_of(self._source)
        database = _database_of(self._source, settings)
        database.parent.mkdir(parents=True, exist_ok=True)
        self.history = History(
            self._source,
            database,
            self._notify,
            history_days=settings.history_days,
            max_bytes=settings.checkpoints_mb << 20,
            home=settings.home,
        )

    def checkpoint(self, label: str = "", *, verify: bool = False) -> int:
        with self.lock:
            if identity_of(self._source) not in (None, self._identity):  # as after a fresh clone
                self.history.close()
                self._open()
            boxes = dict(self.active_boxes)
            label = label or next(iter(self.labels.copy().values()), "")
            for alibi in boxes.values():
                for silence in alibi:
                    silence.begin()
            # What a full scan finds, or an earlier checkpoint has left, may be older than the box's rest.
            is_recent = not (verify or self.history.has_leftovers)

            def is_persons(saved: os.stat_result | None) -> bool:
                return all(
                    (is_recent and each.no_cpu.holds()) or (saved and each.no_writes.covers(saved))
                    for each in boxes.values()
                )

            number = self.history.checkpoint(
                list(boxes),
                f"{label} " if label in (APPLY_LABEL, UNDO_LABEL) else label,  # no command may pass for these
                verify=verify,
                is_persons=is_persons,
            )
            self.has_checkpoint = True
            return number

    @contextlib.contextmanager
    def applying(self, box: str, carried: list[GitChange]) -> Iterator[int]:
        """Records what a block writes, and adds to `carried`, as a run of the box's. Yields the checkpoint before."""
        before = self.checkpoint(verify=True)
        try:
            yield before
        finally:
            self.history.begin_run(box)
            self.history.checkpoint([box], APPLY_LABEL)
            self.history.record_git(box, carried)
            self.history.begin_run(box)

    def _notify(self) -> None:
        for listener in list(self.listeners):
            listener()


class Histories:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._open: dict[str, SharedHistory] = {}
        self._lock = threading.Lock()
        self.origins = Origins(settings.home / PROJECTS_FOLDER / "origins.json")
        """The other thing that boxes on one folder share: which repositories there they may have written."""

    def acquire(self, source: str, on_change: Callable[[], None]) -> SharedHistory:
        """Returns a folder's history, which stays open until every listener has been released."""
        with self._lock:
            if source not in self._open:
                self._open[source] = SharedHistory(source, self._settings)
            self._open[source].listeners.add(on_change)
            return self._open[source]

    def release(self, source: str, on_change: Callable[[], None]) -> None:
        with self._lock:
            shared = self._open[source]
            shared.listeners.remove(on_change)
            if not shared.listeners:
                del self._open[source]
                shared.history.close()

    @contextlib.contextmanager
    def borrowed(self, source: str) -> Iterator[SharedHistory]:
        """Yields a folder's history under its lock, whether or not a box mounts the folder."""

        def ignore_change() -> None:
            pass

        shared = self.acquire(source, ignore_change)
        try:
            with shared.lock:
                yield shared
        finally:
            self.release(source, ignore_change)

    def sweep(self, snapshot_ids: Container[str]) -> None:
        """Trims the checkpoints of the folders that no box has open, and deletes those that have expired."""
        settings = self._settings
        limits: dict[str, Any] = {"history_days": settings.history_days, "max_bytes": settings.checkpoints_mb << 20}
        for database in _database_of("", settings).parent.glob("*.db"):
            with self._lock:
                if not any(database == _database_of(source, settings) for source in self._open):
                    trim.sweep(database, pins=snapshot_ids, **limits)


def _database_of(source: str, settings: Settings) -> Path:
    return settings.home / PROJECTS_FOLDER / "history" / f"{key_of(source)}.db"


def key_of(*paths: str) -> str:
    """Returns a file name that stands for these paths."""
    return hashlib.sha256(os.fsencode("\0".join(paths))).hexdigest()[:16]
