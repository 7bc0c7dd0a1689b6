"""A project box across the death of its server, and while its first checkpoint is slow."""

import os
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor, wait

from ..support.beds import eventually
from ..support.git import git
from ..support.server import ok, stop_detached_server
from ..support.snapshots import changes


def test_the_next_server_carries_on_with_what_happened_while_there_was_none(new_server):
    server = new_server()
    project = server.workspace
    for name in ("kept", "deleted"):
        (project / name).write_text(f"{name}\n")
    (project / ".env").write_text("API_KEY=first-real-value\n")
    git(project, "init", "-q", "-b", "main")
    git(project, "commit", "-q", "--allow-empty", "-m", "First")
    os.mkfifo(project / "go")
    box = server.start().default
    process = box.start("echo up; read word < go; rm deleted; git branch topic; echo > go; exec sleep 600")

    server.stop(signal.SIGKILL)
    (project / "go").write_text("\n")
    (project / "go").read_text()
    (project / "draft").write_text("API_KEY=second-real-value\nPORT=2\n")
    (project / "draft").rename(project / ".env")
    server.start()

    assert "real-value" not in box.output("grep PORT=2 .env && cat .env")
    eventually(lambda: git(project, "branch", "--list", "topic"))
    assert changes(box, since="last_run")[f"{project}/deleted"] == "deleted"
    assert ok(box.get(f"/processes/{process['id']}"))["exit_code"] is None


def test_the_first_checkpoint_holds_up_a_change_but_no_reading(new_server):
    server = new_server().start()
    (server.workspace / "file").write_text("precious\n")
    server.default.output("true")
    server.stop()
    (database,) = server.home.glob("projects/history/*.db")
    (server.workspace / "file").write_text("more precious\n")
    box = server.start().default
    with ThreadPoolExecutor() as threads, sqlite3.connect(database) as blocker:
        blocker.execute("BEGIN IMMEDIATE")
        assert box.output("cat file | head -1") == "more precious"
        assert box.download("file") == b"more precious\n"
        deleting = threads.submit(box.output, "rm file")
        assert not wait([deleting], 0.3).done
        assert (server.workspace / "file").exists()
    deleting.result()
    blocker.close()
    assert server.cli("undo", "--yes").returncode == 0
    assert (server.workspace / "file").read_text() == "more precious\n"


def test_undo_starts_the_server_for_a_project_but_not_for_the_default_boxs_folder(new_server, tmp_path):
    (project := tmp_path.resolve() / "project").mkdir()
    server = new_server().start()
    server.default.output("true")
    server.create(mounts=[{"source": str(project), "target": "/w"}]).output("touch /w/new")
    server.stop()
    try:
        assert "No server is running" in server.cli("undo", "--yes").stderr
        assert server.cli("undo", "--yes", cwd=project).stdout.startswith("remove  new\n")
    finally:
        stop_detached_server(server)
