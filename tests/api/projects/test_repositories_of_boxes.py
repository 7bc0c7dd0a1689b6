"""A git directory that a box could write never counts as the person's as it is, by whatever way a server meets it."""

import pytest

from ...support.git import git
from ...support.server import ok
from ...support.snapshots import clean_up_snapshots, take  # noqa: F401
from . import test_protection_in_boxes
from .test_protection_in_boxes import ENV, REAL, create, hook

project = test_protection_in_boxes.project

CANARY = "canary-outside"
SEARCH = f"grep -rl {CANARY} /.deskbox-git /w/.git/ 2>/dev/null; true"
COMMIT = "git commit -q --allow-empty -m more"


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/file").write_text(CANARY)
    return tmp_path / "outside"


@pytest.fixture
def plain(project, tmp_path):
    """A folder with no repository."""
    (tmp_path / "plain/sub").mkdir(parents=True)
    return tmp_path / "plain"


def with_links(outside):
    """Returns a command that makes a repository whose parts lead out of the folder."""
    links = f"mkdir .git/lfs; ln -s {outside} .git/lfs/objects; ln -sf {outside}/file .git/logs/HEAD"
    return f"git init -q; {COMMIT}; {links}"


def is_covered(box, work_tree="."):
    return box.output(f"test -e {work_tree}/.git/deskbox && echo yes; true") == "yes"


def assert_untouched(outside, work_tree):
    git(work_tree, "commit", "--allow-empty", "-m", "mine")
    assert (outside / "file").read_text() == CANARY


def test_a_repository_of_the_whole_folder_is_purged_before_it_is_the_persons(server, plain, outside):
    box, ran = create(server, plain), outside / "ran"
    made = box.run(f"{with_links(outside)}; touch later; ln later .git/hooks/pre-commit")
    assert "symlinks in .git" in made["note"]
    assert_untouched(outside, plain)
    ok(box.post("/stop"))
    ok(box.post("/start"))
    assert is_covered(box)
    assert box.output(f"{hook('later', ran)}; {SEARCH}") == ""
    assert_untouched(outside, plain)
    assert not ran.exists()
    assert f".git/lfs/objects -> {outside}" in (plain / ".git/symlinks.from-box").read_text()


def test_later_boxes_doubt_what_a_deleted_box_made(server, plain, outside):
    first = create(server, plain)
    borrow = f"echo {outside} > .git/objects/info/alternates"
    first.output("echo node_modules > .gitignore; git init -q")
    first.output(f"git init -q old; cd old; {borrow}")
    first.output(f"mkdir -p node_modules/in; cd node_modules/in; {with_links(outside)}")
    first.output(borrow)
    ok(server.owner.delete(f"/v1/boxes/{first.id}"))
    (plain / "old").rename(plain / "renamed")
    for folder, covered, told in (("renamed", False, "borrows objects"), ("node_modules/in", True, "set aside")):
        box = create(server, plain / folder)
        found = box.run(SEARCH)
        assert (found["stdout"], is_covered(box)) == ("", covered)
        assert told in found["note"]
    assert_untouched(outside, plain / "node_modules/in")
    below = server.create(mounts=[{"source": str(plain / "sub"), "target": "/w/sub"}], workspace="/w/sub")
    found = below.run(f"ls /w; {SEARCH}")
    assert found["stdout"] == "sub\n"
    assert "a box may have written the repository" in found["note"]


def test_two_boxes_leave_each_others_clones_alone_and_both_protect_the_persons(server, project, outside):
    one, two = create(server, project), create(server, project)
    two.output("touch /dev/shm/same-run")
    one.output(f"git worktree add -q tree; mkdir lib; cd lib; {with_links(outside)}; git config alias.hi '!echo hi'")
    assert two.output(f"ls /dev/shm; git -C lib hi; {SEARCH}").split() == ["same-run", "hi"]
    inner = create(server, project / "lib")
    assert (is_covered(inner), inner.output(SEARCH)) == (False, "")
    ok(inner.post("/stop"))
    assert one.output("git -C tree branch --show-current; git -C lib hi; rm -rf lib").split() == ["tree", "hi"]
    git(project, "clone", "-q", ".", "mine")
    one.output("true")
    two.output("true")
    assert (is_covered(one, "mine"), is_covered(two, "mine")) == (True, True)


