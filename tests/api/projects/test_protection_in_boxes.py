"""Protected paths as a real box meets them, and what the person's git then runs on the machine."""

import json
import subprocess

import pytest

from deskbox import Client

from ...support.cli import stdout_of
from ...support.git import git
from ...support.server import ok, refused
from ...support.snapshots import clean_up_snapshots, fork, take  # noqa: F401

REAL = "hunter2-real"
ENV = f"PORT=3000\nDB_PASSWORD={REAL}\n"
SHOWN = "PORT=3000\nDB_PASSWORD=deskbox-hidden-DB_PASSWORD"
IDENTITY = {f"GIT_{who}_{what}": "box@example.test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    folder = tmp_path / "project"
    files = {".gitignore": ".env\nnotes\n", "main.py": "", ".vscode/tasks.json": "{}\n", ".envrc": "use nix\n"}
    for path, text in (files | {"api/.env": ENV, "notes/todo": REAL}).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "first")
    return folder


def create(server, project, review=False, **spec):
    mounts = [{"source": str(project), "target": "/w", "review": review}]
    return server.create(mounts=mounts, workspace="/w", env=IDENTITY, **spec)


def save_by_rename(path, text):
    path.with_name("draft").write_text(text)
    path.with_name("draft").rename(path)


def hook(path, ran):
    """Returns a command that installs a hook, which prints `hooked`, and on the machine creates `ran`."""
    return f"printf '#!/bin/sh\\necho hooked >&2; touch {ran} 2>/dev/null; true\\n' > {path}; chmod +x {path}"


def test_hooks_that_a_box_installs_run_there_and_not_on_the_machine(server, project, tmp_path):
    ran = tmp_path / "ran"
    git(project, "config", "core.hooksPath", "tools/hooks")
    box = create(server, project)
    commit = "git commit -q --allow-empty -m more 2>&1"
    assert box.output(f"{hook('tools/hooks/pre-commit', ran)}; {commit}") == "hooked"
    assert "cannot be deleted or renamed" in box.run("mv tools old")["note"]
    git(project, "commit", "--allow-empty", "-m", "mine")
    as_pre_commit = f"git config --unset core.hooksPath; mkdir -p .git/hooks; {hook('.git/hooks/pre-commit', ran)}"
    assert box.output(f"{as_pre_commit}; {commit}") == "hooked"
    as_husky = "rm .git/hooks/pre-commit; git config core.hooksPath .husky/_; mkdir -p .husky/_"
    installed = box.run(f"{as_husky}; {hook('.husky/_/pre-commit', ran)}; {commit}")
    assert installed["stdout"] == "hooked\n"
    assert ".husky was created" in installed["note"]
    git(project, "commit", "--allow-empty", "-m", "mine")
    assert not ran.exists()
    assert server.cli("apply", "tools", cwd=project).returncode == 1
    stdout_of(server.cli("apply", "--trust", "tools", cwd=project))
    git(project, "commit", "--allow-empty", "-m", "mine")
    assert ran.exists()


def test_a_boxs_repository_works_there_and_runs_nothing_on_the_machine(server, project, tmp_path):
    ran = tmp_path / "ran"
    box = create(server, project)
    box.output(f"""set -e; git clone -q file:///w lib; git worktree add -q tree; cd lib
        {hook(".git/hooks/pre-commit", ran)}
        git -c protocol.file.allow=always submodule -q add file:///w inner; git -C inner config alias.hi '!echo inner'
        git config core.fsmonitor 'touch {ran} 2>/dev/null; false'; git config alias.hi '!echo hi'
        cd ..; git add lib; git commit -qm 'with a repository'""")
    for command in (["status"], ["reset"], ["add", "-A"], ["status"], ["-C", "lib", "commit", "-m", "mine"]):
        git(project, *command)
    assert not ran.exists()
    box.output("mv lib moved")
    works = "cd moved; git hi; git -C inner hi; git commit -q --allow-empty -m more 2>&1"
    works += "; git -C ../tree branch --show-current"
    assert box.output(works).split() == ["hi", "inner", "hooked", "tree"]
    ok(box.post("/stop"))
    ok(box.post("/start"))
    assert box.output(works).split() == ["hi", "inner", "hooked", "tree"]
    box.output("git worktree remove --force tree && rm -rf moved")
    assert not (project / "moved").exists()


