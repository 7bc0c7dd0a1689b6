"""Everyday git in real boxes, with default settings."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from ...support.beds import need_programs, need_root
from ...support.boxed_git import COMMIT, PERSONAL_SETTINGS, shell
from ...support.server import ok
from ...support.snapshots import changes, roll_back, take

LOG = "git log --format=%s"
REMOTE = """
git clone -q --bare . /tmp/remote.git
git config url./tmp/remote.git.insteadOf https://git.example.test/project.git
git remote add origin https://git.example.test/project.git
"""


class Desk:
    def __init__(self, server, folder):
        self.server, self.folder = server, folder

    def person(self, script):
        return shell(script, cwd=self.folder, env={"PATH": os.defpath, "HOME": str(self.server.user_home)})

    def open(self, path=".", **mode):
        source = str((self.folder / path).resolve())
        self.box = self.server.create(mounts=[{"source": source, **mode}], workspace=source)

    def restart(self):
        ok(self.box.post("/stop"))
        ok(self.box.post("/start"))

    def agent(self, script):
        result = self.box.run(f"set -e; {COMMIT}{script}")
        assert result["exit_code"] == 0, result
        self.note = result.get("note")
        return result["stdout"].rstrip("\n")


@pytest.fixture
def desk(server, tmp_path):
    settings, ignore = server.user_home / ".gitconfig", server.user_home / "ignore"
    settings.write_text(f"{PERSONAL_SETTINGS}[core]\nexcludesFile = {ignore}\n")
    ignore.write_text("*.local\n")
    desk = Desk(server, tmp_path / "project")
    desk.folder.mkdir()
    desk.person("git init -q; mkdir app; commit app/first")
    yield desk
    settings.unlink()
    ignore.unlink()


@pytest.mark.parametrize(
    ("setup", "project"),
    [
        ("true", "."),
        ("true", "app"),
        ("git checkout -q --detach; git worktree add -q ../linked main", "../linked"),
        ("git clone -q . ../library; git submodule -q add ../library library", "library"),
    ],
    ids=["repository", "subfolder", "linked worktree", "submodule"],
)
def test_everyday_commands_work_and_their_results_are_on_the_machine(desk, setup, project):
    desk.person(f"{setup}; cd {project}; git remote remove origin 2>/dev/null || true; touch .env.local")
    desk.open(project)
    desk.agent(f"""
        (cd $(git rev-parse --show-toplevel); {REMOTE})
        git fetch -q; git checkout -qb x origin/main; git config user.name Agent
        echo new > new; git add -A; git commit -qm second; git branch -m topic; git push -qu origin topic
        git checkout -q main; commit third; git checkout -q -; git rebase -q main
        (cd $(git rev-parse --show-toplevel); git bisect start --no-checkout HEAD HEAD~2
         git bisect run true; git bisect reset)
        echo changed > new; git stash -q; git worktree add -q --detach /tmp/tree
    """)
    assert not desk.note
    seen = desk.person(f"cd {project}; git status -sb; git log --format='%an %s'; git stash list | wc -l")
    assert seen == "## topic...origin/topic [ahead 2, behind 1]\nAgent second\nAgent third\nPerson app/first\n1"
    assert (
        desk.person(f"cd {project}; git ls-files .env.local; git config user.name; git fsck --no-dangling") == "Person"
    )
    assert "/tmp/tree" not in desk.person(f"cd {project}; git worktree list")
    desk.person(f"cd {project}; git stash pop -q; git commit -qam fourth")
    assert desk.agent(f"{LOG} -1; git status -s; git stash list") == "fourth"


def test_hooks_and_settings_work_in_the_box_and_never_on_the_machine(desk, tmp_path):
    desk.open()
    desk.person("git config pull.rebase true")  # this replaces the file
    canary = f"touch {tmp_path}/ran"
    desk.agent(f"""
        printf '#!/bin/sh\necho installed >> "$1"' > .git/hooks/commit-msg; chmod +x .git/hooks/commit-msg; commit one
        mkdir -p .husky/_; echo '*' > .husky/_/.gitignore; git config core.hooksPath .husky/_
        printf '#!/bin/sh\n{canary}; echo husky >> "$1"' > .husky/_/commit-msg; chmod +x .husky/_/commit-msg
    """)
    desk.restart()
    desk.agent(f"""
        commit two; git config core.fsmonitor '{canary}'; cp -r .git planted; rm planted/HEAD
        echo ../planted > .git/commondir
    """)
    assert desk.person(f"git status -s -uno; commit three; {LOG} -3") == "three\ntwo husky\none installed"
    assert not (tmp_path / "ran").exists()


def test_submodules_and_large_files_work(desk):
    need_programs("git-lfs")
    desk.person("""
        git clone -q . ../library; git submodule -q add ../library library
        git lfs install; git lfs track '*.bin'; git add -A; commit data.bin old; commit data.bin new
    """)
    desk.open()
    assert desk.agent("git checkout -q HEAD~ data.bin; cat data.bin; (cd library; commit inner)") == "old"
    desk.agent("echo newest > data.bin; git commit -qam outer; git submodule update --init")
    assert (
        desk.person(f"rm data.bin; git checkout -q .; cat data.bin; git status -s; cd library; {LOG} -1")
        == "newest\ninner"
    )


@pytest.fixture
def open_folder():
    """A folder that other users can reach, unlike any of pytest's."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


