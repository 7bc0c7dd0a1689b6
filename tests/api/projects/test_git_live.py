"""Git's state crossing between a box and the folder that it has live."""

import os
import time

import pytest

from deskbox.projects.files.folder import Folder
from deskbox.projects.git.locks import locked

from ...support.boxed_git import Project

STATE = "git for-each-ref refs/heads refs/tags refs/remotes; git stash list; git status -sb; git ls-files -s"
KEPT = "git for-each-ref refs/deskbox --format='%(subject)'"


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path, monkeypatch)
    project.run("git init -q; commit first")
    yield project
    project.close()


def assert_same(project, box):
    assert box.run(STATE) == project.run(STATE)
    assert "error" not in project.run("git fsck --full 2>&1")


STEPS = [
    "mkdir -p 'a dir'; echo 1 > 'a dir/ü\tx'; ln -s first link; git add -A",
    "git commit -qm second; git tag -a v1 -m one; git notes add -m note",
    "git checkout -qb topic; commit third; git mv first moved; echo new > planned; git add -N planned",
    "git commit -qam fourth; git branch -m topic/renamed; git checkout -q --detach; commit loose",
    "git checkout -q main; git gc -q; git branch -D topic/renamed; git tag -d v1; git branch topic",
    "git branch -m topic topic/inner",
    "for n in 1 2 3; do echo $n > first; git stash -q -m stash$n; done",
    "git stash drop -q 'stash@{1}'; git commit -q --amend -m amended",
    "git stash clear; git update-index --split-index; git update-index --chmod=+x first",
    "git update-index --index-version 4; git checkout -q --orphan fresh; git rm -qrf 'a dir'",
]


@pytest.mark.parametrize("actor", ["box", "person"])
def test_what_one_side_does_the_other_has_when_the_command_returns(project, actor):
    box = project.box()
    for step in STEPS:
        (box if actor == "box" else project).run(step)
        assert box.notices == ""
        on_the_machine = project.run(STATE)
        assert box.run(STATE) == on_the_machine, step
    assert_same(project, box)
    kept = {"third", "fourth", "loose", "one", *(f"On main: stash{n}" for n in "123")}
    assert set(project.run(KEPT).splitlines()) == (kept if actor == "box" else set())


def test_a_command_that_changes_nothing_leaves_nothing_to_do(project):
    os.utime(project.path / "first", (1, 1))
    box = project.box()
    box.run("git status; commit second; touch -d @1 second; git status")
    box.sync()
    box.run_unsynced("git status; git log; git diff")
    assert not box.repositories.has_changes
    assert "deskbox: from the box box0" in project.run("git reflog")
    assert project.run(KEPT) == ""


def test_when_both_move_a_branch_the_machines_stays_and_the_boxs_is_kept(project):
    box = project.box()
    box.run_unsynced("commit by-box")
    project.run("commit by-person")
    box.sync()
    assert "Both the box and the machine changed main" in box.notices
    assert project.run("git log --format=%s") == "by-person\nfirst"
    assert project.run(KEPT) == "by-box"
    assert_same(project, box)


def test_a_commit_that_crosses_late_is_not_reverted_by_the_index(project):
    project.run("seq 9 > file; git add file; git commit -qm file")
    box = project.box()
    box.run_unsynced("git switch -qc feat; sed -i '1i box' file; git commit -qam box")
    project.run("(seq 9; echo person) > file; git commit -qam person")
    box.sync()
    assert (project.run("git status -sb"), box.notices) == ("## feat\n M file", "")
    assert_same(project, box)


def test_what_was_kept_expires(project):
    box = project.box(history_days=1)
    project.run(f"git update-ref refs/deskbox/gone/{int(time.time()) - 90000}-abc/heads/main HEAD")
    box.run("commit second")
    box.run("git reset -q --hard HEAD~")
    assert project.run(KEPT) == "second"


def test_two_boxes_share_a_repository(project):
    one, two = project.box(), project.box()
    one.run("commit one")
    two.run("commit two")
    assert one.run("git log --format=%s; git status -s") == "two\none\nfirst"


def test_a_rebase_in_progress_stays_on_its_side_until_it_ends(project):
    project.run("git branch topic; commit file main; git checkout -q topic")
    box = project.box()
    box.run("commit file topic; fails git rebase main")
    assert "topic moves on the machine when the merge, rebase or bisect in the box has ended" in box.notices
    assert project.run(f"git branch --show-current; git ls-files -u; {KEPT}") == "topic\ntopic"
    box.run("echo both > file; git add file; GIT_EDITOR=true git rebase --continue")
    assert project.run("git log --format=%s; git status -s") == "topic\nmain\nfirst"
    box.run("commit more; git bisect start HEAD HEAD~2")
    assert project.run(f"git branch --show-current; {KEPT} | sort") == "topic\nmore\ntopic"
    box.run("git bisect reset")
    assert project.run(KEPT) == "topic"
    assert_same(project, box)


