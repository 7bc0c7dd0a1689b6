"""Reviewing a real box's commits while the person commits too."""

# ruff: noqa: F811

import json

import pytest

from ...support.beds import need_programs
from ...support.review import apply_refusals
from ...support.server import ok, refused
from ...support.snapshots import delete_snapshots, roll_back
from .test_git_in_boxes import LOG, REMOTE, desk  # noqa: F401

BY_BOX = "sed -i '1i box' file; git commit -qam box"
BY_PERSON = "echo person >> file; git commit -qam person"
STAGED = "git diff --cached -U0 | grep '^[-+][a-z0-9]' || true"
UPSTREAM = f"""
{REMOTE}
git clone -q /tmp/remote.git /tmp/other
(cd /tmp/other; sed -i '1i upstream' file; git commit -qam upstream; git tag -am one v1; git push -q --tags origin main)
"""


@pytest.fixture
def review(desk):
    desk.person("seq 9 > file; echo x > gone; git add file gone; git commit -qm file")
    desk.open(review=True)
    yield desk
    delete_snapshots(desk.server)


def advice(desk):
    desk.agent("true")
    return desk.note.split("`")[1]


def waiting(desk):
    return sorted(each["path"].removeprefix(f"{desk.folder}/") for each in ok(desk.box.get("/review"))["changes"])


def test_apply_stages_no_reversal_of_the_boxs_commit(review):
    review.agent(f"git switch -qc feat; {BY_BOX}")
    review.person(BY_PERSON)
    notes = ok(review.box.post("/review/apply"))["notes"]
    assert review.person("git status -sb") == review.agent("git status -sb") == "## feat\n M file"
    assert "what is staged" not in " ".join(notes)


def test_apply_keeps_what_the_person_staged_in_a_file_that_the_box_committed(review):
    review.agent(BY_BOX)
    review.person("echo staged >> file; git add file")
    assert apply_refusals(review.box) == {}
    assert review.agent(STAGED) == review.person(STAGED) == "+staged"
    assert ok(review.box.get("/review"))["changes"] == []

    review.agent("sed -i s/5/box/ file; git commit -qam again")
    review.person("sed -i s/5/mine/ file; git add file")
    done = ok(review.box.post("/review/apply", paths=[".git"]))
    assert done["refused"]
    assert "git restore --staged" in " ".join(done["notes"])
    assert review.person(f"{LOG} -1; {STAGED}") == "box\n-5\n+mine\n+staged"
    review.person("git restore --staged file")
    assert apply_refusals(review.box, paths=[".git"]) == {}
    assert review.person(f"{LOG} -1; {STAGED}") == "again"


def test_a_branch_that_only_the_person_has_checked_out_does_not_move_under_them(review):
    review.person("git branch feat")
    review.agent(f"git switch -q feat; {BY_BOX}; git switch -q main")
    review.person("git switch -q feat")
    assert review.agent(STAGED) == ""
    assert "unless you switch back" in str(ok(review.box.get("/review"))["changes"])
    assert "kept as refs/deskbox/" in " ".join(ok(review.box.post("/review/apply"))["notes"])
    assert review.person("git status -sb") == review.agent("git status -sb") == "## feat"


@pytest.mark.parametrize("pull", ["--rebase", "--no-rebase"])
def test_an_unfinished_operation_is_reported_refused_and_discarded(review, pull):
    review.agent(f"{UPSTREAM}{BY_BOX}; git pull -q {pull} origin main || true")
    assert "is in progress in the box" in review.server.cli("diff", "-b", review.box.name).stderr
    refusals = apply_refusals(review.box)
    assert "finish or abort" in refusals[f"{review.folder}/file"]
    assert review.person("git status -s; git branch -a; git log -1 --format=%s") == "* main\nfile"
    discarded = review.server.cli("discard", "-y", "--json", "-b", review.box.name)
    assert discarded.returncode == 0
    left = "git rebase --abort || git merge --abort || true"
    assert review.agent(f"git status -sb; {left}; {LOG} -1") == "## main\nfile"
    listed = ok(review.box.get("/review"))
    assert (listed["changes"], listed["notes"], review.person("git for-each-ref refs/deskbox")) == ([], [], "")
    roll_back(review.box, json.loads(discarded.stdout)["previous"])
    assert review.agent(f"{LOG} -1 main") == "box"