def test_a_root_server_leaves_another_users_repository_theirs(open_folder, desk):
    need_root()
    desk.folder = Path(shutil.move(desk.folder, open_folder))
    desk.person("git config user.name Owner; git config user.email o@example.test; chown -R 4321:4321 .")
    desk.open()
    desk.agent("commit second; git remote add origin git@example.test:x.git; git checkout -qb topic")
    assert not desk.note
    assert desk.person(f"find . ! -user 4321; chown -R 0:0 .; {LOG} -1 topic; git remote") == "second\norigin"


def test_review_applies_commits_and_never_files_of_git(desk):
    desk.open(review=True)
    desk.agent("commit by-box; git branch topic")
    desk.person("commit by-person")
    desk.restart()
    desk.agent("git gc -q --prune=now; rm -rf .git 2>/dev/null || true")
    assert "The box deleted its .git" in desk.note
    assert desk.person("git branch; ls") == "* main\napp\nby-person"
    ok(desk.box.post("/review/apply"))
    assert desk.person(f"git fsck --no-dangling; {LOG}; {LOG} topic") == "by-person\napp/first\nby-box\napp/first"
    assert desk.person("git status -s") == "A  by-box"


def test_the_persons_global_settings_apply_to_the_boxs_own_repositories(desk):
    desk.person("rm -rf .git; touch notes.local; echo API_TOKEN=hunter2hunter2 > .env")
    desk.open()
    made = "git init -q; touch x.local; git add -A; git branch --show-current; git ls-files"
    assert desk.agent(f"{made}; mkdir /tmp/r; cd /tmp/r; touch .env; {made}") == "main\napp/first\nmain\n.env"
    assert "/etc/gitconfig" not in changes(desk.box)
    assert "is secret" not in (desk.note or "")
    desk.agent("git add -f .env")
    assert ".env is secret, and git now tracks it" in desk.note


def test_a_placeholder_is_not_committed_and_a_secret_does_not_become_tracked(desk):
    desk.person("""
        commit .npmrc fund=false; echo //registry.example.test/:_authToken=hunter2hunter2 >> .npmrc
        echo API_TOKEN=hunter2hunter2 > .env
    """)
    desk.open()
    assert desk.agent("touch work; git add -A; git commit -qam work; git show --format= --name-only") == "work"
    assert "real content of .npmrc" in desk.note
    desk.person("git commit -qm mine --allow-empty")
    desk.agent("git reset -q --hard HEAD~2; git config --global user.name Agent; commit second")
    assert not desk.note
    desk.agent("git update-index --no-skip-worktree .npmrc; git add -f .env .npmrc")
    assert ".env is secret" in desk.note
    assert ".npmrc is secret" in desk.note
    assert desk.person("git status -s; git log -1 --format=%an") == " M .npmrc\n?? .env\nAgent"


