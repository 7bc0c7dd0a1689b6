"""The server's main SQLite database: its schema, and the storage of box records."""

import json
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..base import sqlite
from ..base.errors import DeskboxError
from ..base.home import Home
from .records import BoxRecord, Handover
from .spec import DEFAULT_BOX, BoxSpec
from .template import Template
from .writer import Writer

MIGRATIONS = (
    """
    CREATE TABLE boxes (
        id TEXT PRIMARY KEY,
        name TEXT NOT NULL UNIQUE,
        runtime TEXT NOT NULL,
        spec TEXT NOT NULL,
        image TEXT NOT NULL,
        image_id TEXT,
        template_name TEXT,
        template TEXT NOT NULL,
        starts_with_server INTEGER NOT NULL,
        made_by TEXT NOT NULL,
        token_id TEXT,
        created_at REAL NOT NULL,
        expires_at REAL,
        suspended_at REAL,
        paused_by TEXT,
        stop_reason TEXT,
        handover TEXT NOT NULL,
        granted_under TEXT,
        is_spare INTEGER NOT NULL,
        deleting INTEGER NOT NULL
    );
    CREATE TABLE tokens (
        id TEXT PRIMARY KEY,
        digest TEXT NOT NULL UNIQUE,
        role TEXT NOT NULL,
        box_id TEXT REFERENCES boxes (id) ON DELETE CASCADE,
        name TEXT NOT NULL,
        created_at REAL NOT NULL,
        expires_at REAL,
        secret_expires_at REAL,
        accounts TEXT NOT NULL
    );
    CREATE TABLE quotas (token_id TEXT PRIMARY KEY, quota TEXT NOT NULL);
    CREATE TABLE oauth_clients (id TEXT PRIMARY KEY, client TEXT NOT NULL);
    CREATE TABLE oauth_grants (
        token_id TEXT PRIMARY KEY REFERENCES tokens (id) ON DELETE CASCADE,
        client_id TEXT NOT NULL REFERENCES oauth_clients (id),
        scope TEXT NOT NULL,
        family_digest TEXT NOT NULL UNIQUE,
        refresh_digest TEXT NOT NULL
    );
    CREATE TABLE templates (name TEXT PRIMARY KEY, template TEXT NOT NULL);
    CREATE TABLE volumes (name TEXT PRIMARY KEY, runtime TEXT NOT NULL, created_at REAL NOT NULL);
    CREATE TABLE sends (
        id TEXT PRIMARY KEY,
        token_id TEXT NOT NULL,
        key TEXT,
        digest TEXT NOT NULL,
        state TEXT NOT NULL,
        created_at REAL NOT NULL,
        send TEXT NOT NULL,
        UNIQUE (token_id, key)
    );
    CREATE TABLE snapshots (id TEXT PRIMARY KEY, snapshot TEXT NOT NULL);
    CREATE INDEX sends_by_age ON sends (created_at);
    """,
    """
    CREATE TABLE approved_recipients (id TEXT PRIMARY KEY, approval TEXT NOT NULL);
    ALTER TABLE oauth_grants ADD COLUMN salt TEXT NOT NULL DEFAULT '';
    ALTER TABLE oauth_grants ADD COLUMN rotated_at REAL NOT NULL DEFAULT 0;
    CREATE TABLE standing_tokens (role TEXT PRIMARY KEY, digest TEXT NOT NULL);
    -- Nothing says which token made these sessions, and it may have been replaced since.
    DELETE FROM tokens WHERE role = 'owner' AND name = 'dashboard' AND expires_at IS NOT NULL;
    ALTER TABLE boxes ADD COLUMN lapsed_at REAL;
    """,
    "ALTER TABLE boxes ADD COLUMN granted_ports TEXT NOT NULL DEFAULT '[]';",
)

_PRAGMAS = ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON")


class Store:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = sqlite.DatabaseThread("store", self._translate_error)
        self.writer = Writer(self._thread, Home(path.parent).ballast)

    async def open(self) -> None:
        self._database = await self._thread.run(lambda: sqlite.connect(self._path, MIGRATIONS, _PRAGMAS))

    async def close(self) -> None:
        await self.writer.close()
        await self._thread.run(self._database.close)
        self._thread.shutdown()

    async def boxes(self) -> list[BoxRecord]:
        rows = await self.execute("SELECT * FROM boxes ORDER BY created_at")
        for row in rows:
            row["spec"] = BoxSpec.model_validate_json(row["spec"])
            row["template"] = Template.model_validate_json(row["template"])
            row["handover"] = Handover.model_validate_json(row["handover"])
            row["granted_ports"] = json.loads(row["granted_ports"])
        return [BoxRecord(**row) for row in rows]

    async def save(self, *records: BoxRecord) -> None:
        """Saves the records in one transaction."""
        writes = [_upsert(record) for record in records]

        def write() -> None:
            with sqlite.transaction(self._database):
                for statement, values in writes:
                    self._database.execute(statement, values)

        await self.writer.write(write)

    def save_soon(self, record: BoxRecord) -> None:
        self.execute_soon(f"box {record.id}", *_upsert(record))

    async def confirm_saved(self, box_id: str) -> None:
        await self.writer.confirm(f"box {box_id}")

    async def forget(self, box_id: str) -> None:
        """Deletes a box's row. The default box's stays until it is replaced, so that a crash cannot lose its rules."""
        self.execute_soon(f"box {box_id}", "DELETE FROM boxes WHERE id = ? AND name != ?", [box_id, DEFAULT_BOX])
        await self.writer.flush()

    async def execute(
        self, statement: str, values: Sequence[object] = (), *, urgent: bool = False
    ) -> list[dict[str, Any]]:
        def work() -> list[dict[str, Any]]:
            return [dict(row) for row in self._database.execute(statement, values)]

        is_read = statement.startswith("SELECT")
        return await (self._thread.run(work) if is_read else self.writer.write(work, urgent=urgent))

    def execute_soon(self, key: str, statement: str, values: Sequence[object]) -> None:
        """Stores a change that is in force already. `key` names what changed, for the log and `writer.confirm`."""
        self.writer.queue(key, lambda: self._database.execute(statement, values))

    def _translate_error(self, error: sqlite3.Error) -> DeskboxError:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
            return DeskboxError("disk_full", f"The disk that holds {self._path} is full. Free some space.")
        message = f"Cannot use {self._path}: {error}. Check its disk, or restore it from a backup."
        return DeskboxError("internal", message)


def _upsert(record: BoxRecord) -> tuple[str, list[object]]:
    models = ("spec", "template", "handover")
    row = vars(record) | {name: getattr(record, name).model_dump_json(exclude_defaults=True) for name in models}
    row["granted_ports"] = json.dumps(record.granted_ports)
    changes = ", ".join(f"{name} = excluded.{name}" for name in row if name != "id")
    columns, placeholders = ", ".join(row), ", ".join("?" * len(row))
    insert = "INSERT OR REPLACE" if record.name == DEFAULT_BOX else "INSERT"
    statement = f"{insert} INTO boxes ({columns}) VALUES ({placeholders}) ON CONFLICT (id) DO UPDATE SET {changes}"
    return statement, list(row.values())