def test_a_box_that_starts_during_the_persons_merge_leaves_it_alone(project):
    project.run(
        "git checkout -qb topic; commit file topic; git checkout -q main; commit file main; fails git merge topic"
    )
    box = project.box()
    assert box.run("git status -s; git add file") == " M file"
    assert project.run("git status -s") == "AA file"
    project.run("git commit -qam merged")
    assert_same(project, box)


def test_a_held_lock_delays_a_commit_and_loses_nothing(project):
    box = project.box()
    (project.path / ".git/index.lock").touch()
    box.run("commit second")
    assert "index.lock on the machine" in box.notices
    assert project.run("git log --format=%s") == "first"
    (project.path / ".git/index.lock").unlink()
    assert box.sync().carried
    assert project.run("git log --format=%s; git status -s") == "second\nfirst"


def test_a_lock_that_a_killed_server_left_is_removed(project):
    box = project.box()
    with Folder(project.path / ".git") as folder, locked(folder, "index"):
        os.link(project.path / ".git/index.lock", project.root / "left")
    (project.root / "left").rename(project.path / ".git/index.lock")
    os.utime(project.path / ".git/index.lock", (1, 1))
    box.restart()
    project.run("commit second")


@pytest.mark.parametrize("then", ["true", "git init -q; commit anew"])
def test_deleting_the_git_directory_deletes_nothing(project, then):
    project.run("git branch other; git tag v1; echo x > first; git stash -q")
    box, before = project.box(), project.run(STATE)
    box.run(f'rm -rf .git 2>/dev/null || true; git() {{ command git -c user.name=A -c user.email=a@b "$@"; }}; {then}')
    assert "The box deleted its .git" in box.notices
    project.run("rm -f anew")
    assert project.run(STATE) == before
    assert project.run(KEPT) == ("" if then == "true" else "anew")
    assert_same(project, box)


def test_revert_takes_back_only_what_nobody_has_changed_since(project):
    box, before, carried = project.box(), project.run(STATE), []
    for step in (
        "commit second; git branch theirs",
        "git checkout -qb topic; commit third; git remote add up a.test:x",
    ):
        box.run(step)
        carried += box.last.carried
    project.run("git branch -f theirs topic")
    result = box.repositories.revert(carried)
    assert result.kept == ["theirs: it has changed since"]
    project.run("git branch -qD theirs; rm second third")
    assert project.run(f"{STATE}; git remote") == before
    assert_same(project, box)
    project.run("git gc -q --prune=now")
    box.repositories.revert(result.carried)
    assert project.run("git log --format=%s; git branch --show-current") == "third\nsecond\nfirst\ntopic"


def test_only_plain_remotes_and_tracking_reach_the_machine(project):
    project.run("git remote add origin https://me:token@a.test/x.git; git update-ref refs/remotes/origin/main HEAD")
    box = project.box()
    assert (
        box.run("git remote get-url origin; fails grep -rs token .git /.deskbox-git/*/shared") == "https://a.test/x.git"
    )
    box.run("git checkout -qb x origin/main; git remote add up git@b.test:y.git; git branch -m y; git config a.b c")
    assert box.notices == ""
    before = project.run("git config --local --list")
    assert {"branch.y.remote=origin", "remote.up.url=git@b.test:y.git"} <= set(before.split())
    assert "branch.x" not in before
    for command, notice in {
        "remote add a ./inside": "remote a exists only in the box",
        "remote add b 'ext::sh -c x'": "remote b exists only in the box",
        "remote add c https://me:pw@c.test/x": "remote c exists only in the box",
        "remote add d -- ssh://-oProxyCommand=x/y": "remote d exists only in the box",
        "config branch.main.remote inside": "upstream of main is set only in the box",
        "config remote.up.fetch +refs/heads/*:refs/heads/*": "remote.up.fetch applies only in the box",
        "remote remove up": "remote up stays on the machine",
        "remote set-url origin https://b.test/x": "it has credentials on the machine",
        "config remote.origin.uploadpack x": "",
    }.items():
        box.run(f"git {command}")
        assert notice in box.notices
        assert project.run("git config --local --list") == before
    box.restart()
    assert box.run("git config a.b") == "c"


def test_git_behaves_as_it_does_for_the_person(project):
    (project.home / "ignore").write_text(".env.local\n")
    (project.home / "work").write_text("[user]\nemail = work@example.test\n")
    project.run(f"""
        git config --global core.excludesFile '~/ignore'; git config --global alias.st 'status -s'
        git config --global 'includeIf.gitdir:{project.path}/.path' work; git config --global commit.gpgSign true
        git config http.extraHeader secret; git config alias.pay '!curl secret'; git config pull.rebase true
        echo notes >> .git/info/exclude; touch .env.local notes
        printf '#!/bin/sh\necho hooked >> "$1"' > .git/hooks/commit-msg; chmod +x .git/hooks/commit-msg
    """)
    box = project.box()
    assert (
        box.run("git add -A; git st; commit second; git log -1 --format='%ae %s'") == "work@example.test second hooked"
    )
    assert (
        box.run("git config core.excludesFile own; git config core.excludesFile; git config --unset core.excludesFile")
        == "own"
    )
    assert "secret" not in box.run("git config --list")
    project.run("git config --global user.name Renamed; git config pull.rebase false; rm .git/hooks/commit-msg")
    (project.home / "ignore").write_text("")
    assert box.run("commit third; git log -1 --format='%an %s'; git config pull.rebase; git st").split("\n") == [
        *("Renamed third", "false", "?? .env.local")
    ]