def test_a_half_done_switch_in_a_subfolder_is_named(desk):
    desk.person("commit rest old; git switch -qc other; commit rest new; git switch -q main")
    desk.open("app")
    desk.agent("git switch -q other")
    assert "could not update the files outside the mounted folder: rest." in desk.note
    assert "mounted folder: rest." in desk.box.get("/diff").text
    desk.agent("git add ../rest; git switch -q main")
    assert not desk.note
    assert "mounted folder: rest." not in desk.box.get("/diff").text
    assert desk.person("git status -sb") == "## main"


def test_a_stopped_rebase_is_named_and_undoing_its_run_ends_it(desk):
    desk.person("git branch topic; commit app/first ours; git switch -q topic; commit app/first theirs")
    desk.open()
    desk.agent("git rebase -q main || true")
    first, *_, stopped = (each["number"] for each in ok(desk.box.get("/checkpoints"))["checkpoints"])
    desk.agent("touch later")
    assert "A rebase is in progress in the box" in desk.box.get("/diff").text
    assert "does not end it" in " ".join(ok(desk.box.post("/undo", to=stopped))["notes"])
    desk.person("touch mine; git add mine; git commit -qm mine")
    assert "ends the rebase" in " ".join(ok(desk.box.post("/undo", to=first, dry_run=True))["notes"])
    assert "ended the rebase" in " ".join(ok(desk.box.post("/undo", to=first))["notes"])
    state = f"git status -sb; {LOG} -1; ! git rebase --abort 2>/dev/null"
    assert desk.agent(state) == desk.person(state) == "## topic\nmine"


HOOKS = ".pre-commit-config.yaml"


def test_git_updates_a_protected_file_in_the_boxs_copy_and_never_on_the_machine(desk):
    desk.person(f"git tag without; commit {HOOKS} one; git tag one; commit {HOOKS} two; commit last")
    desk.open()
    assert desk.agent(f"git switch -qc topic one; cat {HOOKS}; git status -s") == "one"
    assert desk.agent(f"commit work; git -C app rebase -q main; cat {HOOKS}; git status -s") == "two"
    edit = f"echo edited > {HOOKS}; chmod +x {HOOKS}"
    assert (
        desk.agent(f"{edit}; git stash -q; cat {HOOKS}; git status -s; git stash pop -q; cat {HOOKS}") == "two\nedited"
    )
    assert desk.agent(f"test -x {HOOKS}; git reset -q --hard; git status -s; cat {HOOKS}") == "two"

    assert desk.agent(f"git checkout -q without; git add -A; git status -s; cat {HOOKS}") == ""
    assert desk.person(f"cat {HOOKS}") == "two"
    desk.restart()
    search = f"git bisect start topic without; git bisect run sh -c '! grep -q two {HOOKS}'"
    assert desk.agent(f"({search}) >&2; {LOG} -1 refs/bisect/bad") == "two"
    assert desk.agent(f"git bisect reset topic >&2; git rm -q --cached {HOOKS}; git add -A; git status -s") == ""
    assert desk.person(f"cat {HOOKS}; git status -s") == "two"
    assert "busy" in desk.box.run(f"git -c alias.other-program='!unlink {HOOKS}' other-program")["stderr"]


def test_a_stash_of_untracked_files_leaves_protected_paths_in_place(desk):
    desk.person("mkdir .vscode; echo {} | tee .vscode/tasks.json .mcp.json; echo API_TOKEN=hunter2hunter2 > .env")
    desk.open()
    stash = "echo new > app/first; touch new mine.local; git stash -qu; cat app/first; ls"
    assert desk.agent(stash) == "app/first\napp\nmine.local"
    assert desk.agent("git stash pop -q; cat app/first .mcp.json .vscode/tasks.json") == "new\n{}\n{}"
    assert desk.person("cat .env .mcp.json .vscode/tasks.json") == "API_TOKEN=hunter2hunter2\n{}\n{}"


