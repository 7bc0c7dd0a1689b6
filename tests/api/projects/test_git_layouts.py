"""The shapes that a project's repository can have."""

import shutil

import pytest

from deskbox.base.errors import DeskboxError

from ...support.beds import need_programs
from ...support.boxed_git import Project

LOG = "git log --format=%s"


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path, monkeypatch)
    project.run("git init -q; mkdir app; commit app/first")
    yield project
    project.close()


@pytest.mark.parametrize(
    "setup",
    [
        "git worktree add -q ../other",
        "git clone -q --shared . ../other",
        "git clone -q --separate-git-dir ../elsewhere . ../other",
        "git config uploadpack.allowFilter true; git clone -q --filter=blob:none --sparse file://$PWD ../other",
        "commit more; git clone -q --depth 1 file://$PWD ../other",
        "git init -q --object-format=sha256 ../other; cd ../other; commit first",
        "git clone -q . ../other; cd ../other; git sparse-checkout set --sparse-index none",
        "git init -q ../other",
    ],
)
def test_a_commit_comes_back_from_any_kind_of_checkout(project, setup):
    project.run(setup)
    box = project.box("../other")
    assert box.run("git status -s 2>&1; commit by-box 2>&1") == box.notices == ""
    assert project.run(f"cd ../other; {LOG} -1; git status -s; git fsck --no-dangling") == "by-box"
    project.run("cd ../other; commit by-person")
    assert box.run(f"{LOG} -2; git status -s") == "by-person\nby-box"


def test_a_shallow_fetch_reaches_only_a_shallow_repository(project):
    project.run("git clone -q . upstream; cd upstream; commit one; commit two")
    project.run("git checkout -q --orphan new; commit a; commit b; git clone -q --depth 1 file://$PWD ../shallow")
    project.run("cp -r upstream ../shallow")
    for folder, branches in ((".", ""), ("../shallow", "two")):
        project.box(folder).run("git fetch -q --depth 1 file://$PWD/upstream main:fetched")
        assert (
            project.run(f"cd {folder}; git fsck --no-dangling; git branch -l fetched --format='%(subject)'") == branches
        )


def test_a_branch_that_another_worktree_has_is_not_moved(project):
    project.run("git worktree add -q ../linked")
    box = project.box("../linked")
    assert "already" in box.run("fails git checkout main 2>&1")
    box.run("commit by-box; git update-ref refs/heads/main HEAD")
    assert "Another worktree on the machine has main checked out" in box.notices
    assert project.run(f"{LOG}; git status -s") == "app/first"


def test_submodules_work_and_an_empty_one_is_private(project):
    project.run("""
        git clone -q . ../library; git submodule -q add ../library used; git submodule -q add ../library unused
        git commit -qm submodules; git submodule -q deinit unused
    """)
    box = project.box(dot_gits=[".git", "used/.git"])
    assert box.layout.pinned == ("used",)
    box.run("(cd used; commit inner); git commit -qam outer; git submodule update used; git init -q unused")
    assert project.run(f"git status -s; ls -A unused; {LOG} -1; cd used; {LOG} -1") == "outer\ninner"
    box.run("git checkout -q --recurse-submodules HEAD~; git reset -q --hard --recurse-submodules main")
    assert box.run(f"git checkout -q main; git status -s; cd used; {LOG} -1") == "inner"
    inner = project.box("used")
    assert inner.run(f"commit alone; {LOG} -2") == project.run(f"cd used; {LOG} -2") == "alone\ninner"
    project.run("git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),later")
    assert box.sync().layout_changed
    box.run("git init -q later")
    assert project.run("ls -A later") == ""


def test_in_a_subfolder_only_that_folder_is_writable(project):
    project.run("git clone -q . ../library; git submodule -q add ../library used; commit outside")
    box = project.box("app", dot_gits=[])
    assert box.run("git status -s; commit second; fails touch ../outside 2>/dev/null") == ""
    assert {change.repository for change in box.last.carried} == {".."}
    assert project.run(f"{LOG} -1; git status -s") == "second"


def test_a_repository_whose_top_is_the_home_is_not_shown(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project.path))
    assert project.box("app", dot_gits=[]).layout.above is None


def test_a_git_directory_under_another_name_is_covered(project):
    project.run("mv .git .store; echo 'gitdir: .store' > .git")
    for box in (project.box(), project.box(review=True)):
        assert box.run(f"ls -A .store; fails touch .store/x; {LOG}") == "app/first"
    project.run("rm .git; ln -s .store .git")
    with pytest.raises(DeskboxError, match="is a symlink"):
        project.box()


def test_without_git_on_the_machine_the_repository_is_still_covered(project, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "/nonexistent")
        box = project.box()
        assert "git is not installed" in box.sync().notices[0]
    box.run_unsynced("fails touch .git/config 2>/dev/null; test ! -e .git/HEAD")


def test_a_repository_that_the_person_made_anew_replaces_the_old_one(project):
    box = project.box()
    box.run("commit by-box")
    (project.path / ".git").rename(project.root / "old")
    project.run("git init -q; git add -A; git commit -qm anew")
    shutil.rmtree(project.root / "old")
    assert box.run(f"{LOG}; git status -s") == "anew"


def test_large_files_cross_both_ways(project):
    need_programs("git-lfs")
    project.run("git lfs install; git lfs track '*.bin'; git add -A; commit theirs.bin old; commit theirs.bin new")
    box = project.box()
    assert box.run("git checkout -q HEAD~ theirs.bin; cat theirs.bin; commit ours.bin content") == "old"
    assert (
        project.run("rm ours.bin; git checkout -q ours.bin; cat ours.bin; git show :ours.bin | wc -l") == "content\n3"
    )
    forged = "ab" * 32
    box.run(f"mkdir -p .git/lfs/objects/ab/ab; echo x > .git/lfs/objects/ab/ab/{forged}; commit more")
    assert not (project.path / ".git/lfs/objects/ab/ab" / forged).exists()
