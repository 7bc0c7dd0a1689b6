"""Which paths of a real folder are protected, and what the person's git does with what a box left there."""

import os
import shutil
import subprocess

import pytest

from deskbox.projects.protection.origins import Origins
from deskbox.projects.protection.protections import Protections

from ...support.git import git

TOKEN = "ghp" + "_" + "aB3dE5" * 6


class Project:
    def __init__(self, top):
        self.path, self.state, self.ran, self.now = top / "project", top / "state", top / "ran", None
        self.canary = f"#!/bin/sh\ntouch {self.ran}\n"
        self.path.mkdir()
        self.git("init", "-q")
        self.git("commit", "-q", "--allow-empty", "-m", "first")

    def git(self, *args):
        return git(self.path, *args)

    def sh(self, script):
        subprocess.run(["sh", "-ec", script], cwd=self.path, check=True, capture_output=True)

    def write(self, files, mode=0o755):
        for path, text in files.items():
            (self.path / path).parent.mkdir(parents=True, exist_ok=True)
            (self.path / path).write_text(text)
            (self.path / path).chmod(mode)

    def start(self, by_box=False, **options):
        if self.now:
            self.now.end_run(by_box=by_box)
            self.now.close()
        options = {"hide": [], "share": [], "is_live": True, "writable_git": False} | options
        self.now = Protections(str(self.path), self.state, lambda: None, **options)
        self.now.update(by_box=by_box)
        return self.now

    def update(self, by_box):
        assert self.now.has_changes
        return " ".join(self.now.update(by_box=by_box))


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    project = Project(tmp_path)
    yield project
    project.now.close()


def test_what_is_guarded_and_what_is_ordinary_work(project):
    ordinary = [".devcontainer/devcontainer.json", "data/sitecustomize.py", "tests/fixtures/.vscode/tasks.json"]
    project.write(dict.fromkeys([*ordinary, ".env.example", "node_modules/a/.env", "src/main.py", ".npmrc"], "A=1\n"))
    project.write(dict.fromkeys([".vscode/tasks.json", "deskbox.toml", ".claude/settings.json", "api/.env"], "A=1\n"))
    project.write({".claude/worktrees/a/main.py": "", ".cursor/mcp.json": '{"token": "a"}', ".envrc": "export KEY=a"})
    project.write({".gitignore": "node_modules", "api/pyvenv.cfg": "", "tools/idea/a.xml": "", "conf/dev": "KEY=a"})
    project.sh("ln -s tools/idea .idea; ln -s conf/dev .env")
    now = project.start()
    run_unasked = [".vscode", "deskbox.toml", ".claude/settings.json", ".cursor", ".envrc", "tools/idea"]
    secret = ["api/.env", ".cursor/mcp.json", "conf/dev"]
    assert now.guarded == dict.fromkeys(run_unasked, "run_unasked") | dict.fromkeys(secret, "secret")
    assert all(map(now.is_secret, [*secret, ".envrc", "gone/.env"]))
    assert not any(map(now.is_secret, [".npmrc", "node_modules/a/cacert.pem", "deskbox.toml"]))
    assert now.hazard("tools/idea/a.xml", None).runs_automatically
    assert now.hazard(".claude/worktrees/a/main.py", None) is None

    project.write({"src/main.py": "edited", "src/new.py": "", "node_modules/b/index.js": ""})
    project.git("add", "src")
    assert not now.has_changes
    project.sh("cp api/.env draft; mv draft api/.env")
    project.update(by_box=True)
    assert now.guarded["api/.env"] == "secret"
    project.write({".npmrc": "_authToken=a"})
    project.update(by_box=False)
    assert now.guarded[".npmrc"] == "secret"


def test_what_the_box_makes_to_be_run_is_told_and_covered_from_the_next_run(project):
    project.write({"editor/tasks.json": ""})
    project.sh("ln -s editor .zed")
    now = project.start()
    project.sh("mkdir .vscode other; ln -sfn other .zed")
    notices = project.update(by_box=True)
    assert ".vscode was created" in notices
    assert ".zed was replaced" in notices
    assert ".vscode" not in now.guarded
    now.set_running(True)
    project.update(by_box=False)
    assert set(now.guarded) == {".vscode", "other"}


def test_a_secret_is_shared_only_if_its_content_is_in_the_repository(project):
    project.write({".env.test": "PASSWORD=test\n", ".env.crlf": "PASSWORD=test\r\n"})
    project.git("add", ".env.test")
    project.write({".env": "PASSWORD=real\n"})
    project.git("add", "--intent-to-add", ".env")
    project.sh("cp .env guess; git add guess")
    now = project.start()
    assert list(now.guarded) == [".env"]
    project.write({".env.test": "PASSWORD=mine\n"})
    project.update(by_box=False)
    assert now.redact(".env.test", b"PASSWORD=mine\n") == b"PASSWORD=deskbox-hidden-PASSWORD\n"


