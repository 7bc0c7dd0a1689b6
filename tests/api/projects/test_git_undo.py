"""Undoing what a real box has done to the stash and the index."""

# ruff: noqa: F811

import pytest

from ...support.server import ok
from .test_git_in_boxes import desk  # noqa: F401

# The reflog has whole seconds, and a commit counts only if it is surely newer than the run.
LATER = 'export GIT_COMMITTER_DATE="$(($(date +%s) + 1)) +0000"'
STASHES = "git stash list --format=%gs | cut -d' ' -f3"


def undo(desk):
    return ok(desk.box.post("/undo"))


@pytest.mark.parametrize(
    ("damage", "days"), [("git stash clear", "1 1 1"), ("git stash clear", "1 2 3"), ("git stash drop -q 2", "1 2 3")]
)
def test_stashes_come_back_in_their_order(desk, damage, days):
    desk.person(f"""
        for day in {days}; do
            n=$((${{n:-0}} + 1)); echo $n >> app/first; GIT_COMMITTER_DATE="2020-01-0$day 12:00" git stash -qm s$n
        done
    """)
    desk.open()
    desk.agent(damage)
    undo(desk)
    assert desk.person(STASHES) == desk.agent(STASHES) == "s3\ns2\ns1"


def test_a_stash_stays_if_its_edit_cannot_go_back_to_the_file(desk):
    desk.person("echo mine > app/first")
    desk.open()
    desk.agent("git stash -q")
    desk.person("echo later > app/first")
    assert "holds changes to a file that is kept" in " ".join(undo(desk)["git_kept"])
    assert desk.person("git show stash:app/first; cat app/first") == "mine\nlater"


@pytest.mark.parametrize(
    ("by_box", "by_person"),
    [
        ("git switch -qc feat; commit app/first box", "git switch -q main; git merge -q feat"),
        ("echo box > app/first; git add app", "git commit -qm mine"),
    ],
)
def test_no_revert_is_staged_of_what_the_person_has_since_committed_or_merged(desk, by_box, by_person):
    desk.open()
    desk.agent(by_box)
    desk.person(f"{LATER}; {by_person}")
    result = undo(desk)
    assert "it is committed on main" in " ".join(result["git_kept"])
    assert [each["reason"] for each in result["kept"]] == ["you have committed this change"]
    assert desk.person("git status -s; git show HEAD:app/first") == "box"


def test_what_the_person_commits_beside_a_busy_box_is_theirs(desk):
    desk.person("commit notes; mkdir old; commit old/file")
    desk.open()
    busy = desk.box.start("touch by-box; echo; until test -e /tmp/end; do sleep 0.01; done")
    desk.person(
        f"{LATER}; git mv old new; echo mine > notes; ln -s notes link; git add notes link; git commit -qm mine"
    )
    desk.agent("true")
    desk.agent("echo box > new/file; touch /tmp/end")
    desk.box.finish(busy)
    assert "You worked here during this run" in " ".join(undo(desk)["notes"])
    assert desk.person("git status -s; ls") == "app\nlink\nnew\nnotes"


def test_a_reset_to_the_persons_commit_is_the_boxs_change(desk):
    desk.open()
    desk.agent("touch by-box")
    desk.person(f"{LATER}; echo mine > app/first; git commit -qam mine")
    desk.agent("true")
    desk.person("echo draft > app/first")
    desk.agent("git reset -q --hard")
    undo(desk)
    assert desk.person("cat app/first; ls") == "draft\napp"


def test_an_intent_to_add_has_its_object_on_the_machine(desk):
    desk.open()
    desk.agent("echo box > new; git add -N new")
    assert desk.person("git fsck --no-dangling; git status -s") == " A new"
    first = ok(desk.box.get("/checkpoints"))["checkpoints"][-1]["number"]
    desk.agent("git reset -q --hard")
    desk.person("git gc -q --prune=now")
    ok(desk.box.post("/undo", to=first))
    assert desk.person("git fsck --no-dangling; git status -s") == " A new"
