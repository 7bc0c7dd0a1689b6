"""Undo in a project that real boxes have mounted."""

import json
import os
import pty
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from deskbox import Client

from ...support.beds import eventually
from ...support.cli import stdout_of
from ...support.git import git
from ...support.server import DEADLINE, ok, refused, text_of
from ...support.snapshots import delete_snapshots, entries, roll_back, take

LINES = "".join(f"line {number}\n" for number in range(20))
COMMIT = "git -c user.name=Box -c user.email=box@example.test commit -q"


@pytest.fixture
def project(tmp_path):
    folder = tmp_path.resolve() / "project"
    (folder / "src").mkdir(parents=True)
    for name, text in {"src/main.py": LINES, "README": "read me\n", ".gitignore": "*.db\n.env\n"}.items():
        (folder / name).write_text(text)
    git(folder, "init", "-qb", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "first")
    (folder / "local.db").write_bytes(b"\0ignored")
    (folder / "draft").write_text("untracked\n")
    return folder


def box_on(server, folder, **mount):
    return server.create(mounts=[{"source": str(folder), "target": "/workspace", **mount}])


def files(folder):
    return {path: entry for path, entry in entries(folder).items() if not path.startswith("/workspace/.git/")}


def undo(box, **body):
    return ok(box.post("/undo", **body))


def listed(result, key="changes"):
    return {entry["path"].removeprefix("/workspace/"): entry["action"] for entry in result[key]}


def test_everything_comes_back_after_rm_and_the_undo_can_be_undone(server, project):
    (project / ".vscode").mkdir()
    (project / ".vscode/tasks.json").write_text("{}")
    (project / ".env").write_text("API_TOKEN=hunter2hunter2\n")
    before, head = files(project), git(project, "rev-parse", "HEAD")
    box = box_on(server, project)
    box.run("rm -rf * .git .vscode .env .gitignore")
    assert not (project / "src").exists()

    asked = server.cli("undo", cwd=project)
    assert (asked.returncode, "Add --yes" in asked.stderr) == (1, True)
    assert "restore src/main.py" in asked.stdout.splitlines()
    assert not (project / "src").exists()

    assert "redoes it" in stdout_of(server.cli("undo", "--yes", cwd=project))
    assert files(project) == before
    assert box.output("git rev-parse HEAD; cat .vscode/tasks.json").split() == [head.strip(), "{}"]
    assert "hunter2" not in box.output("cat .env")
    assert git(project, "status", "--short") == "?? .vscode/\n?? draft\n"

    assert "redoes what it took back" in undo(box)["notes"][0]
    assert not (project / "src").exists()
    undo(box)
    assert files(project) == before
    assert "undid the changes to" in stdout_of(server.cli("log", box.name))


def test_a_commit_a_hard_reset_and_a_clean_are_undone(server, project):
    (project / "README").write_text("staged\n")
    git(project, "add", "README")
    (project / "README").write_text("not even staged\n")
    before = files(project), git(project, "log", "-1"), git(project, "diff", "--cached")
    box = box_on(server, project)
    box.output(
        f"git reset -q --hard; git clean -qfdx; git checkout -qb work; echo new > new; git add new; {COMMIT} -m x"
    )
    committed = git(project, "rev-parse", "work")

    result = undo(box)
    assert listed(result) == {"README": "revert", "draft": "restore", "local.db": "restore", "new": "remove"}
    assert any("delete branch work at" in phrase for phrase in result["git"])
    assert (files(project), git(project, "log", "-1"), git(project, "diff", "--cached")) == before
    assert git(project, "branch") == "* main\n"
    assert box.output("git status --short --branch") == git(project, "status", "--short", "--branch").strip()
    undo(box)
    assert git(project, "rev-parse", "HEAD") == committed
    assert git(project, "status", "--short") == ""


def test_the_plan_says_what_stays_in_git_and_what_was_pushed(server, project):
    box = box_on(server, project)
    box.output(f"{COMMIT} --allow-empty -m pushed; git checkout -qb feat")
    git(project, "update-ref", "refs/remotes/origin/main", "main")
    git(project, "commit", "--allow-empty", "-qm", "mine")
    plan, done = undo(box, dry_run=True), undo(box)
    assert plan["git_kept"] == ["feat: it has changed since", "HEAD: feat has changed since"]
    assert [phrase.partition(" from ")[0] for phrase in plan["git"]] == ["move branch main"]
    assert "origin/main keeps the commits" in plan["notes"][0]
    assert done == plan
    assert "the last run was an undo" in ok(box.get("/diff", since="last_run"))["notes"][0]


