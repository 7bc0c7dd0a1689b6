"""Reading chats and messages from the WhatsApp database."""

import dataclasses
import datetime
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from ...base.errors import DeskboxError
from ...base.sqlite import DatabaseThread
from ..models import Recipient
from . import database, jids
from .database import PLACE_BITS
from .tokenizer import phrases

_Result = TypeVar("_Result")

_MAX_PHRASES = 50
_LAST_MILLISECOND = 999
_MESSAGES = (
    "SELECT m.*, s.name AS sender_name, s.pushed_name AS sender_pushed_name "
    "FROM messages m LEFT JOIN chats s ON s.jid = m.sender"
)


class Contact(Recipient):
    is_pushed: bool = False
    """Whether the contact chose this name. It is shown after a ~, as WhatsApp shows it."""
    has_messages: bool = False
    """Set only when all contacts are listed."""


@dataclasses.dataclass(frozen=True)
class StoredMessage:
    place: int
    id: str
    chat: str
    sender: Contact | None
    """None for a message that this account sent."""
    text: str

    @property
    def time(self) -> datetime.datetime:
        return datetime.datetime.fromtimestamp(self.place >> PLACE_BITS, datetime.UTC)

    @property
    def milliseconds(self) -> int:
        """The timestamp. WhatsApp gives only seconds, so the counter is added to let a reader resume within one."""
        seconds, counter = divmod(self.place, 1 << PLACE_BITS)
        return seconds * 1000 + min(counter, _LAST_MILLISECOND)


@dataclasses.dataclass(frozen=True)
class ChatSummary:
    chat: Contact
    unread: bool
    message: StoredMessage


class History:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = DatabaseThread("whatsapp", lambda error: database.unusable(path, error))
        self._database: sqlite3.Connection | None = None

    async def close(self) -> None:
        await self._thread.run(self._close)
        self._thread.shutdown()

    async def chats(self, limit: int, *, unread_only: bool = False) -> list[ChatSummary]:
        statement = (
            "SELECT c.*, m.*, s.name AS sender_name, s.pushed_name AS sender_pushed_name FROM chats c "
            "CROSS JOIN messages m ON m.place = (SELECT max(place) FROM messages WHERE chat = c.jid) "
            "LEFT JOIN chats s ON s.jid = m.sender WHERE c.unread >= ? ORDER BY m.place DESC LIMIT ?"
        )

        def latest(row: sqlite3.Row) -> ChatSummary:
            return ChatSummary(_chat(row), bool(row["unread"]), _stored(row))

        return await self._thread.run(lambda: list(map(latest, self._select(statement, unread_only, limit))))

    async def with_contacts(self, choose: Callable[[list[Contact]], _Result]) -> _Result:
        """Runs `choose` on every chat and contact, of which there can be many thousands."""
        statement = "SELECT *, EXISTS (SELECT 1 FROM messages WHERE chat = jid) AS has_messages FROM chats"

        def listed(row: sqlite3.Row) -> Contact:
            return _chat(row).model_copy(update={"has_messages": bool(row["has_messages"])})

        return await self._thread.run(lambda: choose(list(map(listed, self._select(statement)))))

    async def contact(self, jid: str) -> Contact | None:
        statement = "SELECT * FROM chats WHERE jid = coalesce((SELECT jid FROM lids WHERE lid = ?1), ?1)"
        return await self._thread.run(lambda: next(map(_chat, self._select(statement, jid)), None))

    async def messages(
        self, jid: str, limit: int, *, incoming_only: bool = False, after: int = 0
    ) -> list[StoredMessage]:
        """Returns the latest messages, or the first ones `after` a millisecond timestamp, oldest first."""
        seconds, counter = divmod(after, 1000)
        last_seen = (seconds << PLACE_BITS) + (counter if counter < _LAST_MILLISECOND else (1 << PLACE_BITS) - 1)
        statement = (
            f"{_MESSAGES} WHERE m.chat = ? AND m.place > ? AND (m.sender != '' OR NOT ?) "
            f"ORDER BY m.place {'ASC' if after else 'DESC'} LIMIT ?"
        )
        values = jid, last_seen, incoming_only, limit
        found = await self._thread.run(lambda: list(map(_stored, self._select(statement, *values))))
        return found if after else found[::-1]

    async def search(self, query: str, limit: int) -> list[StoredMessage]:
        """Returns matching messages, newest first. If too few have the whole words, prefix matches are added."""
        terms = phrases(query)
        if not 0 < len(terms) <= _MAX_PHRASES:
            raise DeskboxError("invalid_request", f"Search for 1 to {_MAX_PHRASES} words. Punctuation is not indexed.")
        statement = (
            f"{_MESSAGES} WHERE m.place IN (SELECT rowid FROM search(?) ORDER BY rowid DESC LIMIT ?) "
            "ORDER BY m.place DESC"
        )

        def find() -> list[StoredMessage]:
            found = {row["place"]: row for row in self._select(statement, " ".join(terms), limit)}
            if len(found) < limit:
                prefixes = " ".join(f"{phrase}*" for phrase in terms)
                found |= {row["place"]: row for row in self._select(statement, prefixes, limit)}
            return [_stored(found[place]) for place in sorted(list(found)[:limit], reverse=True)]

        return await self._thread.run(find)

    def _select(self, statement: str, *values: object) -> list[sqlite3.Row]:
        try:
            self._database = self._database or database.connect(self._path)
            return self._database.execute(statement, values).fetchall()
        except sqlite3.Error:
            self._close()  # the file may be repaired before the next query
            raise

    def _close(self) -> None:
        if self._database:
            self._database.close()
        self._database = None


def contact(jid: str, name: str | None = None, pushed_name: str | None = None) -> Contact:
    is_pushed = bool(pushed_name and not name)
    shown = f"~{pushed_name}" if is_pushed else name or ""
    return Contact(
        id=jid, name=shown, address=jids.number_of(jid), is_group=jid.endswith(jids.GROUP), is_pushed=is_pushed
    )


def _chat(row: sqlite3.Row) -> Contact:
    return contact(row["jid"], row["name"], row["pushed_name"])


def _stored(row: sqlite3.Row) -> StoredMessage:
    sender = contact(row["sender"], row["sender_name"], row["sender_pushed_name"]) if row["sender"] else None
    return StoredMessage(row["place"], row["id"], row["chat"], sender, row["text"])
