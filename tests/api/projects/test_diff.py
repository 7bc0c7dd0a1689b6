"""`deskbox diff`, `GET …/diff` and `ReadChanges` on real projects."""

import contextlib
import json
import os
import pty
import shutil
import subprocess

import pytest

from deskbox.base.workspace import own_box_name

from ...support.cli import stdout_of
from ...support.git import git
from ...support.server import ok, refused, text_of
from ...support.snapshots import delete_snapshots

WORK = r"""set -e; sed -i 's/^5$/five/; s/^2090$/last/' src/main.py; mv notes src/notes; rm gone; chmod +x run
printf '\0new' > logo.png; ln -s src/main.py link; printf 'caf\xe9\r\nno end' > 'odd name'; touch empty"""
TREES = "mkdir -p node_modules/x out; for n in 1 2 3; do seq 300000 > node_modules/x/$n.js; echo $n > out/$n; done"


@pytest.fixture
def project(tmp_path):
    """A project that is a subfolder of its repository."""
    folder = tmp_path / "repository/app"
    (folder / "src").mkdir(parents=True)
    files = {"src/main.py": "".join(f"{n}\n" for n in range(2100)), ".gitignore": "out/\n.env\n", ".envrc": "true\n"}
    for name, text in (files | {name: f"{name}\n" for name in ("notes", "gone", "run", "logo.png")}).items():
        (folder / name).write_text(text)
    git(folder.parent, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "First")
    (folder / ".env").write_text("API_KEY=hunter2hunter2hunter2\n")
    return folder


def box_for(server, folder, **mount):
    return server.create(mounts=[{"source": str(folder), "target": str(folder), **mount}], workspace=str(folder))


def git_apply(folder, patch, *flags):
    subprocess.run(["git", "apply", "--whitespace=nowarn", *flags], input=patch, cwd=folder, check=True)


def on_a_terminal(server, folder, *args):
    leader, follower = pty.openpty()
    with open(leader, "rb", buffering=0) as screen:
        subprocess.run([*server.program, *args], env=server.env, cwd=folder, stdout=follower, check=True)
        os.close(follower)
        shown = b""
        with contextlib.suppress(OSError):  # which is how Linux ends a terminal
            while data := screen.read(4096):
                shown += data
    return shown.decode()


def test_the_last_run_in_a_live_project_is_a_patch_that_git_takes_back(server, project):
    box = box_for(server, project)
    box.output(f"{WORK}; {TREES}; echo curl >> .envrc; git branch topic; git init -q nested")
    (project / "mine").write_text("the person's\n")
    done = server.cli("diff", cwd=project, text=False)
    patch, notes = stdout_of(done), done.stderr.decode()
    assert patch.count(b"\n") < 80
    assert b"rename to app/src/notes\n" in patch
    assert not any(word in patch for word in (b"mine", b"curl", b"node_modules", b"out/"))
    for note in (
        "out/ (ignored, 3 added)",
        "node_modules/ (generated",
        "+curl",
        "+[core]",
        "apply --trust",
        "branch topic was",
    ):
        assert note in notes
    assert "not shown: 1 path " in notes
    assert "modified main.py  +2 -2\n" in stdout_of(server.cli("diff", "--stat", ".", cwd=project / "src"))
    assert stdout_of(server.cli("diff", "--name-only", "out/2", cwd=project)) == "added    out/2\n"
    assert "Binary content: 9 bytes before, 4 now" in on_a_terminal(server, project, "diff", "logo.png").split("\r\n")
    git_apply(project, patch, "-R")
    assert git(project, "status", "--short", "--", ".", ":!node_modules", ":!nested") == "?? mine\n"


@pytest.mark.anyio
async def test_a_diff_since_a_snapshot_has_the_project_first_and_hides_only_secrets(server, project):
    box = box_for(server, project)
    box.output("echo src/ >> .gitignore; git rm -rq --cached src")
    snapshot = ok(box.post("/snapshots"))["id"]
    box.output("touch src/{a,b,c}.py src/CACHEDIR.TAG; echo 1 > /etc/own; echo MORE=1 >> .env; mkdir .vscode")
    box.output("echo {} > .vscode/tasks.json")
    response = box.get("/diff", snapshot=snapshot, patch=True)
    found = {each["path"].removeprefix(f"{project}/"): each for each in ok(response)["changes"]}
    assert list(found) == [
        *(".vscode/tasks.json", ".env", ".vscode", "src/CACHEDIR.TAG", "src/a.py", "src/b.py", "src/c.py", "/etc/own")
    ]
    assert ("hunter2" in response.text, found[".env"]["no_patch"]) == (False, "it is secret or hidden")
    assert f"the mounted folder {project}" not in response.text
    async with server.mcp() as agent:
        text = text_of(await agent.call_tool("ReadChanges", {"box": box.name}))
    assert f"modified {project}/.gitignore\n" in text
    assert "Use `deskbox diff --all`" in refused(
        box.get("/diff", since="last_run", path="/etc"), 400, "invalid_request"
    )
    refused(box.get("/diff", since="999999"), 404, "not_found")