def test_the_advice_to_rebase_works_amid_uncommitted_work(review):
    review.agent(f"{BY_BOX}; echo unfinished >> app/first; touch scratch staged; git add staged")
    review.person(f"git rm -q gone; commit new; {BY_PERSON}; echo more >> new")
    review.agent(advice(review))
    state, expected = f"{LOG} -3; git stash list; git status -s", " M app/first\n M new\nA  staged\n?? scratch"
    assert review.agent(state) == f"box\nperson\nnew\n{expected}"
    assert apply_refusals(review.box) == {}
    assert review.person(f"{state}; git for-each-ref refs/deskbox") == f"box\nperson\nnew\n{expected}"


def test_a_box_gets_only_the_advice_that_still_holds(review):
    review.agent(BY_BOX)
    for step in ("commit one", "git switch -qc feat; commit two", "git switch -q main; commit three"):
        review.person(step)
        waiting(review)
    assert advice(review) == f"git rebase --autostash {review.person('git rev-parse main')[:12]} main"
    assert (review.note.count("git rebase"), "switched" in review.note) == (1, False)
    review.agent("true")
    assert review.note is None


def test_the_advice_to_rebase_leads_through_a_conflict(review):
    review.agent(BY_BOX)
    review.person("commit new; sed -i '1i person' file; git commit -qam person")
    assert review.box.run(advice(review))["exit_code"] == 1
    review.agent("(echo both; seq 9) > file; git add file; GIT_EDITOR=true git rebase --continue")
    assert review.agent(f"{LOG} -2; git status -s; head -1 file") == "box\nperson\nboth"
    assert apply_refusals(review.box, overwrite=True) == {}
    assert review.person(f"{LOG} -2; git status -s") == "box\nperson"


@pytest.mark.parametrize("command", ["rebase", "merge --no-edit"])
def test_the_persons_commits_reach_a_box_on_another_branch_through_git(review, command):
    review.agent(f"git switch -qc agent; {BY_BOX}")
    review.person("umask 002; echo person | tee -a file gone; mkdir lib; touch lib/new; ln -s file link; rm -r app")
    assert review.agent("tail -qn1 file gone; ls") == "person\nperson\nfile\ngone\nlib\nlink"
    review.person("git add -A; git commit -qm person")
    assert review.agent("git status -s; git clean -qfd") == ""
    assert "main has new commits" in review.note
    assert waiting(review) == [".git", "file"]
    assert review.agent(f"git {command} main >&2; git status -s; tail -qn1 file gone") == "person\nperson"
    assert waiting(review) == [".git", "file"]
    assert apply_refusals(review.box) == {}
    assert review.person("git status -sb; sed -n '1p;$p' file") == "## agent\nbox\nperson"


def test_the_persons_other_branch_and_the_boxs_commits_stay_apart(review):
    review.person(f"git switch -qc feat; commit only-feat; {BY_PERSON}; git switch -q main; mkdir lib; commit lib/main")
    review.agent(BY_BOX)
    review.person("git switch -q feat")
    assert review.agent("git status -s") == ""
    assert "switched to feat" in review.note
    review.agent("mkdir new; touch new/file; git add -A; git commit -qm second; touch loose")
    review.person("sed -i s/5/mine/ file")
    review.restart()
    assert review.agent("git diff -U0 | grep '^[-+][a-z0-9]'") == "-5\n+mine"
    review.person("git restore file")
    assert waiting(review) == [".git", "file", "loose", "new", "new/file"]
    assert "person" not in review.server.cli("diff", "-b", review.box.name).stdout
    done = ok(review.box.post("/review/apply"))
    assert (done["refused"], "not applied" in str(done["notes"])) == ([], False)
    assert review.person("git diff --name-only main~2 main") == "file\nnew/file"
    state = "git status -sb; ls"
    assert review.person(state) == review.agent(state) == "## feat\n?? loose\napp\nfile\ngone\nloose\nonly-feat"
    assert waiting(review) == []


