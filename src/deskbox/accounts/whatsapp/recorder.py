"""Writing the history. Messages come twice, out of order, and under either of a person's addresses."""

import contextlib
import dataclasses
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ...base.sqlite import transaction
from . import database, jids
from .database import PLACE_BITS
from .tokenizer import words

DELETED = 1 << 62

_MAX_TEXT_LENGTH = 70_000
_MAX_NAME_LENGTH = 256
_MAX_TIMESTAMP = 1 << 36


@dataclasses.dataclass(frozen=True)
class Entry:
    """A message, or its edit or deletion. The sender is part of its key, so nobody can edit another's."""

    chat: str
    sender: str
    id: str
    seconds: int
    text: str
    revision: int = 0
    """0 as first written, then the time of each edit, or DELETED."""


class Recorder:
    """Writes the history. All its other methods must be called inside `writing`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lock = threading.Lock()
        self._database = database.connect(path)
        self._run = self._database.execute

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        with self.lock, transaction(self._database, immediate=True):
            yield

    def close(self) -> None:
        self._database.close()

    def main_jid(self, jid: str) -> str:
        """Returns a person's phone-number JID if it is known, and otherwise the given one."""
        row = jid.endswith(jids.LID) and self._run("SELECT jid FROM lids WHERE lid = ?", [jid]).fetchone()
        return str(row["jid"]) if row else jid

    def unlinked(self) -> list[str]:
        return [row["jid"] for row in self._run("SELECT jid FROM chats WHERE jid LIKE ?", [f"%{jids.LID}"])]

    def add(self, entries: Iterable[Entry]) -> bool:
        """Stores the entries, and returns whether any was new."""
        # FTS5 starts a new segment whenever a row id goes down.
        return any([self._add(entry) for entry in sorted(entries, key=lambda entry: entry.seconds)])  # noqa: C419

    def link(self, one: str | None, other: str | None) -> None:
        """Makes one chat of a LID's and a number's, given in either order. Any other pair is ignored."""
        lid, jid = sorted((one or "", other or ""), key=lambda each: each.endswith(jids.PHONE))
        if not (lid.endswith(jids.LID) and jid.endswith(jids.PHONE)) or self.main_jid(lid) == jid:
            return
        self._run("REPLACE INTO lids VALUES (?, ?)", [lid, jid])
        self._run(
            "INSERT INTO chats SELECT ?2, name, pushed_name, unread FROM chats WHERE jid = ?1 "
            "ON CONFLICT (jid) DO UPDATE "
            "SET name = iif(name = '', excluded.name, name), unread = unread OR excluded.unread, "
            "pushed_name = iif(pushed_name = '', excluded.pushed_name, pushed_name)",
            [lid, jid],
        )
        self._run("DELETE FROM chats WHERE jid = ?", [lid])
        self._run(
            "UPDATE OR IGNORE messages SET chat = iif(chat = ?1, ?2, chat), sender = iif(sender = ?1, ?2, sender) "
            "WHERE chat = ?1 OR sender = ?1",
            [lid, jid],
        )
        for twin in self._run("SELECT * FROM messages WHERE chat = ?1 OR sender = ?1", [lid]).fetchall():
            self._remove(twin["place"])
            self._add(_entry(twin))

    def name_group(self, jid: str, name: str) -> None:
        self._set(jid, "name", name[:_MAX_NAME_LENGTH])

    def push_name(self, jid: str, name: str) -> None:
        if name:
            self._set(jid, "pushed_name", name[:_MAX_NAME_LENGTH])

    def save_names(self, names: Mapping[str, str]) -> None:
        """Replaces the whole address book: a name that has left it must no longer reach anyone."""
        # Where both of a person's addresses have a name, the number's comes last and stays.
        wanted = {
            self.main_jid(jid): names[jid][:_MAX_NAME_LENGTH]
            for jid in sorted(names, key=lambda jid: jids.PHONE in jid)
        }
        rows = self._run("SELECT jid, name FROM chats WHERE name != '' AND jid NOT LIKE ?", [f"%{jids.GROUP}"])
        had = {row["jid"]: row["name"] for row in rows}
        for jid, name in (dict.fromkeys(had, "") | wanted).items() - had.items():
            self._set(jid, "name", name)

    def mark(self, jid: str, *, unread: bool) -> None:
        self._set(jid, "unread", unread)

    def _set(self, jid: str, column: str, value: object) -> None:
        statement = f"INSERT INTO chats (jid, {column}) VALUES (?1, ?2) ON CONFLICT (jid) DO UPDATE SET {column} = ?2"
        self._run(f"{statement} WHERE {column} != ?2", [self.main_jid(jid), value])

    def _add(self, entry: Entry) -> bool:
        key = [self.main_jid(entry.chat), self.main_jid(entry.sender), entry.id[:_MAX_NAME_LENGTH]]
        seconds = min(max(entry.seconds, 0), _MAX_TIMESTAMP)
        text, revision = entry.text[:_MAX_TEXT_LENGTH], entry.revision
        row = self._run("SELECT * FROM messages WHERE chat = ? AND sender = ? AND id = ?", key).fetchone()
        place = None
        if row:
            old = _entry(row)
            if revision <= old.revision and seconds >= old.seconds:
                return False
            if revision <= old.revision:  # the message itself, after its edit: only its time is news
                text, revision = old.text, old.revision
            place = row["place"] if seconds >= old.seconds else None
            self._remove(row["place"])
        place = place or self._next_place(seconds)
        self._run("INSERT OR IGNORE INTO chats (jid) VALUES (?)", key[:1])
        self._run("INSERT INTO messages VALUES (?, ?, ?, ?, ?, ?)", [place, *key, text, revision])
        if revision != DELETED:
            self._run("INSERT INTO search (rowid, words) VALUES (?, ?)", [place, words(text)])
        return row is None

    def _next_place(self, seconds: int) -> int:
        first, end = seconds << PLACE_BITS, (seconds + 1) << PLACE_BITS
        (last,) = self._run("SELECT max(place) FROM messages WHERE place >= ? AND place < ?", [first, end]).fetchone()
        return first if last is None else int(last) + 1

    def _remove(self, place: int) -> None:
        self._run("DELETE FROM messages WHERE place = ?", [place])
        self._run("DELETE FROM search WHERE rowid = ?", [place])


def _entry(row: sqlite3.Row) -> Entry:
    return Entry(row["chat"], row["sender"], row["id"], row["place"] >> PLACE_BITS, row["text"], row["revision"])