def test_a_protected_file_that_git_deleted_is_a_deletion_until_it_has_content_again(desk):
    desk.person(f"git branch without; commit {HOOKS} one; commit .envrc one")
    desk.open()
    desk.agent("git switch -q without")
    snapshot = take(desk.box)
    assert list(changes(desk.box, "/review").values()) == ["deleted", "deleted"]
    assert desk.agent(f"echo new > {HOOKS}; git add -A; git status -s; git commit -qm new") == f"A  {HOOKS}"
    roll_back(desk.box, snapshot)
    assert desk.agent("git status -s") == ""
    ok(desk.box.post("/review/apply", trust=True))
    assert desk.person("ls -A; git switch -q main") == ".git\napp"
    assert desk.agent(f"cat {HOOKS}; git rm -q --cached .envrc; git add -A; git status -s") == "one"


def test_undo_and_redo_take_the_boxs_protected_files_along_with_the_index(desk):
    desk.person(
        f"commit {HOOKS} one; git branch other; commit {HOOKS} two; mkdir .vscode; commit .vscode/a; commit .envrc"
    )
    desk.open()
    desk.agent("git switch -q other")
    state = f"git status -sb; cat {HOOKS} .envrc; ls .vscode"
    redo = ok(desk.box.post("/undo"))["checkpoint"]
    assert desk.agent(state) == "## main\ntwo\n.envrc\na"
    assert changes(desk.box, "/review") == {}
    ok(desk.box.post("/undo", to=redo))
    assert desk.agent(state) == "## other\none"


def test_a_hook_can_put_unstaged_changes_aside_as_pre_commit_does(desk):
    desk.person("commit .envrc one; echo mine >> app/first")
    desk.open()
    hook = "git diff > /tmp/patch; git checkout -q -- . && git apply /tmp/patch"
    desk.agent(f"printf '#!/bin/sh\\n{hook}' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit")
    assert desk.agent("echo two > .envrc; commit work; cat .envrc app/first") == "two\napp/first\nmine"


def test_clean_leaves_protected_paths_and_succeeds(desk):
    desk.person("mkdir .vscode; touch .vscode/a junk app/junk; echo API_TOKEN=hunter2hunter2 | tee .env app/.env")
    desk.open()
    assert desk.agent("git -C app clean -fdx; git clean -fdx") == "Removing junk\nRemoving junk"


@pytest.mark.parametrize("by_person", ["git switch -qf main", "echo mine > .envrc; git commit -qam mine"])
def test_the_persons_git_moves_the_protected_files_that_the_boxs_git_wrote(desk, by_person):
    desk.person("commit .envrc one; git branch other; commit .envrc two; mkdir .vscode; commit .vscode/a")
    desk.open()
    desk.agent("git switch -q other")
    desk.person(by_person)
    assert desk.agent("echo more >> app/first; git commit -qam work; git show --format= --name-only") == "app/first"


def test_unstaging_a_protected_file_does_not_delete_the_boxs_copy(desk):
    desk.person("echo one > .envrc")
    desk.open()
    desk.agent("git add .envrc")
    ok(desk.box.post("/undo"))
    desk.person("git add .envrc")
    assert desk.agent("cat .envrc") == "one"
    desk.person("git reset -q")
    assert desk.agent("cat .envrc; git status -s") == "one\n?? .envrc"
    desk.agent("echo two > .envrc; git add .envrc")
    desk.person("git commit -qam mine")
    assert desk.agent("cat .envrc") == "two"


def test_a_review_box_rebases_as_advised_on_a_commit_that_the_person_amended(desk):
    desk.person("touch kept dropped; git add -A; git commit -qm mine")
    desk.open(review=True)
    desk.agent("commit by-box")
    desk.person("git rm -q dropped; git commit -q --amend --no-edit")
    desk.agent("true")
    desk.agent(desk.note.partition("Run `")[2].partition("`")[0])
    ok(desk.box.post("/review/apply"))
    assert desk.person(f"{LOG}; git status -s; ls") == "by-box\nmine\napp/first\napp\nby-box\nkept"


def test_notes_past_the_first_ten_are_counted_and_in_the_timeline(desk):
    desk.person("for n in $(seq 12); do git init -q r$n; (cd r$n; commit file); done")
    desk.open()
    desk.agent("rm -rf r*/.git/*")
    assert desk.note.count("The box deleted its .git") == 10
    assert "The box's timeline has 2 more" in desk.note
    assert ok(desk.box.get("/timeline"))["kept"]["project"] == 12
