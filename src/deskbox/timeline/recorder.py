"""Recording timeline events. They are buffered in memory, and a thread writes them in batches."""

import asyncio
import logging
import sqlite3
from collections import Counter
from collections.abc import Callable, Collection
from typing import TypeVar

from ..auth import calls
from ..auth.principal import Principal
from ..base.errors import DeskboxError
from ..base.home import Home
from ..base.metrics import Metrics
from ..base.settings import Settings
from ..base.sqlite import DatabaseThread
from ..base.tasks import Changes
from ..state.clock import Clock
from ..state.records import BoxRecord
from .store import Entry, TimelineStore

FILE = "timeline.db"

_BATCH_SECONDS = 0.2
_RETRY_SECONDS = 2
# The limit on buffered events of one kind in one box, which matters while the disk is slow or full.
_MAX_BUFFERED = 5000
_EXPIRY_SECONDS = 3600
_THROTTLE_SECONDS = 60
_MAX_CACHED = 1000
_ACTION_OF_STATE = {"running": "start", "paused": "pause", "stopped": "stop", "gone": "delete"}

_Result = TypeVar("_Result")

log = logging.getLogger("deskbox")


class Timeline:
    def __init__(
        self,
        settings: Settings,
        clock: Clock,
        metrics: Metrics,
        box_ids: Collection[str],
        name_of_token: Callable[[str], str],
    ) -> None:
        self._metrics, self._name_of_token = metrics, name_of_token
        self.box_ids = box_ids
        """The ids of the existing boxes."""
        self.changes = Changes()
        """Notified after each batch is written."""
        self._settings, self._clock, self._path = settings, clock, settings.home / FILE
        self._thread = DatabaseThread("timeline", self._translate_error)
        self._store: TimelineStore | None = None
        self._buffer: list[Entry] = []
        self._counts: Counter[tuple[str, str]] = Counter()
        self._lost: Counter[tuple[str, str]] = Counter()
        self._batch_timer: asyncio.TimerHandle | None = None
        self._expiry_timer: asyncio.TimerHandle | None = None
        self._writing: asyncio.Future[None] | None = None
        self._is_failing = False
        self._names: dict[str, str] = {}
        self._throttled_until: dict[tuple[object, ...], float] = {}

    async def open(self) -> None:
        self._store = await self._thread.run(lambda: TimelineStore(self._path, self._settings.timeline_events))

    async def close(self) -> None:
        await self.flush()
        store, self._store = self._store, None
        for timer in filter(None, (self._batch_timer, self._expiry_timer)):
            timer.cancel()
        if store:
            await self._thread.run(store.close)
        self._thread.shutdown()

    def record(self, box: BoxRecord, by: Principal | None, kind: str, /, **facts: object) -> None:
        """Records an event, without waiting or failing. `by` is None for what the server or the box itself did."""
        if self._store is None:
            return
        self._metrics.events.labels(kind, facts.get("action", "")).inc()
        actor, key = self._actor(by) if by else None, (box.id, kind)
        if self._counts[key] < _MAX_BUFFERED:
            self._counts[key] += 1
            self._buffer.append(Entry(box.id, box.name, self._clock.now(), kind, actor, facts))
        else:
            self._lost[key] += 1
        self._write_soon()

    def record_transition(self, box: BoxRecord, before: str, after: str, by: Principal | None) -> None:
        """Records a change of a box's state, unless the box is still in the warm pool."""
        if not box.is_spare:
            action = "resume" if (before, after) == ("paused", "running") else _ACTION_OF_STATE[after]
            reason = box.stop_reason if action in ("stop", "pause") else None
            self.record(box, calls.caller() if action == "pause" else by, "box", action=action, reason=reason)

    def record_throttled(self, box: BoxRecord, by: Principal, kind: str, /, **facts: str | None) -> None:
        """Records at most one such event a minute, for a stream of input such as keystrokes."""
        key, now = (box.id, by.token_id, kind, *facts.values()), self._clock.now()
        if now >= self._throttled_until.get(key, 0):
            if len(self._throttled_until) >= _MAX_CACHED:
                self._throttled_until.clear()
            self._throttled_until[key] = now + _THROTTLE_SECONDS
            self.record(box, by, kind, **facts)

    async def flush(self) -> None:
        """Waits until every event recorded so far is written, or has failed to be."""
        if self._writing:
            await asyncio.wait([self._writing])
        self._write()
        if self._writing:
            await asyncio.wait([self._writing])

    async def query(self, query: Callable[[TimelineStore], _Result]) -> _Result:
        if (store := self._store) is None:
            raise DeskboxError("server_unavailable", "The server is shutting down. Try again when it is back.")
        return await self._thread.run(lambda: query(store))

    def expire_hourly(self) -> None:
        """Drops old events now and every hour. Call it once the boxes are loaded."""
        oldest, box_ids = self._clock.now() - self._settings.history_days * 86400, set(self.box_ids)
        if store := self._store:
            self._thread.submit(store.expire, oldest, box_ids)  # after a failure, the next hour tries again
            self._expiry_timer = asyncio.get_running_loop().call_later(_EXPIRY_SECONDS, self.expire_hourly)

    def _actor(self, by: Principal) -> dict[str, object]:
        if (name := self._names.get(by.token_id)) is None:
            if len(self._names) >= _MAX_CACHED:
                self._names.clear()
            name = self._names[by.token_id] = self._name_of_token(by.token_id)
        if call := calls.CURRENT.get():
            call.is_audited = True
        kind = "person" if by.is_person else "agent"
        return {"type": kind, "token": by.token_id, "name": name, "door": call and call.api}

    def _write_soon(self) -> None:
        if self._batch_timer is None and self._writing is None:
            delay = _RETRY_SECONDS if self._is_failing else _BATCH_SECONDS
            self._batch_timer = asyncio.get_running_loop().call_later(delay, self._write)

    def _write(self) -> None:
        if self._batch_timer:
            self._batch_timer.cancel()
            self._batch_timer = None
        if self._writing or self._store is None or not (self._buffer or self._lost):
            return
        entries, counts, lost = self._buffer, self._counts, self._lost
        self._buffer, self._counts, self._lost = [], Counter(), Counter()

        def written(writing: asyncio.Future[None]) -> None:
            self._writing = None
            if error := writing.exception():
                self._buffer[:0] = entries
                self._counts += counts
                self._lost += lost
                if not self._is_failing:
                    log.warning("Timeline events wait in memory, as %s cannot be written: %s.", self._path, error)
            self._is_failing = error is not None
            self.changes.notify()
            if self._buffer:
                self._write_soon()

        def write(store: TimelineStore) -> None:
            Home(self._settings.home).ballast.make_room()
            store.write(entries, lost)

        self._writing = asyncio.get_running_loop().run_in_executor(self._thread, write, self._store)
        self._writing.add_done_callback(written)

    def unwritten(self, box_id: str) -> Counter[str]:
        """Counts, by kind, the box's lost events that are not yet tallied in the database."""
        return Counter({kind: count for (box, kind), count in self._lost.items() if box == box_id})

    def _translate_error(self, error: sqlite3.Error) -> DeskboxError:
        message = f"Cannot use {self._path}: {error}. Check its disk, or move it away to start new timelines."
        return DeskboxError("internal", message)