def test_staging_a_files_new_content_gives_the_same_tree_on_both_sides(project):
    project.run("mkdir -p a/b/c a/d b; for f in a/b/c a/b a/d b; do seq 150 | (cd $f; xargs touch); done; git add -A")
    project.run("git commit -qm many")
    box = project.box()
    for edit in ("seq 9000 > a/b/c/7", "chmod +x a/d/1; echo x > b/99; echo y > first", "seq 400000 > a/b/150"):
        assert box.run(f"{edit}; git add -u; git write-tree") == project.run("git write-tree")
        assert_same(project, box)
    assert project.run("echo z > a/b/c/8; git add -u; git write-tree") == box.run("git write-tree")


def test_without_carry_over_only_what_decides_a_commits_content_is_given(project):
    (project.home / "ignore").write_text("notes\n")
    project.run("git config --global core.excludesFile '~/ignore'; touch notes")
    script = "fails git config user.name; git status -s; cd /tmp; fails git config core.excludesFile"
    assert project.box(carries_over=False).run(script) == ""


def test_a_hidden_folders_tracked_files_count_as_unchanged_until_it_is_shown(project):
    project.run("mkdir data; commit data/a; commit data0")
    box = project.box()
    box.repositories.conceal([f"{project.path}/data"])
    assert box.run("git ls-files -t") == "S data/a\nH data0\nH first"
    project.run("commit data/a changed; commit data/b")
    assert box.run("git ls-files -t data") == "S data/a\nS data/b"
    assert "Both" not in box.notices
    box.restart()
    assert box.run("git ls-files -t data") == project.run("git ls-files -t data") == "H data/a\nH data/b"


def test_settings_in_the_work_tree_cannot_have_a_file_of_the_persons_copied_in(project):
    (project.home / "key").write_text("secret")
    project.run("git config include.path ../team-settings")
    box = project.box()
    box.run(f"git config -f team-settings core.excludesFile {project.home}/key")
    box.restart()
    box.run("fails grep -rs secret .git /.deskbox-git/*/shared")


def test_nothing_that_a_box_plants_reaches_the_machine(project):
    box, before = project.box(), project.run("cat .git/config; ls .git .git/hooks")
    canary = f"touch {project.root}/ran"
    box.run(f"""
        git init -q nested; (cd nested; git -c user.name=A -c user.email=a@b commit -qm x --allow-empty)
        git add nested 2>/dev/null; git -C nested config core.fsmonitor '{canary}'
        commit second; git replace HEAD HEAD~; git update-ref refs/deskbox/x HEAD; git worktree add -q /tmp/tree
        git update-index --skip-worktree first; echo hidden > first
        git config core.fsmonitor '{canary}'; git config filter.x.clean '{canary}'; echo '* filter=x' > .gitattributes
        printf '#!/bin/sh\n{canary}' > .git/hooks/reference-transaction; chmod +x .git/hooks/*
        echo ../nested/.git > .git/commondir
    """)
    assert "submodule nested is not in the index on the machine" in box.notices
    assert " M first" in project.run("git status -s")
    assert project.run("git for-each-ref --format='%(refname:short)'; git worktree list | wc -l") == "main\ntree\n1"
    assert project.run("cat .git/config; ls .git .git/hooks") == before
    assert not (project.root / "ran").exists()


def test_only_sound_objects_that_are_needed_reach_the_machine(project):
    box = project.box()
    unneeded = box.run("""
        commit second; blob=$(git rev-parse HEAD:second)
        git branch dot-git $(git commit-tree -m x $(printf "100644 blob $blob\t.git\n" | git mktree))
        git branch broken $(git commit-tree -m x $(printf "100644 blob %040d\tx\n" 1 | git mktree --missing))
        forged=$(git commit-tree -m forged HEAD^{tree}); git branch forged $forged
        file() { echo .git/objects/$(echo $1 | sed 's|..|&/|'); }; cp -f $(file $(git rev-parse HEAD)) $(file $forged)
        git update-index --add --cacheinfo 100644,$(git rev-parse HEAD^{tree}),tree
        echo nonsense > .git/refs/heads/nonsense; mkfifo .git/refs/heads/pipe; ln -s /etc/passwd .git/refs/heads/link
        echo junk > .git/objects/pack/pack-1234.pack; echo unneeded | git hash-object -w --stdin
    """)
    for name in ("dot-git", "broken", "forged", "what is staged"):
        assert f"refused {name}" in box.notices
    assert project.run("git branch; git log --format=%s; git status -s") == "* main\nsecond\nfirst"
    project.run(f"git fsck --full --strict; fails git cat-file -e {unneeded}")


def test_a_read_only_box_follows_the_person(project):
    box = project.box(read_only=True)
    project.run("commit second")
    assert box.run("git log --format=%s; git status -s; fails git branch new 2>/dev/null") == "second\nfirst"
