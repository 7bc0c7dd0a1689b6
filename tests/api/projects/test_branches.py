"""A box for each branch: its private checkout, and its commits coming back."""

# ruff: noqa: F811

import json

import pytest

from deskbox.base.home import Home
from deskbox.cli import branches
from deskbox.client.rest import RestClient

from ...support.beds import eventually
from ...support.server import Box, ok, refused
from ...support.snapshots import delete_snapshots, roll_back, take
from .test_git_in_boxes import LOG, Desk, desk  # noqa: F401

PERSONS_STATE = "git status -sb; git diff; git diff --cached; git stash list; git rev-parse HEAD; ls -A"


class Branch(Desk):
    def __init__(self, project, name):
        super().__init__(project.server, project.folder)
        self.project, self.name = project, name
        self.reopen()

    def reopen(self):
        opened = ok(self.project.box.post("/branches", branch=self.name))
        self.box = Box(self.server, opened["box"])
        return " ".join(opened["notes"])

    def finish(self):
        return "\n".join(branches.finish(RestClient(Home(self.server.home)), self.box.id))

    def delete(self):
        return self.box.request("DELETE", params={"discard": False})


@pytest.fixture
def project(desk):
    desk.person("commit .gitignore .venv; commit file")
    desk.open()
    yield desk
    delete_snapshots(desk.server)


def test_two_branches_work_at_once_and_leave_the_persons_checkout_alone(project):
    project.person("""
        echo stashed > file; git stash -q; echo staged > file; git add file; echo edited > app/first; echo new > new
        mkdir .venv node_modules; echo a > .venv/a; echo b > node_modules/b; echo API_TOKEN=0123456789abcdef > .env
    """)
    project.agent("echo installed > ~/tool")
    sleeper, before = project.box.start("echo; sleep 600"), project.person(PERSONS_STATE)
    one, two = Branch(project, "one"), Branch(project, "feature/two")
    assert one.agent("git status -sb; pwd") == f"## one\n{project.folder}"
    assert one.agent("cat file app/first .venv/a node_modules/b ~/tool; test ! -e new") == (
        "file\napp/first\na\nb\ninstalled"
    )
    assert one.agent("cat .env").startswith("API_TOKEN=deskbox")
    one.agent("commit one; git tag v1; git branch -qf main; git stash drop -q; git remote add x https://example.test/x")
    two.box.start("echo; echo two > two; git add two; git commit -qm two; sleep 600")
    eventually(lambda: project.person(f"{LOG} -1 feature/two") == "two")
    assert project.person(f"{LOG} -2 one; git tag; git remote") == "one\nfile"
    assert project.person(PERSONS_STATE) == before
    assert ok(project.box.get(f"/processes/{sleeper['id']}"))["exit_code"] is None
    assert branches.open_branch(RestClient(Home(project.server.home)), project.box.id, "one")["id"] == one.box.id
    project.person("git commit -qm mine")
    assert two.agent(f"{LOG} -1 main; {LOG} -1 one; git status -sb; cat file") == "mine\none\n## feature/two\nfile"


def test_the_end_of_a_run_commits_what_is_left_and_names_what_runs_unasked(project):
    work = Branch(project, "work")
    assert work.finish() == ""
    work.agent("""commit a "$(printf 'red \\033[31m')"; git switch -qc own; echo x > .envrc; rm file""")
    work.agent("mkdir -p new/__pycache__ env; touch new/__pycache__/a.pyc env/pyvenv.cfg env/python")
    refused(work.delete(), 409, "in_use")
    lines = work.finish()
    assert "2 commits came back on work:" in lines
    assert "red ?[31m" in lines
    assert "unasked: .envrc\n" in lines
    assert "git merge work" in lines
    assert project.person("git diff --name-status main work") == "A\t.envrc\nA\ta\nD\tfile"
    assert work.finish() == ""

    work.agent("echo later > a; git stash -q")
    assert "a stash, kept as refs/deskbox/" in work.finish()
    refused(work.delete(), 409, "in_use")
    work.agent("git stash drop -q")
    assert work.delete().is_success
    assert project.person("git for-each-ref refs/deskbox/pinned; git fsck --no-dangling") == ""


