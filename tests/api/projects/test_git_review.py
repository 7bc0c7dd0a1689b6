"""Git's state in review mode, where it waits for apply."""

import pytest

from deskbox.projects.git.repositories import release

from ...support.boxed_git import Project

LOG = "git log --format=%s"
REWRITE = "git reflog expire --expire=now --all; git gc -q --prune=now"


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path, monkeypatch)
    project.run("git init -q; commit first")
    yield project
    project.close()


def test_commits_wait_for_apply_and_the_persons_flow_in(project):
    box = project.box(review=True)
    project.run("commit by-person")
    commit = box.run("git checkout -q .; commit by-box; git rev-parse HEAD")
    assert box.run(LOG) == "by-box\nby-person\nfirst"
    project.run(f"fails git cat-file -e {commit}")
    pending = box.repositories.pending()
    assert {(each.kind, each.name) for each in pending} == {("ref", "refs/heads/main"), ("index", "by-box")}
    assert set(box.apply().carried) == set(pending)
    assert project.run(f"{LOG}; git diff --cached; git for-each-ref refs/deskbox") == "by-box\nby-person\nfirst"
    assert box.repositories.pending() == []


def test_apply_and_discard_act_only_on_what_was_listed(project):
    box = project.box(review=True)
    box.run("git branch seen; git branch moved; git branch unwanted")
    listed = {change.name.rpartition("/")[2]: change for change in box.repositories.pending()}
    box.run("git branch unseen; git branch -f moved $(git commit-tree -m x HEAD^{tree})")
    assert "changed since they were listed" in box.repositories.apply([listed["seen"], listed["moved"]]).notices[0]
    box.repositories.discard([listed["unwanted"], listed["moved"]])
    assert project.run("git branch").split() == ["*", "main", "seen"]
    assert box.run("git branch").split() == ["*", "main", "moved", "seen", "unseen"]


def test_a_commit_is_not_applied_without_its_index(project):
    box = project.box(review=True)
    box.run("commit by-box")
    listed = box.repositories.pending()
    box.run("echo later > by-box; git add by-box")
    assert box.repositories.apply(listed).notices
    assert project.run(f"{LOG}; git diff --cached") == "first"


def test_unstaging_what_the_box_has_committed_does_not_revert_its_commit(project):
    project.run("echo staged > first; git add first")
    box = project.box(review=True)
    box.run("git commit -qm by-box")
    project.run("git reset -q")
    box.apply()
    assert project.run(f"{LOG}; git status -s") == "by-box\nfirst"


def test_unapplied_commits_survive_a_rewrite_and_gc_on_both_sides(project):
    project.run("echo staged > staged; git add staged")
    box = project.box(review=True)
    box.run("commit by-box")
    project.run(f"git rm -qf staged; git commit -q --amend -m rewritten; {REWRITE}")
    box.restart()
    assert (
        box.run(f"git gc -q --prune=now; git fsck --no-dangling; {LOG}; git show HEAD:staged")
        == "by-box\nfirst\nstaged"
    )
    assert "main was rewritten on the machine" in box.notices
    box.apply()
    assert "kept as refs/deskbox/box0/" in box.notices
    assert project.run(f"git fsck --no-dangling; {LOG}") == box.run(LOG) == "rewritten"
    assert project.run("git for-each-ref refs/deskbox --format='%(subject)'") == "by-box"


def test_the_boxs_reflog_still_leads_to_a_commit_that_it_dropped(project):
    box = project.box(review=True)
    box.run("commit by-box")
    box.run("git gc -q; git reset -q --hard HEAD~")
    assert box.run(f"{LOG} 'HEAD@{{1}}'") == "by-box\nfirst"


def test_a_box_can_rebase_on_the_persons_commits_before_apply(project):
    box = project.box(review=True)
    box.run("commit by-box")
    project.run("commit by-person")
    box.run("true")
    box.run(box.notices.split("`")[1])
    assert box.apply().notices == []
    assert project.run(f"{LOG}; git diff --cached") == "by-box\nby-person\nfirst"


def test_a_commit_of_what_was_staged_earlier_does_not_revert_the_persons(project):
    box = project.box(review=True)
    box.run("echo x > by-box; git add by-box")
    project.run("commit by-person")
    box.restart()
    box.run("git commit -qm by-box")
    box.apply()
    assert (
        project.run("git show --name-status --format=%s; git ls-files")
        == "by-box\n\nA\tby-box\nby-box\nby-person\nfirst"
    )


def test_deleting_the_git_directory_is_not_applied_and_loses_no_commit(project):
    box = project.box(review=True)
    box.run("commit by-box")
    pending = box.repositories.pending()
    box.run("echo x > half; git add half; rm -rf .git/objects/??")
    box.run("rm -rf .git 2>/dev/null || true")
    assert "The box deleted its .git" in box.notices
    assert box.repositories.pending() == pending
    assert box.run(f"{LOG}; git status -s") == "by-box\nfirst\n?? half"


def test_a_snapshot_restores_pending_commits_in_its_box_or_another(project, tmp_path):
    box = project.box(review=True)
    box.run("git checkout -qb topic; commit saved; echo x > first; git stash -q")
    pending = set(box.repositories.pending())
    assert box.repositories.save(tmp_path / "saved") > 0
    box.repositories.discard(list(pending))
    box.run(f"git branch later; {REWRITE}")
    for each in (box, project.box(review=True)):
        each.repositories.restore(tmp_path / "saved")
        assert set(each.repositories.pending()) == pending
        assert (
            each.run(f"{LOG}; git stash list | wc -l; git diff --cached; git fsck --no-dangling") == "saved\nfirst\n1"
        )


def test_nothing_flows_into_a_fork_and_its_history_stays_whole(project):
    box = project.box(review=True, follows=False)
    box.sync()
    project.run(f"commit second; git reset -q --soft HEAD~; git commit -q --amend -m rewritten; git tag v1; {REWRITE}")
    assert box.run(f"{LOG}; git tag; git status -s; git fsck --no-dangling") == "first"
    assert box.repositories.pending() == []
    assert project.run("git for-each-ref refs/deskbox")
    release(box.state / "git")
    assert project.run("git for-each-ref refs/deskbox") == ""