def test_the_persons_edits_and_another_boxs_stay(server, project):
    first, second = box_on(server, project), box_on(server, project)
    first.output("sed -i 's/line 2$/box/' src/main.py; echo box > README")
    (project / "src/main.py").write_text((project / "src/main.py").read_text().replace("line 15", "mine"))
    (project / "README").write_text("mine\n")
    second.output("echo second > other")
    first.output("rm draft")

    result = undo(first)
    assert (listed(result), listed(result, "kept")) == (
        {"src/main.py": "revert", "draft": "restore"},
        {"README": "keep"},
    )
    assert (project / "src/main.py").read_text() == LINES.replace("line 15", "mine")
    assert (project / "README").read_text() + (project / "other").read_text() == "mine\nsecond\n"

    with Client(server.url, server.owner_token) as client:
        history = client.boxes.get(first.id).checkpoints()
        assert [each.by for each in history.checkpoints][-3:] == ["other_box", "box", "box"]
        assert "rm draft" in history.checkpoints[-2].label
        assert {each["label"] for each in ok(server.agent.get(f"{first.path}/checkpoints"))["checkpoints"]} == {""}
        refused(server.agent.post(f"{first.path}/undo", json={"to": 1, "everything": True}), 403, "forbidden")
        client.boxes.get(first.id).undo(to=1, everything=True)
    assert git(project, "status", "--short") == "?? draft\n"


def test_the_question_is_about_what_was_shown(server, project):
    box = box_on(server, project)
    box.output("mkdir many; touch many/{1..300}; echo box | tee README draft")
    keyboard, terminal = pty.openpty()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*server.program, "undo"], cwd=project, env=server.env, stdin=terminal, **pipes) as process:
        shown = [process.stdout.readline().strip() for _ in range(3)]
        box.output("echo later > draft")
        os.write(keyboard, b"y\n")
        rest = process.communicate(timeout=DEADLINE)[0]
    os.close(keyboard)
    os.close(terminal)
    assert shown == ["revert  README", "revert  draft", "remove  300 paths in many/"]
    assert "keep    draft: it changed after the list was made" in rest
    assert ((project / "draft").read_text(), (project / "README").read_text()) == ("later\n", "read me\n")
    assert not (project / "many").exists()


@pytest.mark.anyio
async def test_paths_are_undone_one_by_one_while_the_box_keeps_running(server, project):
    box = box_on(server, project)
    box.output("rm -r src README draft")
    process = box.start("echo ready; sleep 600")
    result = json.loads(stdout_of(server.cli("undo", "-y", "--json", "src/main.py", cwd=project)))
    assert listed(result) == {"src/main.py": "restore"}
    async with server.mcp() as client:
        said = text_of(await client.call_tool("Snapshot", {"action": "undo", "paths": ["README"], "box": box.name}))
    assert said.startswith("restored /workspace/README\n")
    assert sorted(path.name for path in project.glob("[!.]*")) == ["README", "local.db", "src"]
    assert ok(box.get(f"/processes/{process['id']}"))["exit_code"] is None
    assert "the box" in stdout_of(server.cli("undo", "--list", cwd=project))


def test_what_cannot_come_back_is_named_and_fails_the_command(server, project):
    with (project / "video").open("wb") as file:
        file.truncate(101 << 20)
    box = box_on(server, project)
    assert ok(box.get("/checkpoints"))["left_out"] == ["video (it is over 100 MB)"]
    assert stdout_of(server.cli("undo", cwd=project)).strip() == "nothing to undo"
    snapshot = take(box)
    box.output("rm video README")
    done = server.cli("undo", "--yes", cwd=project)
    assert (done.returncode, (project / "README").exists()) == (1, True)
    assert "cannot restore video: it is over 100 MB" in done.stdout
    assert "/workspace/video (it is over 100 MB)" in roll_back(box, snapshot)["left_out"]
    delete_snapshots(server)
    refused(box.post("/undo", to=999), 404, "not_found")
    refused(box.post("/undo", paths=["/etc"]), 400, "invalid_request")
    assert "deskbox discard" in box_on(server, project, review=True).post("/undo").text