def test_a_repository_that_the_agent_made_stays_in_the_box(project):
    work = Branch(project, "work")
    work.agent("git init -q added; (cd added; commit a); git add added; git commit -qm added")
    work.agent("git init -q 'new one'; touch 'new one/b' rest")
    assert "their files: added, new one." in work.finish()
    assert project.person("git diff --name-only main work") == "added\nrest"
    work.agent("rm -rf 'new one'")
    assert "their files: added." in work.finish()
    refused(work.delete(), 409, "in_use")
    work.agent("rm -rf added/.git; git rm -q --cached added")
    assert "stay in the box" not in work.finish()
    assert work.delete().is_success


def test_the_warning_covers_symlinks_and_the_oldest_of_many_commits(project):
    project.person("git config core.hooksPath tools/hooks; mkdir -p tools/hooks; commit tools/hooks/readme")
    work = Branch(project, "work")
    work.agent(r"""
        git rm -qr tools; ln -s app tools; ln -s /etc out; ln -s file near; git add -A; git commit -qm links
        empty() { printf 'commit refs/heads/work\ncommitter A <a@example.test> 0 +0000\ndata 0\n'; }
        { empty; echo "from $(git rev-parse HEAD)"; for i in $(seq 10000); do empty; done; } | git fast-import --quiet
    """)
    lines = work.finish()
    assert "unasked: out, tools\n" in lines
    assert "10,002 commits came back" in lines


def test_an_unfinished_merge_is_not_committed(project):
    work = Branch(project, "work")
    project.person("commit file mine")
    work.agent("commit file boxs; git merge -q main || true")
    assert "stay in the box, as a merge is in progress" in work.finish()
    assert project.person("git show work:file") == "boxs"


def test_a_short_run_does_not_commit_under_an_agent_that_is_at_work(project):
    work = Branch(project, "work")
    ok(work.box.post("/runs/begin", name="agent"))
    ok(work.box.post("/terminals", name="agent", command="sleep 600"))
    work.agent("echo half > done")
    assert "another run is still at work" in work.finish()
    assert project.person(f"{LOG} -1 work") == "file"


def test_what_the_person_does_to_the_branch_loses_nothing(project):
    project.person("git switch -qc work; commit earlier; git switch -q main")
    work = Branch(project, "work")
    work.agent("test -e earlier; commit first")

    project.person("git worktree add -q ../linked work")
    work.agent("commit second")
    assert project.person("git -C ../linked status -s") == ""
    assert "you have it checked out" in work.finish()
    project.person("cd ../linked; commit mine")
    lines = work.finish()
    assert "you have moved it too" in lines
    refused(work.delete(), 409, "in_use")
    project.person(
        f"cd ../linked; {lines[lines.index('git merge') :]} -q; cd ../project; git worktree remove ../linked"
    )
    work.reopen()
    assert work.agent("cat mine second; git status -s") == "mine\nsecond"

    project.person("git switch -q work")
    work.agent("commit waits; commit too")
    project.person("git switch -q main")
    eventually(lambda: project.person(f"{LOG} -1 work") == "too")

    project.person("git branch -f work main")
    work.agent("commit third")
    assert project.person(f"{LOG} -1 work") == "file"
    work.agent(work.note.split("`")[1])
    assert project.person(f"{LOG} -2 work") == "third\nfile"

    project.person("git branch -qD work; git reflog expire --expire=now --all; git gc -q --prune=now")
    work.agent("commit fourth")
    assert project.person(f"{LOG} -2 work") == "fourth\nthird"
    project.person("git branch -qD work")
    assert "starts anew" in work.reopen()
    assert work.agent(f"{LOG} -1; ls") == "file\napp\nfile"


def test_diff_undo_and_rollback_cover_the_boxs_checkout_and_its_branch(project):
    project.person("echo uncommitted > file")
    work = Branch(project, "work")

    def cli(*args):
        return project.server.cli(*args, "-b", work.box.name, cwd=project.folder).stdout

    assert "nothing to undo" in cli("undo", "-y")
    work.agent("commit a")
    snapshot = take(work.box)
    ok(work.box.post("/runs/begin"))
    work.agent("commit b; echo c > file")
    assert cli("diff", "--name-only").split() == ["added", "b", "modified", "file"]
    undone = json.loads(cli("undo", "-y", "--json"))
    assert work.agent("git status -s; ls; cat file") == "a\napp\nfile\nfile"
    assert project.person(f"{LOG} -1 work; cat file") == "a\nuncommitted"
    cli("undo", "-y", "--to", undone["checkpoint"])
    assert project.person(f"{LOG} -1 work") == "b"
    assert work.agent("git status -s") == " M file"
    roll_back(work.box, snapshot)
    assert work.agent("git status -s; ls") == "a\napp\nfile"
    assert project.person(f"{LOG} -1 work") == "a"
    refused(work.box.post("/review/apply"), 400, "invalid_request")