def test_files_that_only_git_can_check_out_stay_out_of_a_box_on_another_branch(desk):
    need_programs("git-lfs")
    desk.person("git lfs install; git lfs track '*.bin'; git add .; commit model.bin old; commit gone.bin; commit lib")
    desk.person("""
        git switch -qc feat; git rm -qr gone.bin lib app; commit model.bin new; commit new.bin; commit app
        mkdir lib; commit lib/inner; truncate -s 65M huge; git add huge; git commit -qm huge; git switch -q main
    """)
    desk.open(review=True)
    desk.agent("commit file")
    desk.person("git switch -q feat")
    assert desk.agent("git status -s; cat model.bin app/first lib") == "old\napp/first\nlib"
    assert waiting(desk) == [".git", "file"]
    assert apply_refusals(desk.box) == {}
    state = "git status -sb; ls; cat model.bin app lib/inner"
    assert desk.agent(state) == desk.person(state)
    assert waiting(desk) == []


def test_commits_for_another_branch_wait_for_trust_and_can_be_discarded(review):
    review.person(f"git switch -qc feat; git rm -q gone; {BY_PERSON}; git switch -q main")
    review.agent(f"{BY_BOX}; commit .envrc")
    review.person("git switch -q feat")
    assert f"{review.folder}/.git" in apply_refusals(review.box)
    assert review.person(f"git status -s; {LOG} -1 main") == "file"
    ok(review.box.post("/review/discard", paths=["file"]))
    assert review.agent("cat file") == review.person("seq 9")
    assert "commits on main also change file," in str(ok(review.box.get("/review"))["changes"])
    ok(review.box.post("/review/discard"))
    assert review.agent("git status -sb; ls; tail -1 file") == "## feat\napp\nfile\nperson"
    assert waiting(review) == []


def test_apply_keeps_the_persons_commit_in_a_file_that_the_box_has_changed_too(review):
    review.agent("git switch -qc agent")
    review.person(f"commit new; {BY_PERSON}")
    review.agent("sed -i '1i box' file")
    assert apply_refusals(review.box, paths=["file"]) == {}
    assert review.person("git status -s; sed -n '1p;$p' file") == " M file\nbox\nperson"
    assert review.agent("git status -s; sed -n '1p;$p' file") == " M file\nbox\n9"
    assert waiting(review) == [".git"]


def test_discarding_a_path_unstages_it_and_names_a_commit_that_has_it(review):
    review.agent(f"{BY_BOX}; commit wanted; touch staged; git add staged")
    paths = [f"{review.folder}/{name}" for name in ("file", "staged")]
    said = review.server.cli("discard", "-y", "-b", review.box.name, *paths).stderr
    assert "still have the discarded change to file, and apply" in said
    assert review.agent("git status -s") == " M file"
    review.agent("git commit -qam without")
    assert apply_refusals(review.box) == {}
    assert review.person("git status -s; git show HEAD:file | head -1") == "1"


def test_discarding_a_stash_gives_back_the_persons_edits_that_it_took(review):
    review.person("echo mine >> file; mkdir notes; echo mine > notes/draft; rm gone; echo mine >> app/first")
    review.agent("git restore app/first; git stash -qu; commit new")
    ok(review.box.post("/review/discard", paths=[".git"]))
    assert waiting(review) == ["app/first", "new"]
    assert apply_refusals(review.box) == {}
    assert review.person("git status -s; cat notes/draft") == " M file\n D gone\n?? new\n?? notes/\nmine"


def test_discarding_a_stash_gives_back_edits_to_files_that_either_side_has_changed_since(desk):
    need_programs("git-lfs")
    desk.person("git lfs install; git lfs track '*.bin'; echo old | tee a.bin > b.bin; seq 9 | tee a > b; git add .")
    desk.person("git commit -qm files; sed -i '1i mine' a b a.bin b.bin")
    desk.open(review=True)
    desk.agent("git stash -q; echo box | tee -a a >> b.bin")
    desk.person("echo more >> b")
    ok(desk.box.post("/review/discard", paths=[".git"]))
    assert waiting(desk) == ["a", "b.bin"]
    assert list(apply_refusals(desk.box)) == [f"{desk.folder}/b.bin"]
    assert desk.person("head -qn1 a b a.bin b.bin; tail -qn1 a b").split() == [*["mine"] * 4, "box", "more"]
    delete_snapshots(desk.server)


@pytest.mark.parametrize("staging", ["true", "git add -A"])
def test_edits_that_the_box_has_stashed_come_back_to_it_when_the_person_commits_them(review, staging):
    review.person(f"sed -i '1i mine' file app/first; mkdir notes; echo mine > notes/draft; rm gone; {staging}")
    review.agent("git stash -qu; echo box >> file")
    review.person("git add -A; git commit -qm mine")
    assert review.agent("git status -s; git diff -U0 | grep '^[-+][a-z]'") == " M file\n+box"
    assert waiting(review) == [".git", "file"]