def test_a_repository_that_the_box_made_goes_whole_until_it_is_the_persons(server, tmp_path):
    (project := tmp_path.resolve() / "new").mkdir()
    box = box_on(server, project)
    box.output(f"git init -qb main; echo one > file; git add file; {COMMIT} -m one")
    os.utime(project / "file", (1, 1))
    git(project, "status")  # this writes the index
    undo(box)
    assert not list(project.iterdir())
    undo(box)
    assert box.output("git log --format=%s") == "one"

    ok(box.post("/stop"))
    ok(box.post("/start"))
    box.output(f"echo two > file; {COMMIT} -am two")
    second = git(project, "rev-parse", "HEAD").strip()
    assert listed(undo(box)) == {"file": "revert"}
    assert git(project, "log", "--format=%s") == "one\n"
    assert git(project, "cat-file", "-t", second) == "commit\n"


def test_a_secret_that_the_person_edits_while_the_box_works_stays_theirs(server, project):
    (project / ".env").write_text("API_TOKEN=hunter2hunter2\n")
    box = box_on(server, project)
    box.start("echo ready; while :; do :; done")  # beside one that sleeps, a deletion is known to be the person's
    with ThreadPoolExecutor() as pool:
        command = pool.submit(box.output, "rm draft; until grep -q MORE .env; do sleep 0.02; done")
        eventually(lambda: not (project / "draft").exists())
        (project / ".env").write_text("API_TOKEN=hunter3hunter3\nMORE=1\n")
        command.result()
    (project / "local.db").unlink()
    result = undo(box)
    assert (listed(result), listed(result, "kept")) == ({"draft": "restore", "local.db": "restore"}, {".env": "keep"})
    assert [each["path"] for each in result["changes"] if "may be your" in str(each["reason"])] == [
        "/workspace/local.db"
    ]
    (project / ".env").unlink()
    undo(box, to=result["checkpoint"])
    assert "hunter3" in (project / ".env").read_text()
    assert "hunter" not in box.output("cat .env")


def test_a_streamed_command_is_not_taken_for_a_background_one(server, project):
    box = box_on(server, project)
    stdout_of(server.cli("exec", box.name, "sleep 0.2; rm /workspace/draft"))
    assert [each["reason"] for each in undo(box, dry_run=True)["changes"]] == [None]


def test_what_is_typed_beside_a_background_process_is_not_taken_for_its_work(server, project):
    box = box_on(server, project)
    ok(box.post("/terminals", name="main"))
    box.start("echo up; exec sleep 600")
    ok(box.post("/terminals/main/input", text="rm draft\n"))
    eventually(lambda: not (project / "draft").exists())
    assert [each["reason"] for each in undo(box, dry_run=True)["changes"]] == [None]


def test_a_dry_run_is_not_in_the_timeline(server, project):
    box = box_on(server, project)
    box.output("rm draft")
    assert "draft" in stdout_of(server.cli("undo", "-b", box.name, "--dry-run"))
    assert [event for event in ok(box.get("/timeline"))["events"] if "/undo" in event["text"]] == []


def test_undo_does_not_redo_once_the_box_has_worked_again(server, project):
    box = box_on(server, project)
    box.output("rm -r src")
    undo(box)
    assert stdout_of(server.cli("exec", "--stdin", box.id, "ls src", input="")) == "main.py\n"
    assert "src/main.py" in listed(undo(box))
    redo = undo(box)["checkpoint"]
    box.output("rm -rf .git 2>/dev/null; git init -q")
    assert (undo(box)["changes"], (project / "src/main.py").exists()) == ([], True)
    assert "src/main.py" in listed(undo(box, to=redo))


def test_undo_and_diff_say_that_they_do_not_cover_a_writable_git(new_server, project):
    server = new_server("--writable-git").start()
    box = box_on(server, project)
    box.output("git branch made; echo more >> README")
    for command in (["diff"], ["undo", "--yes"]):
        done = server.cli(*command, cwd=project)
        assert "real .git" in done.stdout + done.stderr, done
    assert (project / "README").read_text() == "read me\n"


def test_a_renamed_project_is_told_how_to_get_its_checkpoints_back(server, project):
    box = box_on(server, project)
    box.output("rm -r src")
    renamed = project.rename(project.with_name("renamed"))
    advice = f"{project}, which is gone. If you renamed it, rename it back"
    assert advice in server.cli("undo", "--dry-run", cwd=renamed).stderr
    stdout_of(server.cli("undo", "--yes", cwd=renamed.rename(project)))
    assert (project / "src/main.py").read_text() == LINES
