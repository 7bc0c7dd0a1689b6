"""The SQLite database of WhatsApp chats and messages. It is separate from the pairing, and outlives it."""

import sqlite3
from pathlib import Path

from ...base import sqlite
from ...base.errors import DeskboxError

FILE = "messages.db"
PAIRING_FILE = "pairing.db"
"""whatsmeow's own database, which holds the keys."""

PLACE_BITS = 20
"""A message's `place` is its timestamp, then a counter within that second, so the search index is in time order."""

MIGRATIONS = (
    """
    CREATE TABLE chats (
        jid TEXT PRIMARY KEY,
        name TEXT NOT NULL DEFAULT '',
        pushed_name TEXT NOT NULL DEFAULT '',
        unread INTEGER NOT NULL DEFAULT 0
    );
    CREATE TABLE lids (lid TEXT PRIMARY KEY, jid TEXT NOT NULL);
    CREATE TABLE messages (
        place INTEGER PRIMARY KEY,
        chat TEXT NOT NULL,
        sender TEXT NOT NULL,
        id TEXT NOT NULL,
        text TEXT NOT NULL,
        revision INTEGER NOT NULL,
        UNIQUE (sender, chat, id)
    );
    CREATE INDEX messages_by_chat ON messages (chat);
    CREATE VIRTUAL TABLE search USING fts5 (words, tokenize = ascii, columnsize = 0)
    """,
)
_PRAGMAS = ("journal_mode = WAL", "synchronous = FULL", "secure_delete = ON")


def connect(path: Path) -> sqlite3.Connection:
    """Opens the database. The caller must use the connection from one thread at a time."""
    return sqlite.connect(
        path, MIGRATIONS, _PRAGMAS, too_new_code="account_unavailable", busy_timeout=30, check_same_thread=False
    )


def unusable(path: Path, error: Exception) -> DeskboxError:
    message = f"Cannot use WhatsApp's history in {path}: {error}. Check its disk, or restore it from a backup."
    return DeskboxError("account_unavailable", message)
