"""The SQLite database of timeline events. Every method blocks, and runs on the timeline's thread."""

import dataclasses
import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..base import sqlite

MAX_FACT_CHARS = 2000

_MAX_ITEMS = 50
_SCHEMA = """
CREATE TABLE boxes (id TEXT PRIMARY KEY, name TEXT NOT NULL, last_seq INTEGER NOT NULL, last_at REAL NOT NULL);
CREATE TABLE events (
    box_id TEXT NOT NULL,
    seq INTEGER NOT NULL,
    at REAL NOT NULL,
    kind TEXT NOT NULL,
    actor TEXT NOT NULL,
    facts TEXT NOT NULL,
    UNIQUE (box_id, seq)
);
CREATE INDEX events_by_kind ON events (box_id, kind, seq);
CREATE INDEX events_by_age ON events (at);
CREATE TABLE tallies (
    box_id TEXT NOT NULL,
    kind TEXT NOT NULL,
    kept INTEGER NOT NULL DEFAULT 0,
    dropped INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (box_id, kind)
);
"""
_MIGRATIONS = (_SCHEMA,)
_PRAGMAS = ("auto_vacuum = FULL", "journal_mode = WAL", "synchronous = NORMAL")
_TALLY = """
INSERT INTO tallies VALUES (?, ?, ?, ?)
ON CONFLICT (box_id, kind) DO UPDATE SET kept = kept + excluded.kept, dropped = dropped + excluded.dropped
"""
# Everyone who uses a box can see its state, so also the events that changed it.
_COMMON_KINDS = (
    "box",
    "connection",
    "control",
    "network",
    "secret",
    "snapshot",
    "rollback",
    "apply",
    "discard",
    "undo",
)
_IS_OWN = "json_extract(actor, '$.type') = 'agent' AND instr(json_extract(actor, '$.token') || '.', :token || '.') = 1"
_RECORDING = "json_extract(facts, '$.recording')"
_IN_TERMINALS = f"SELECT {_RECORDING} FROM events WHERE box_id = :box AND kind = 'terminal' AND"
_IS_VISIBLE = f"""
(kind IN {_COMMON_KINDS} OR {_IS_OWN} OR (kind = 'terminal' AND {_RECORDING} IN ({_IN_TERMINALS} {_IS_OWN})))
"""

Row = dict[str, Any]


class Entry(NamedTuple):
    box_id: str
    box: str
    at: float
    kind: str
    actor: Mapping[str, object] | None
    facts: Mapping[str, object]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Window:
    """A range of events: those that follow `after`, or without it the newest."""

    after: int | None = None
    before: int | None = None
    kinds: Sequence[str] = ()
    limit: int = 100