def test_a_review_is_a_patch_that_git_applies_and_a_missing_patch_fails_the_command(server, project, tmp_path):
    expected = shutil.copytree(project, tmp_path / "expected")
    subprocess.run(["bash", "-c", WORK], cwd=expected, check=True)
    box = box_for(server, project, review=True)
    box.output(f"{WORK}; {TREES}; head -c 9M /dev/zero > huge; git tag v1")
    done = server.cli("diff", cwd=project, text=False)
    assert (done.returncode, b"no patch: added    huge: it is over 8 MiB." in done.stderr) == (1, True)
    assert b"node_modules/ (generated, 3 added)" in done.stderr
    assert b"to apply in git: tag v1 was created" in done.stderr
    patch = server.cli("diff", "node_modules", cwd=project).stdout  # more than one page
    assert patch.count("\n+300000\n") == 3
    fold = next(each for each in ok(box.get("/review"))["changes"] if each["path"].endswith("/out"))
    ok(box.post("/review/apply", seen={fold["path"]: fold["version"]}))
    assert (sorted(path.name for path in (project / "out").iterdir())) == ["1", "2", "3"]
    shutil.rmtree(project / "out")
    git_apply(project, done.stdout)
    assert subprocess.run(["diff", "-r", "--no-dereference", project, expected]).returncode == 0


def test_secrets_and_filtered_files_stay_out_of_a_piped_patch(server, project):
    (project / ".gitattributes").write_text("*.png filter=lfs\n")
    box_for(server, project, review=True).output("echo PORT=1 | tee -a .env logo.png notes")
    done = server.cli("diff", cwd=project, text=False)
    assert (done.returncode, done.stdout.count(b"diff --git"), b"hunter2" in done.stderr) == (1, 1, False)
    assert b"no patch: modified .env: it is a secret file." in done.stderr
    assert b"no patch: modified logo.png: it has a git filter" in done.stderr
    git_apply(project, done.stdout)
    assert (project / "notes").read_text() == "notes\nPORT=1\n"


def test_the_projects_own_box_is_chosen_over_others_that_have_its_folder(server, project):
    box_for(server, project).output("touch theirs")
    own = server.create(name=own_box_name(project), mounts=[{"source": str(project), "target": "/w"}], workspace="/w")
    own.output("touch ours")
    assert stdout_of(server.cli("diff", "--name-only", cwd=project / "src")) == "added    ../ours\n"
    assert f"{own.name} works on {project}" in server.cli("undo", cwd=project.parent).stderr
    taken = json.loads(stdout_of(server.cli("snapshot", "take", "--json", cwd=project)))
    assert [each["id"] for each in ok(own.get("/snapshots"))["snapshots"]][-1:] == [taken["id"]]
    delete_snapshots(server)


def test_the_boxs_own_source_has_a_patch_however_much_else_changed(server, box):
    box.output(
        "mkdir -p node_modules/x src /opt/data; echo code > src/main.py;"
        "for n in $(seq 8); do yes $(printf %099d $n) | head -c 900000 | tee /opt/data/$n > node_modules/x/$n; done"
    )
    first = ok(box.get("/diff", patch=True))
    assert (first["changes"][1]["patch"][-6:], first["truncated"]) == ("+code\n", True)
    whole = json.loads(stdout_of(server.cli("diff", "-b", box.name, "--json")))
    files = [each["path"] for each in whole["changes"] if each["patch"]]
    assert files == ["/workspace/src/main.py", *(f"/opt/data/{n}" for n in range(1, 9))]
    assert (whole["changes"][-1]["folded"]["added"], whole["truncated"]) == (8, False)


def test_a_diff_names_nothing_in_a_hidden_folder(server, project):
    (project / "vault/node_modules").mkdir(parents=True)
    box = server.create(mounts=[{"source": str(project), "target": "/w"}], workspace="/w", hide_paths=["vault"])
    box.start("touch ours; echo ready; cat", keep_stdin_open=True)  # while this runs, every change counts as the box's
    (project / "vault/plans").write_text("x\n")
    text = box.get("/diff", since="last_run", patch=True).text
    assert ("/w/ours" in text, "plans" in text, "node_modules" in text) == (True, False, False)