def test_a_file_that_is_copied_for_review_before_the_next_update_is_judged_as_it_is_now(project):
    project.write({".env.test": "PASSWORD=test\n"})
    project.git("add", ".env.test")
    now = project.start(is_live=False)
    project.write({".env.test": "PASSWORD=mine\n", ".env.same": "PASSWORD=test\n"})
    assert (now.is_secret(".env.test"), now.is_secret(".env.same")) == (True, False)


def test_the_boxs_own_secret_stays_uncovered_until_the_person_changes_it(project):
    project.write({".env": "KEY=real\n"})
    project.start()
    project.write({"a/.env": "KEY=made-up\n", "b/.env": f"KEY={TOKEN}\n", ".env~": "KEY=real\n"})
    project.write({".env.bak": "KEY=deskbox-hidden-KEY\n"})
    project.update(by_box=True)
    assert set(project.now.guarded) == set(project.start().guarded) == {".env", ".env~", "b/.env"}
    project.write({"a/.env": "KEY=real\n"})
    project.update(by_box=False)
    assert "a/.env" in project.now.guarded


def test_a_secret_stays_one_when_its_folder_is_renamed_or_made_to_look_generated(project):
    project.write({"api/conf/.env": "KEY=real\n"})
    project.start()
    project.sh("mv api web")
    project.update(by_box=True)
    assert project.now.guarded == {"web/conf/.env": "secret"}
    project.write({"web/CACHEDIR.TAG": ""})
    assert project.start(by_box=True).guarded == {"web/conf/.env": "secret"}


def test_the_owners_lists(project):
    names = ["a/data/x.csv", "a/data/README", "b/dump.sql", ".env", ".vscode/tasks.json", ".vscode/settings.json"]
    project.write(dict.fromkeys([*names, "private/.env", "node_modules/a/b", "hooks/pre-commit"], "KEY=a"))
    project.git("config", "core.hooksPath", "hooks")
    hide = ["a/data/", "*.sql", "private", "node_modules/a/b"]
    now = project.start(hide=hide, share=[".env", "!private/.env", "settings.json", "README", "hooks"])
    hidden = ["a/data/x.csv", "b/dump.sql", "private", "node_modules/a/b"]
    assert now.guarded == dict.fromkeys(hidden, "hidden") | dict.fromkeys(
        [".vscode/tasks.json", "hooks"], "run_unasked"
    )
    assert now.pinned == [".vscode", "a", "a/data", "b", "node_modules", "node_modules/a"]
    assert now.is_secret("private/.env")
    assert now.redact("b/dump.sql", b"rows") == b""
    assert not now.is_secret(".env")


def test_what_the_projects_git_runs_is_guarded_and_followed(project):
    project.write(dict.fromkeys(["bin/monitor", "bin/clean.py", "bin/hook", "bin/other", "conf/git"], ""))
    project.sh("""
        git config core.fsmonitor bin/monitor; git config filter.x.clean 'python3 bin/clean.py %f'
        git config include.path ../conf/git; ln -s ../../bin/hook .git/hooks/pre-push""")
    now = project.start()
    assert set(now.guarded) == {"bin/monitor", "bin/clean.py", "bin/hook", "conf/git"}
    assert now.hazard("bin/hook", None).runs_automatically
    assert now.hazard("bin", "elsewhere").runs_automatically
    for step in ("mv bin/monitor bin/monitor~", "echo saved > bin/monitor"):
        project.sh(step)
        assert project.update(by_box=True) == ""
    assert "bin/monitor" in now.guarded
    for scope, hooks in (("--global", "tools/global"), ("--local", "tools/local")):
        project.git("config", scope, "core.hooksPath", hooks)
        project.update(by_box=True)
        assert now.guarded[hooks] == "run_unasked"
        assert "tools" in now.pinned
    project.git("clean", "-fdq", "tools")
    project.update(by_box=False)
    assert os.listdir(project.path / "tools/local") == []
    assert "tools/local" not in project.start(writable_git=True).guarded


@pytest.mark.parametrize(
    ("setup", "by_box"),
    [
        ("git config include.path ../local/git", "mkdir local; git config -f local/git core.fsmonitor ./canary"),
        ("git config include.path ../local/git", "mkdir x; git config -f x/git core.fsmonitor ./canary; ln -s x local"),
        ("git config core.fsmonitor bin/monitor", "mkdir bin; cp canary bin/monitor"),
        ("git config core.hooksPath .", "cp canary pre-commit"),
        ("mkdir a; ln -s a h; git config core.hooksPath h", "mkdir b; cp canary b/pre-commit; ln -sfn b h"),
        ("mkdir a; ln -s a h; git config core.hooksPath h", "rm h; mkdir h; cp canary h/pre-commit"),
    ],
)
def test_what_cannot_be_covered_is_moved_aside(project, setup, by_box):
    project.write({"canary": project.canary})
    project.sh(setup)
    project.start()
    project.sh(by_box)
    assert "was moved to" in project.update(by_box=False)  # as a box that pretends to be idle
    project.git("commit", "--allow-empty", "-m", "second")
    assert not project.ran.exists()


