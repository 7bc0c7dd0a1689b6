"""The SQLite database. One thread owns it, so a slow disk never stalls the event loop."""

import asyncio
import dataclasses
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from ..base.errors import DeskboxError
from .handover import Handover
from .spec import DEFAULT_BOX, BoxSpec, VolumeSpec
from .template import Template

# Entry N takes the database from version N to N + 1. A released entry never changes.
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
)

_Result = TypeVar("_Result")


@dataclasses.dataclass(frozen=True, kw_only=True)
class BoxRecord:
    """Whether a box runs is not stored: its runtime is asked."""

    id: str
    name: str
    runtime: str
    spec: BoxSpec
    image: str
    image_id: str | None = None
    """Set at its first start, and for life: its files are changes to this image, whatever the name means later."""
    template_name: str | None = None
    template: Template = dataclasses.field(default_factory=Template)
    """As it was when the box was made."""
    starts_with_server: bool = False
    """It has start commands, and was not stopped on purpose."""
    made_by: str
    token_id: str | None = None
    """The token that made it, and whose quota it counts against."""
    created_at: float
    expires_at: float | None = None
    suspended_at: float | None = None
    """When it was paused or stopped with its lifetime set aside. `expires_at` is then the end of its retention."""
    paused_by: str | None = None
    """The role of whoever paused it."""
    stop_reason: str | None = None
    handover: Handover = dataclasses.field(default_factory=Handover)
    granted_under: str | None = None
    """The server's network settings when its own were last changed. Other settings bound it again."""
    is_spare: bool = False
    """It was started ahead, and nobody has it yet."""
    deleting: bool = False
    """Set before the files go, so that a crash leaves work to finish and never half a box."""

    @property
    def user(self) -> str | None:
        return self.spec.user or self.template.user

    @property
    def snapshot(self) -> str | None:
        """The id of the one that it was made from, which may be gone."""
        return self.spec.snapshot or (None if self.spec.image else self.template.snapshot)

    @property
    def volumes(self) -> list[VolumeSpec]:
        """The box's own mounts and volumes take the place of its template's."""
        taken = {given.target for given in self.spec.volumes} | {given.target for given in self.spec.mounts}
        return [*(volume for volume in self.template.volumes if volume.target not in taken), *self.spec.volumes]


class Store:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = ThreadPoolExecutor(1, "store")

    async def open(self) -> None:
        await self._do(self._open)

    async def close(self) -> None:
        await self._do(self._database.close)
        self._thread.shutdown()

    async def boxes(self) -> list[BoxRecord]:
        rows = await self.execute("SELECT * FROM boxes ORDER BY created_at")
        for row in rows:
            row["spec"] = BoxSpec.model_validate_json(row["spec"])
            row["template"] = Template.model_validate_json(row["template"])
            row["handover"] = Handover.model_validate_json(row["handover"])
        return [BoxRecord(**row) for row in rows]

    async def save(self, *records: BoxRecord) -> None:
        """All of them or none."""
        writes = [_upsert(record) for record in records]

        def write() -> None:
            with self._database:
                self._database.execute("BEGIN")
                for statement, values in writes:
                    self._database.execute(statement, values)

        await self._do(write)

    async def forget(self, box_id: str) -> None:
        """The default box's row stays until its successor replaces it, or a crash between them would lose its rules."""
        await self.execute("DELETE FROM boxes WHERE id = ? AND name != ?", [box_id, DEFAULT_BOX])

    async def execute(self, statement: str, values: Sequence[object] = ()) -> list[dict[str, Any]]:
        return await self._do(lambda: [dict(row) for row in self._database.execute(statement, values)])

    async def _do(self, work: Callable[[], _Result]) -> _Result:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
                raise DeskboxError(
                    "disk_full", f"The disk that holds {self._path} is full. Free some space."
                ) from error
            message = f"Cannot use {self._path}: {error}. Check its disk, or restore it from a backup."
            raise DeskboxError("internal", message) from error

    def _open(self) -> None:
        self._database = database = sqlite3.connect(self._path, isolation_level=None)
        database.row_factory = sqlite3.Row
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > len(MIGRATIONS):
            message = f"{self._path} was written by a newer Deskbox (format {version}). Upgrade Deskbox to open it."
            raise DeskboxError("invalid_settings", message)
        database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")
        for number, script in enumerate(MIGRATIONS[version:], version + 1):
            database.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT")


def _upsert(record: BoxRecord) -> tuple[str, list[object]]:
    row = vars(record) | {
        name: getattr(record, name).model_dump_json(exclude_defaults=True) for name in ("spec", "template", "handover")
    }
    changes = ", ".join(f"{name} = excluded.{name}" for name in row if name != "id")
    places = ", ".join("?" * len(row))
    insert = "INSERT OR REPLACE" if record.name == DEFAULT_BOX else "INSERT"
    statement = f"{insert} INTO boxes ({', '.join(row)}) VALUES ({places}) ON CONFLICT (id) DO UPDATE SET {changes}"
    return statement, list(row.values())