def test_each_protection_outlasts_an_editors_save(server, project):
    (project / "dump.sql").write_text(REAL)
    (project / "monitor.sh").write_text("exit 1\n")
    git(project, "config", "core.fsmonitor", "sh monitor.sh")
    box = create(server, project, hide_paths=["*.sql"])
    saved = {"api/.env": f"{ENV}NEW=1\n", "dump.sql": f"{REAL} again", ".envrc": "use flake\n"}
    saved |= {".vscode/tasks.json": "[]\n", "monitor.sh": "exit 2\n"}
    for path, text in saved.items():
        save_by_rename(project / path, text)
    assert box.output(f"cat {' '.join(saved)}") == f"{SHOWN}\nNEW=1\nuse flake\n[]\nexit 2"
    box.output(f"echo from-box | tee -a {' '.join(saved)}")
    assert {path: (project / path).read_text() for path in saved} == saved
    assert "cat new > file" in box.run("sed -i s/3000/1/ api/.env")["note"]
    assert "cannot be deleted or renamed" in box.run("mv api backend")["note"]
    (project / "api").rename(project / "backend")
    assert box.output("cat backend/.env").startswith(SHOWN)
    ok(box.post("/stop"))
    ok(box.post("/start"))
    assert box.output("cat backend/.env").startswith(SHOWN)


@pytest.mark.parametrize("review", [False, True], ids=["live", "review"])
def test_no_real_value_reaches_a_box_and_apply_keeps_it(server, project, review):
    box = create(server, project, review, hide_paths=["notes"])
    before = take(box)
    read = box.run("cat api/.env")
    assert read["stdout"].strip() == SHOWN
    assert "is a placeholder" in read["note"]
    (project / "api/.env").write_text(f"{ENV}TOKEN={REAL}\n")
    (project / "notes/todo").write_text(f"{REAL} more")
    (project / ".env.local").write_text(ENV)
    box.output("echo DEBUG=1 >> api/.env; git add -f api/.env .env.local; git commit -qm secrets")
    after = take(box)
    search = f"grep -rl {REAL} /w; git log --all -p | grep {REAL}; cat api/.env .env.local"
    (copy,) = fork(box, snapshot=before)
    seen = [box.run(search), copy.run(search), fork(box)[0].run(search), box.download("api/.env").decode()]
    seen += [ok(box.get(route, patch=True)) for route in ("/diff", "/review")]
    seen += [ok(box.get("/diff", patch=True, snapshot=before)), ok(box.get("/files/read", path="api/.env"))]
    assert [each for each in seen if REAL in json.dumps(each)] == []
    assert [each["stdout"].count("/w/") for each in seen[:3]] == [0, 0, 0]
    assert all("deskbox-hidden-DB_PASSWORD" in json.dumps(each) for each in (*seen[:4], seen[5], seen[7]))
    exported = server.owner.get(f"/v1/snapshots/{after}/export").raise_for_status().content
    assert REAL.encode() not in subprocess.run(["tar", "-xO"], input=exported, capture_output=True, check=True).stdout
    ok(box.post("/review/apply", paths=["/w/api/.env"], trust=True))
    assert (project / "api/.env").read_text() == f"{ENV}TOKEN={REAL}\nDEBUG=1\n"


@pytest.mark.parametrize("review", [[], ["--review"]], ids=["live", "review"])
def test_the_owner_hides_and_shares_paths(server, project, review):
    def cli(*args, cwd=project):
        done = server.cli(*args, cwd=cwd)
        return stdout_of(done) + done.stderr

    cli("create", "mine", "--shared", "--workspace", project, "--hide-path", project / "notes", *review)
    refused(server.agent.patch("/v1/boxes/mine/paths", json={"unhide": [".env"]}), 403, "forbidden")
    refused(server.agent.post("/v1/boxes", json={"share_paths": [".env"]}), 403, "forbidden")
    with Client(server.url, server.owner_token) as client:
        box = client.boxes.get("mine")
        assert box.run("ls notes; cat api/.env").stdout.strip() == SHOWN
        assert "was restarted" in cli("unhide", ".env", "../notes", cwd=project / "api")
        assert box.run("cat api/.env notes/todo").stdout == ENV + REAL
        assert "Git tracks /main.py" in cli("hide", "main.py", "api/.env")
        assert box.run("cat api/.env").stdout == ""
        assert "api/.env" in cli("hide")
        assert box.unhide("/api/.env").share_paths == []
        assert box.run("cat api/.env; echo A=1 >> api/.env").stdout.strip() == SHOWN
        assert "waits for review" in server.cli("unhide", "api/.env", cwd=project).stderr
        assert "Nothing" in box.hide("typo").notes[0]
        listed = {each.path.removeprefix(f"{project}/"): each.protection for each in box.protected_paths().paths}
    assert listed == {".envrc": "run_unasked", ".vscode": "run_unasked", "api/.env": "secret", "main.py": "hidden"}
    refused(server.owner.patch("/v1/boxes/mine/paths", json={"hide": ["../x"]}), 422, "invalid_request")
