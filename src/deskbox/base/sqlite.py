"""Opening and migrating a SQLite database, and using it from a thread of its own."""

import asyncio
import contextlib
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from .errors import DeskboxError

_Result = TypeVar("_Result")


def connect(
    path: Path,
    migrations: Sequence[str],
    pragmas: Sequence[str],
    *,
    too_new_code: str = "invalid_settings",
    busy_timeout: float = 5,
    check_same_thread: bool = True,
) -> sqlite3.Connection:
    """Opens a database in autocommit mode, and brings its schema up to date.

    `migrations[N]` takes the schema from version N to N + 1, and must never change once it is released. A database
    from a newer release is left untouched, and refused with the error code `too_new_code`.
    """
    connection = sqlite3.connect(path, busy_timeout, isolation_level=None, check_same_thread=check_same_thread)
    try:
        connection.row_factory = sqlite3.Row
        if (version := _schema_version(connection)) > len(migrations):
            message = f"{path} was written by a newer Deskbox (format {version}). Upgrade Deskbox to open it."
            raise DeskboxError(too_new_code, message)
        connection.executescript("".join(f"PRAGMA {pragma};" for pragma in pragmas))
        if version < len(migrations):
            _migrate(connection, migrations)
    except BaseException:
        connection.close()
        raise
    return connection


@contextlib.contextmanager
def transaction(connection: sqlite3.Connection, *, immediate: bool = False) -> Iterator[None]:
    """Commits the block's statements together, or rolls them back. `immediate` takes the write lock at once."""
    connection.execute("BEGIN IMMEDIATE" if immediate else "BEGIN")
    with connection:
        yield


class DatabaseThread(ThreadPoolExecutor):
    """The one thread that uses a connection, so that a slow disk never stalls the event loop."""

    def __init__(self, name: str, translate_error: Callable[[sqlite3.Error], DeskboxError]) -> None:
        super().__init__(1, name)
        self._translate_error = translate_error

    async def run(self, work: Callable[[], _Result]) -> _Result:
        """Calls `work` on the thread. An error of SQLite's is raised as a DeskboxError."""
        try:
            return await asyncio.get_running_loop().run_in_executor(self, work)
        except sqlite3.Error as error:
            raise self._translate_error(error) from error


def _migrate(connection: sqlite3.Connection, migrations: Sequence[str]) -> None:
    # Another process may be migrating the same file, so the version is read again under the write lock.
    with transaction(connection, immediate=True):
        for script in migrations[_schema_version(connection) :]:
            for statement in _split_statements(script):  # `executescript` would commit, and so release the lock
                connection.execute(statement)
        connection.execute(f"PRAGMA user_version = {len(migrations)}")


def _split_statements(script: str) -> Iterator[str]:
    statement = ""
    for part in script.split(";"):
        statement += f"{part};"
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""


def _schema_version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])