def test_the_persons_new_work_tree_is_theirs_only_if_the_box_has_left_it_as_it_was(server, project, outside):
    box = create(server, project)
    box.output("setsid sleep 600 >/dev/null 2>&1 &")
    git(project, "worktree", "add", "-q", "kept")
    git(project, "worktree", "add", "-q", "tree")
    box.output("true")
    other = outside / "other"
    git(outside, "init", "-q", "other")
    (other / ".git/objects/file").write_text(CANARY)
    box.output(f"echo gitdir: {other}/.git > tree/.git")
    ok(box.post("/stop"))
    ok(box.post("/start"))
    assert box.output(f"{SEARCH}; git -C kept branch --show-current") == "kept"
    assert (project / "tree/.git").is_symlink()


def test_a_repository_that_is_applied_is_purged(server, plain, outside):
    box = create(server, plain, review=True)
    box.output(with_links(outside))
    ok(box.post("/review/apply", trust=True))
    assert box.output(SEARCH) == ""
    assert_untouched(outside, plain)


def test_a_repository_that_an_undo_brings_back_is_still_a_boxs(server, plain, outside):
    box = create(server, plain)
    box.output(f"git init -q; echo {outside} > .git/objects/info/alternates")
    before = take(box)
    box.output("rm -rf .git")
    ok(box.post("/rollback", snapshot=before))
    assert (plain / ".git/objects/info/alternates").exists()
    assert create(server, plain).output(SEARCH) == box.output(SEARCH) == ""


def test_a_clone_by_path_works_on_both_sides(server, project):
    box = create(server, project)
    box.output(f"{COMMIT}; git clone -q . lib; git clone -q --shared . shared; git add lib shared; {COMMIT}")
    box.output("true")  # the objects are copied once the box is idle
    git(project, "reset", "-q")
    assert git(project, "status", "--short") == ""
    for clone in ("lib", "shared"):
        git(project / clone, "fsck")
        assert box.output(f"git -C {clone} log --format=%s").split() == ["more", "first"]


def test_a_box_cannot_uncover_a_path_for_a_later_box(server, project, outside):
    (project / "api/.envrc").write_text("use nix\n")
    git(project, "init", "-q", "vendor/lib")
    (project / "settings").write_text(ENV + "A=1\n")
    (project / ".env").symlink_to("settings")
    git(outside, "init", "-q", "dotfiles")
    blob = git(outside / "dotfiles", "hash-object", "-w", str(project / "api/.env")).strip()
    box = create(server, project)
    box.output(f"cd api; git init -q; echo {outside}/dotfiles/.git/objects > .git/objects/info/alternates")
    box.output(f"git -C api update-index --add --cacheinfo 100644,{blob},.env")
    box.output("rm .env; touch vendor/CACHEDIR.TAG; echo vendor >> .gitignore")
    ok(server.owner.delete(f"/v1/boxes/{box.id}"))
    later = create(server, project)
    assert later.output("echo curl > api/.envrc; cat api/.env settings").count("deskbox-hidden") == 2
    assert is_covered(later, "vendor/lib")
    assert (project / "api/.envrc").read_text() == "use nix\n"


def test_a_boxs_hard_link_does_not_get_around_a_cover(server, project):
    box = create(server, project)
    box.output("echo A=1 > .env; ln .env copy; mkdir .zed; echo [] > .zed/tasks.json; ln .zed/tasks.json tasks")
    (project / ".env").write_text(f"DB_PASSWORD={REAL}\n")
    assert box.output("cat copy") == "DB_PASSWORD=deskbox-hidden-DB_PASSWORD"
    ok(box.post("/stop"))
    ok(box.post("/start"))
    assert REAL not in box.output("echo curl > tasks; cat copy")
    assert (project / ".zed/tasks.json").read_text() == "[]\n"