class TimelineStore:
    def __init__(self, path: Path, max_per_box: int) -> None:
        self._max_per_box = max_per_box
        self._database = sqlite.connect(path, _MIGRATIONS, _PRAGMAS)

    def close(self) -> None:
        self._database.close()

    def write(self, entries: Sequence[Entry], lost: Mapping[tuple[str, str], int]) -> None:
        """Appends events. `lost` counts, by box and kind, the events that were dropped before they got here."""
        by_box: defaultdict[str, list[Entry]] = defaultdict(list)
        for entry in entries:
            by_box[entry.box_id].append(entry)
        with sqlite.transaction(self._database):
            self._database.executemany(_TALLY, [(*key, 0, count) for key, count in lost.items()])
            for box_id, own in by_box.items():
                self._append(box_id, own)
                self._trim(box_id)

    def expire(self, oldest: float, box_ids: Collection[str]) -> None:
        with sqlite.transaction(self._database):
            old = self._all("SELECT box_id, kind, count(*) AS n FROM events WHERE at < ? GROUP BY 1, 2", oldest)
            self._database.executemany(_TALLY, [(row["box_id"], row["kind"], -row["n"], row["n"]) for row in old])
            self._all("DELETE FROM events WHERE at < ?", oldest)
            for row in self._all("SELECT id FROM boxes WHERE last_at < ?", oldest):
                if row["id"] not in box_ids:
                    self._all("DELETE FROM boxes WHERE id = ?", row["id"])
                    self._all("DELETE FROM tallies WHERE box_id = ?", row["id"])

    def boxes(self) -> list[Row]:
        """Lists the boxes that have a timeline, the most recently active first."""
        kept = "SELECT coalesce(sum(kept), 0) FROM tallies WHERE box_id = id"
        return self._all(f"SELECT id AS box_id, name AS box, last_at, ({kept}) AS events FROM boxes ORDER BY 3 DESC")

    def find(self, reference: str) -> Row | None:
        statement = "SELECT id, name FROM boxes WHERE ? IN (id, name) ORDER BY id = ? DESC, last_at DESC LIMIT 1"
        return next(iter(self._all(statement, reference, reference)), None)

    def read(self, box_id: str, window: Window, agent: str | None) -> tuple[list[Row], bool]:
        """Returns the window's events in order, and whether it has more.

        `agent` is the token id of a reader who is not the owner. It gets only the events that it may see.
        """
        conditions = ["box_id = :box AND seq > :after AND seq < :before"]
        conditions += ["kind IN (SELECT value FROM json_each(:kinds))"] if window.kinds else []
        conditions += [_IS_VISIBLE] if agent else []
        order = "DESC" if window.after is None else "ASC"
        rows = self._all(
            f"SELECT * FROM events WHERE {' AND '.join(conditions)} ORDER BY seq {order} LIMIT :limit",
            box=box_id,
            token=agent,
            after=window.after or 0,
            before=window.before or 1 << 62,
            kinds=json.dumps(window.kinds),
            limit=window.limit + 1,
        )
        events = [
            row | {"actor": json.loads(row["actor"]), "facts": json.loads(row["facts"])}
            for row in sorted(rows[: window.limit], key=lambda row: row["seq"])
        ]
        return events, len(rows) > window.limit

    def tallies(self, box_id: str, agent: str | None) -> list[Row]:
        """Returns, by kind, how many events that the reader may see are kept, and how many were dropped."""
        kept = f"(SELECT count(*) FROM events WHERE box_id = :box AND kind = tallies.kind AND {_IS_VISIBLE})"
        statement = f"SELECT kind, dropped, {kept if agent else 'kept'} AS kept FROM tallies WHERE box_id = :box"
        return self._all(statement, box=box_id, token=agent)

    def shared_recordings(self, box_id: str, agent: str) -> list[str]:
        """Returns the recordings of the terminals that an agent opened or typed in, unless one was cleared."""
        statement = f"{_IN_TERMINALS} {_IS_OWN} EXCEPT {_IN_TERMINALS} json_extract(facts, '$.action') = 'clear'"
        return [row[0] for row in self._database.execute(statement, {"box": box_id, "token": agent})]

    def _append(self, box_id: str, entries: Sequence[Entry]) -> None:
        last = next((row["last_seq"] for row in self._all("SELECT last_seq FROM boxes WHERE id = ?", box_id)), 0)
        rows = [
            (box_id, seq, entry.at, entry.kind, json.dumps(entry.actor), json.dumps(_truncated(entry.facts)))
            for seq, entry in enumerate(entries, last + 1)
        ]
        self._database.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", rows)
        kinds = [entry.kind for entry in entries]
        self._database.executemany(_TALLY, [(box_id, kind, kinds.count(kind), 0) for kind in set(kinds)])
        self._all("REPLACE INTO boxes VALUES (?, ?, ?, ?)", box_id, entries[-1].box, last + len(rows), entries[-1].at)

    def _trim(self, box_id: str) -> None:
        """Drops the oldest events of the most frequent kinds, so that a flood of one kind cannot evict the others."""
        tallies = self._all("SELECT kind, kept FROM tallies WHERE box_id = ? ORDER BY kept", box_id)
        budget = self._max_per_box
        for index, tally in enumerate(tallies):
            kept = min(tally["kept"], budget // (len(tallies) - index))
            budget -= kept
            if excess := tally["kept"] - kept:
                oldest = "SELECT rowid FROM events WHERE box_id = ? AND kind = ? ORDER BY seq LIMIT ?"
                self._all(f"DELETE FROM events WHERE rowid IN ({oldest})", box_id, tally["kind"], excess)
                self._all(_TALLY, box_id, tally["kind"], -excess, excess)

    def _all(self, statement: str, *values: object, **named: object) -> list[Row]:
        return [dict(row) for row in self._database.execute(statement, named or values)]


def _truncated(value: object, depth: int = 3) -> object:
    """Returns the value cut down to bounded JSON, because facts may come from an untrusted box."""
    if isinstance(value, str) and value.isascii() and len(value) <= MAX_FACT_CHARS:
        return value
    if isinstance(value, dict) and depth:
        items = list(value.items())[:_MAX_ITEMS]
        return {_truncated(str(name)): _truncated(item, depth - 1) for name, item in items if item is not None}
    if isinstance(value, list | tuple) and depth:
        rest = [f"… and {len(value) - _MAX_ITEMS} more"] if len(value) > _MAX_ITEMS else []
        return [*(_truncated(item, depth - 1) for item in value[:_MAX_ITEMS]), *rest]
    if value is None or (isinstance(value, int | float) and abs(value) < 1 << 62):
        return value
    text = str(value)
    return text[:MAX_FACT_CHARS].encode(errors="replace").decode() + ("…" if len(text) > MAX_FACT_CHARS else "")