TRAPS = {
    "config": "git -C $R config core.fsmonitor $C",
    "hook": "cp $C $R/.git/hooks/pre-commit",
    "hooks-link": "mkdir h; cp $C h/pre-commit; rm -r $R/.git/hooks; ln -s $PWD/h $R/.git/hooks",
    "config-link": "cp $R/.git/config c; git config -f c core.fsmonitor $C; ln -sf $PWD/c $R/.git/config",
    "config.worktree": "cd $R; git config extensions.worktreeConfig true; git config --worktree core.fsmonitor $C",
    "stale-lock": "git -C $R config core.fsmonitor $C; touch $R/.git/config.lock",
    "commondir": "cp -r $R/.git c; rm c/HEAD; git config -f c/config core.fsmonitor $C; echo $PWD/c >$R/.git/commondir",
    "git-file": "mv $R/.git .git/d; git config -f .git/d/config core.fsmonitor $C; echo gitdir: $PWD/.git/d >$R/.git",
    "git-link": "mv $R/.git d; git config -f d/config core.fsmonitor $C; ln -s $PWD/d $R/.git",
    "module": "cd $R; git -c protocol.file.allow=always submodule add -q $OLDPWD m; git -C m config core.fsmonitor $C",
}


@pytest.mark.parametrize(("trap", "top"), [*((trap, "lib") for trap in TRAPS), ("config", "node_modules/a/b")])
def test_a_repository_that_the_box_made_runs_nothing_on_the_machine(project, trap, top):
    project.write({"canary": project.canary})
    now = project.start()
    project.git("clone", "-q", ".", top)
    assert project.update(by_box=True) == ""
    project.sh(f"R={top} C=$PWD/canary; {TRAPS[trap]}")

    def use_git():
        git(project.path / top, "status")
        git(project.path / top, "commit", "--allow-empty", "-m", "second")

    use_git()
    project.ran.unlink()  # the trap works
    assert top in project.update(by_box=True)
    use_git()
    project.git("add", "-A")
    project.git("status")
    assert not project.ran.exists()
    now.update(by_box=True)
    assert not now.has_changes
    assert project.start().dot_gits == [".git"]


def test_the_persons_repositories_are_left_as_they_are(project):
    project.git("clone", "-q", ".", "old")
    project.sh("git -C old config alias.a status")
    now = project.start()
    project.sh("mv old moved")
    project.git("submodule", "add", "-q", str(project.path), "module")
    project.git("worktree", "add", "-q", "tree")
    project.sh("mv tree/.git pointer; touch tree/.git")  # as git has it for a moment
    assert project.update(by_box=True) == ""
    project.sh("cat pointer > tree/.git")
    assert project.update(by_box=True) == ""
    project.git("clone", "-q", ".", "idle")
    assert project.update(by_box=False) == ""
    assert now.awaits_restart
    assert project.start().dot_gits == [".git", "idle/.git", "module/.git", "moved/.git", "tree/.git"]
    assert git(project.path / "moved", "config", "alias.a") == "status\n"


def test_a_repository_of_the_whole_project_is_the_persons_from_the_next_run(project):
    shutil.rmtree(project.path / ".git")
    now = project.start()
    project.git("init", "-q")
    project.update(by_box=True)
    assert now.dot_gits == []
    assert project.start().dot_gits == [".git"]


def test_what_a_box_made_while_no_server_ran_is_purged(project):
    project.start().close()
    project.now = None
    project.sh(f"git init -q lib; mkdir lib/.git/logs; ln -s {project.ran} lib/.git/logs/HEAD")
    assert project.start().dot_gits == [".git"]
    assert project.start().dot_gits == [".git", "lib/.git"]
    git(project.path / "lib", "commit", "--allow-empty", "-m", "mine")
    assert not project.ran.exists()


def test_a_folder_that_is_renamed_under_a_running_box_is_still_in_its_reach(project, tmp_path):
    origins = Origins(tmp_path / "origins.json")
    running = project.start(origins=origins)
    project.path, project.state, project.now = project.path.rename(tmp_path / "renamed"), tmp_path / "other", None
    project.git("init", "-q", "lib")
    assert project.start(origins=origins).dot_gits == [".git"]
    running.close()