@pytest.mark.parametrize("has_flowed_in", [False, True])
def test_the_persons_commit_takes_back_no_edit_that_the_box_has_committed(review, has_flowed_in):
    review.person("sed -i '1i mine' file; seq 9 > new; rm gone")
    review.agent("sed -i 's/5/box/' file; git add -A; git commit -qm box")
    review.person("echo more | tee -a file >> new; echo back > gone")
    if has_flowed_in:
        assert review.agent("git status -s") == " M file\n M new\n?? gone"
    review.person("git add -A; git commit -qm mine")
    assert review.agent("git status -s") == ""
    review.person("sed -i 's/7/uncommitted/' file")
    assert review.agent("git diff -U0 | grep '^[-+][a-z0-9]'") == "-7\n+uncommitted"


def test_discarding_a_file_that_both_have_committed_takes_the_boxs_change_out_of_it(review):
    review.agent("sed -i 's/5/box/' file; git rm -q gone; git commit -qam box")
    review.person("sed -i 's/5/mine/' file; echo mine >> gone; git commit -qam mine")
    ok(review.box.post("/review/discard", paths=["file", "gone"]))
    assert review.agent("cat file gone") == review.person("seq 9; echo x")


@pytest.mark.parametrize(
    "by_person", ["git switch -q main; git merge -q fix; git branch -qd fix", "commit mine; git switch -qc other"]
)
def test_commits_that_no_branch_would_keep_are_applied_as_files(review, by_person):
    review.agent(f"git switch -qc fix; {BY_BOX}")
    assert apply_refusals(review.box) == {}
    review.agent("commit second")
    review.person(by_person)
    assert "on their own branch" not in review.box.get("/review").text
    assert apply_refusals(review.box) == {}
    assert review.person("git status -s") == review.agent("git status -s") == "?? second"
    ok(review.box.post("/undo"))
    assert review.person("git status -s; head -1 file") == "box"


def test_apply_stages_no_edit_that_the_person_has_thrown_away(review):
    review.person("echo debug >> gone; echo scratch > scratch; echo kept >> app/first")
    review.agent("echo box >> file; git add -A; echo more >> file")
    review.person("git restore gone; rm scratch")
    done = ok(review.box.post("/review/apply"))
    assert (done["refused"], "gone, scratch" in str(done["notes"]).replace(" and", ",")) == ([], True)
    assert review.person("git status -s") == review.agent("git status -s") == "M  app/first\nMM file"
    assert waiting(review) == []


def test_an_applied_stash_goes_below_the_persons_newer_one(review):
    review.agent("echo box >> file; GIT_COMMITTER_DATE='2020-01-01 12:00' git stash -qm box")
    review.person("for n in 1 2; do echo $n >> gone; git stash -qm mine$n; done")
    assert apply_refusals(review.box) == {}
    stashes = "git stash list --format=%gs | cut -d' ' -f3"
    assert review.person(stashes) == review.agent(stashes) == "mine2\nmine1\nbox"


def test_the_diff_says_where_a_remote_would_lead_and_where_each_side_is(review):
    review.person("git branch other")
    review.agent(f"git remote add origin https://git.example.test/new.git; git switch -qc feat; {BY_BOX}")
    notes = review.box.get("/review").text
    assert "remote.origin.url was set to https://git.example.test/new.git" in notes
    assert ("from main to feat" in notes, "what only main has" in notes) == (True, False)
    review.person("commit new")
    assert "what only main has" in review.box.get("/review").text
    review.person("git switch -q other")
    assert "the box is on branch feat, and you are on branch other" in review.box.get("/review").text
    assert "The machine has switched to other" in str(ok(review.box.post("/review/apply"))["notes"])


def test_what_a_box_has_only_fetched_is_not_work(desk):
    desk.person("commit file; git remote add origin https://git.example.test/project.git")
    desk.open(review=True)
    desk.agent(UPSTREAM.replace("git remote add", ": ") + "git fetch -q; git fetch -q; git tag own")
    refused(desk.box.request("DELETE"), 409, "in_use")
    assert desk.agent("git tag -d own > /dev/null; git tag") == "v1"
    ok(desk.box.request("DELETE"))
