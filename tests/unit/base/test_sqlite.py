import contextlib
import sqlite3

import pytest

from deskbox.base import sqlite
from deskbox.base.errors import DeskboxError

FIRST = "CREATE TABLE notes (text TEXT); INSERT INTO notes VALUES ('a; b')"
SECOND = "ALTER TABLE notes ADD COLUMN author TEXT DEFAULT 'me';"


def notes(path, *migrations):
    with contextlib.closing(sqlite.connect(path, migrations, ["journal_mode = WAL"])) as connection:
        return [dict(row) for row in connection.execute("SELECT * FROM notes")]


def test_each_migration_runs_once(tmp_path):
    assert notes(tmp_path / "db", FIRST) == [{"text": "a; b"}]
    for _ in range(2):
        assert notes(tmp_path / "db", FIRST, SECOND) == [{"text": "a; b", "author": "me"}]


def test_a_failed_migration_changes_nothing(tmp_path):
    notes(tmp_path / "db", FIRST)
    with pytest.raises(sqlite3.OperationalError, match="missing"):
        notes(tmp_path / "db", FIRST, f"{SECOND} DROP TABLE missing")
    assert notes(tmp_path / "db", FIRST) == [{"text": "a; b"}]


def test_a_newer_database_is_refused_and_left_untouched(tmp_path):
    sqlite.connect(tmp_path / "db", [FIRST, SECOND], []).close()
    before = (tmp_path / "db").read_bytes()
    with pytest.raises(DeskboxError, match=r"newer Deskbox \(format 2\)"):
        notes(tmp_path / "db", FIRST)
    assert (tmp_path / "db").read_bytes() == before


def test_a_transaction_that_fails_is_rolled_back(tmp_path):
    with contextlib.closing(sqlite.connect(tmp_path / "db", [FIRST], [])) as connection:
        with contextlib.suppress(KeyError), sqlite.transaction(connection):
            connection.execute("DELETE FROM notes")
            raise KeyError
        assert connection.execute("SELECT count(*) FROM notes").fetchone()[0] == 1


@pytest.mark.anyio
async def test_the_database_thread_translates_sqlites_errors(tmp_path):
    (tmp_path / "db").write_text("not a database " * 100)
    thread = sqlite.DatabaseThread("test", lambda error: DeskboxError("internal", f"Translated: {error}"))
    with thread, pytest.raises(DeskboxError, match="Translated: file is not a database"):
        await thread.run(lambda: notes(tmp_path / "db", FIRST))
