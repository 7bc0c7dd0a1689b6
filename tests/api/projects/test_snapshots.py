"""Snapshots, rollbacks and forks of a mounted workspace, and whose work a change there counts as."""

import os
import shutil

import pytest

from deskbox.projects.authorship import counts_writes

from ...support.beds import eventually, need
from ...support.git import git
from ...support.server import Box, ok
from ...support.snapshots import changes, clean_up_snapshots, fork, roll_back, take  # noqa: F401
from ...support.terminals import Terminal


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project").mkdir()
    for name, text in {"main.py": "one\n", "notes": "notes\n", ".gitignore": "*.log\n.env\nnode_modules\n"}.items():
        (folder / name).write_text(text)
    git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "First")
    (folder / "run.log").write_text("ignored\n")
    (folder / ".env").write_text("API_KEY=first-real-value\n")
    (folder / "node_modules").mkdir()
    (folder / "node_modules/index.js").write_text("made\n")
    return folder


@pytest.fixture
def box(server, project):
    return server.create(mounts=[{"source": str(project), "target": "/w"}], workspace="/w")


COMMIT = "git -c user.name=Box -c user.email=box@example.test commit -qam"


def test_a_rollback_takes_back_the_boxs_files_and_commits_and_keeps_the_persons(box, project):
    snapshot = ok(box.post("/snapshots"))
    assert "node_modules" in snapshot["left_out"][1]
    assert "the mounted folder /w" not in snapshot["left_out"]
    box.output(f"echo two > main.py && {COMMIT} Second && rm run.log && echo box > notes && touch new")
    (project / "notes").write_text("person\n")
    assert changes(box, snapshot=snapshot["id"]).items() >= {"/w/main.py": "modified", "/w/run.log": "deleted"}.items()

    done = roll_back(box, snapshot["id"])
    assert any("notes" in remark for remark in done["left_out"])
    assert [(project / name).read_text() for name in ("main.py", "run.log", "notes")] == [
        "one\n",
        "ignored\n",
        "person\n",
    ]
    assert git(project, "status", "-s") + git(project, "log", "--format=%s") == " M notes\nFirst\n"

    roll_back(box, done["previous"])
    assert box.output("git status -s && git log --format=%s") == "M notes\n?? new\nSecond\nFirst"


def test_a_fork_gets_a_private_copy_as_of_its_snapshot_also_for_an_agent(server, box, project):
    snapshot = take(box)
    box.output("echo two > main.py && touch new")
    (project / ".env").write_text("API_KEY=second-real-value\n")
    (then,) = fork(box, snapshot=snapshot)
    (now,) = (Box(server, info) for info in ok(server.agent.post(f"{box.path}/fork"))["boxes"])
    box.output("echo three > main.py")

    look = "cat main.py run.log node_modules/index.js && git status -s && ! grep real-value .env"
    assert then.output(look) == "one\nignored\nmade"
    assert now.output(look) == "two\nignored\nmade\n M main.py\n?? new"
    now.output(f"rm notes && {COMMIT} Forked")
    assert git(project, "status", "-s") + git(project, "log", "--format=%s") == " M main.py\n?? new\nFirst\n"
    for each in (then, now):
        ok(each.request("DELETE", params={"discard": True}))
    assert git(project, "for-each-ref", "--format=%(refname)") == "refs/heads/main\n"


def test_what_runs_on_in_the_box_is_its_work_and_what_follows_is_the_persons(server, box, project):
    snapshot = take(box)
    terminal = Terminal(box)
    terminal.send("touch typed\n")
    (project / "after-typing").touch()
    assert server.cli("exec", box.name, "touch streamed").returncode == 0
    (project / "after-streaming").touch()
    os.mkfifo(project / "go")
    box.output("setsid sh -c 'read word < go; rm notes; git branch later' >/dev/null 2>&1 &")
    ok(box.post("/pause"))
    (project / "while-paused").touch()
    ok(box.post("/resume"))
    (project / "go").write_text("\n")
    eventually(lambda: git(project, "branch", "--list", "later"))
    assert set(changes(box, snapshot=snapshot, path="/w")) == {"/w/typed", "/w/streamed", "/w/notes"}


def test_the_box_follows_when_the_person_deletes_a_repository_or_starts_it_anew(box, project):
    git(project, "clone", "-q", ".", "vendored")
    assert box.output("git -C vendored log --format=%s") == "First"
    shutil.rmtree(project / "vendored")
    assert box.output("ls") == "main.py\nnode_modules\nnotes\nrun.log"
    shutil.rmtree(project / ".git")
    git(project, "init", "-q", "-b", "main")
    git(project, "commit", "-q", "--allow-empty", "-m", "Anew")
    assert box.output("git log --format=%s") == "Anew"


def test_what_the_person_deletes_or_renames_beside_a_resting_program_is_theirs(box, project):
    os.mkfifo(project / "go")
    script = "print(flush=True); open('go').read(); os.unlink('.gitignore'); input()"
    box.start(f'exec python3 -c "import os; {script}"', keep_stdin_open=True)
    box.output("until grep -qs '(python3) S' /proc/*/stat; do sleep 0.01; done")
    (project / "run.log").unlink()
    (project / "notes").rename(project / "renamed")
    (project / "empty").mkdir()
    assert changes(box, since="last_run") == {}
    (project / "go").write_text("\n")
    eventually(lambda: not (project / ".gitignore").exists())
    assert changes(box, since="last_run") == {"/w/.gitignore": "deleted"}


def test_what_the_person_saves_beside_a_running_server_is_theirs(box, project):
    need(counts_writes(str(project)), "a temporary folder on ext4, XFS or Btrfs")
    os.mkfifo(project / "go")
    script = "print(flush=True); open('go').read(); open('notes', 'a').write('box'); os.unlink('run.log'); input()"
    box.start(f'exec python3 -c "import os; {script}"', keep_stdin_open=True)
    box.output("true")
    (project / "essay").write_text("the person's\n")
    (project / ".env.production").write_text("SMTP_PASSWORD=first-real-value\n")
    assert "real-value" not in box.output("cat .env.production")

    # The box's own writes stay its own, also to a file that the person has just saved.
    (project / "notes").write_text("person\n")
    box.output("true")
    (project / "go").write_text("\n")
    eventually(lambda: not (project / "run.log").exists())
    assert changes(box, since="last_run") == {"/w/notes": "modified", "/w/run.log": "deleted"}