def test_the_command_runs_on_a_branch_and_sums_up(desk):
    script = "git branch --show-current; echo 'use flake' > .envrc"
    done = desk.server.cli("run", "--branch", "fix/login", "--", "sh", "-c", script, cwd=desk.folder)
    assert (done.returncode, done.stdout) == (0, "fix/login\n"), done.stderr
    assert "1 commit came back on fix/login:" in done.stderr
    assert desk.person("git show fix/login:.envrc; git status -sb") == "use flake\n## main"
    box = done.stderr.split()[-1]
    assert "+use flake" in desk.server.cli("diff", "-b", box, cwd=desk.folder).stdout
    assert desk.server.cli("rm", box).returncode == 0


def test_a_submodules_commits_are_kept_and_its_uncommitted_changes_named(desk):
    desk.person("git clone -q . ../library; git submodule -q add ../library library; git commit -qm library")
    desk.person("cd library; commit mine; echo edited > app/first; echo new > new")
    desk.open()
    work = Branch(desk, "work")
    assert work.finish() == ""
    work.agent("cd library; commit boxs; echo more > boxs")
    lines = work.finish()
    assert "a detached HEAD in library, kept as refs/deskbox/" in lines
    assert "as a submodule has changes" in lines
    assert desk.person(f"git -C library log --format=%s -1 $(git rev-parse work:library); cd library; {LOG} -1") == (
        "boxs\nmine"
    )


def test_a_subfolders_branch_takes_nothing_from_the_rest_of_the_persons_checkout(desk):
    desk.person("commit outside; echo edited > outside; echo new > new")
    desk.open("app")
    work = Branch(desk, "work")
    work.agent("echo x > second; git add -A; git commit -qam second")
    work.agent("echo y > third; rm -rf ../.git/* || true")
    work.finish()
    assert desk.person("git diff --name-only main work") == "app/second\napp/third"


def test_a_branchs_box_follows_the_projects_settings(project):
    ok(project.box.request("PUT", "/network", json={"mode": "allowlist", "allow": ["a.test", "b.test"]}))
    work = Branch(project, "work")
    info = ok(work.box.get())
    assert (info["labels"]["deskbox.branch"], info["idle_timeout_seconds"]) == ("work", 1800)
    ok(work.box.request("PUT", "/network", json={"allow": ["a.test", "b.test", "own.test"]}))
    ok(project.box.request("PUT", "/network", json={"allow": ["b.test", "c.test"]}))
    assert ok(work.box.get("/network"))["allow"] == ["b.test", "c.test", "own.test"]
    secret = {"value": "0123456789", "hosts": ["b.test"], "boxes": [project.box.id]}
    ok(project.server.owner.put("/v1/secrets/branch-key", json=secret))
    try:
        assert work.agent("echo $BRANCH_KEY").startswith("deskbox_")
    finally:
        project.server.owner.delete("/v1/secrets/branch-key")
    assert work.agent("echo $BRANCH_KEY") == ""


def test_what_cannot_be_a_branch_is_refused(desk, tmp_path):
    def error(name, status, code):
        return str(refused(desk.box.post("/branches", branch=name), status, code))

    desk.person("git branch feature; git worktree add -q ../linked")
    desk.open()
    for name in ("", "a b", "-f", "a..b", "HEAD", "refs/heads/x", "x.lock", "x/", "é" * 200):
        assert "cannot be the name" in error(name, 400, "invalid_request")
    assert f"checked out in {desk.folder}" in error("main", 409, "in_use")
    assert f"checked out in {tmp_path}/linked" in error("linked", 409, "in_use")
    assert "beside feature" in error("feature/x", 409, "already_exists")
    refused(desk.box.post("/branch/finish"), 400, "invalid_request")
    desk.person("mkdir ../plain; git init -q ../empty")
    desk.open("../plain")
    assert "no git repository" in error("x", 400, "invalid_request")
    desk.open("../empty")
    assert "no commit" in error("x", 400, "invalid_request")
