"""A folder's checkpoints and undo, on real folders and with no server."""

# ruff: noqa: F811

import fcntl
import os
import random
import shutil
import signal
import stat
import subprocess
import sys
import threading
import time

import pytest

from deskbox.base.errors import DeskboxError
from deskbox.projects.changes import GitChange
from deskbox.projects.checkpoints import recorder, scan, trim
from deskbox.projects.files.folder import Folder

from ...support.checkpoints import project, tree  # noqa: F401

DAY = 86400
LINES = "".join(f"line {number}\n" for number in range(20))


@pytest.fixture
def later(monkeypatch):
    def skip(seconds):
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + seconds)

    return skip


def test_everything_that_was_deleted_comes_back_as_it_was(project):
    project.run(
        "mkdir -p src/deep empty; echo a > src/deep/a; ln src/deep/a twin; ln -s /etc/passwd link; : > nothing;"
        "echo x > $'odd\\xff\\nname'; echo run > run; chmod 755 run; chmod 700 empty; touch -d 2020-01-02 run;"
        "head -c 700000 /dev/urandom > data; truncate -s 20M sparse"
    )
    os.setxattr(project.path / "run", "user.note", b"\0kept")
    os.setxattr(project.path / "empty", "user.note", b"folder")
    project.history.checkpoint([])
    before, mtime = tree(project.path), (project.path / "run").stat().st_mtime_ns
    project.run("rm -rf *", "a")
    done = project.undo()
    assert tree(project.path) == before
    assert (done.kept, done.lost) == ({}, {})
    assert (project.path / "twin").samefile(project.path / "src/deep/a")
    assert (project.path / "run").stat().st_mtime_ns == mtime
    assert os.getxattr(project.path / "run", "user.note") == b"\0kept"
    assert os.getxattr(project.path / "empty", "user.note") == b"folder"
    assert (project.path / "sparse").stat().st_blocks == 0
    project.undo()
    assert tree(project.path) == {}


def test_nothing_is_recorded_unless_something_differs(project):
    first = project.save("a", "one")
    assert not project.history.has_changes
    assert project.run("touch a; cp a b; mv b a; echo > c; rm c", "a") == first
    assert project.history.last_run("a") is None
    project.reopen()
    assert project.history.checkpoint(["a"]) == first


def test_changed_content_gets_a_new_time_so_that_builds_notice(project):
    project.run("echo old > a.c; touch -d 2020-01-02 a.c")
    project.run("echo new > a.c; touch -d 2021-01-02 a.c", "a")
    built = (project.path / "a.c").stat().st_mtime
    project.undo()
    assert project.text("a.c") == "old\n"
    assert (project.path / "a.c").stat().st_mtime > built


def test_hard_links_are_followed_and_never_written_through_wrongly(project):
    project.run("mkdir d; echo a > d/a; echo b > b; echo c > c")
    before = tree(project.path)
    project.run("ln d/a new; echo more >> new; ln -f c b", "a")
    assert [change.path for change in project.history.changes(1, "a")] == ["b", "d/a", "new"]
    project.undo()
    assert tree(project.path) == before


def test_the_persons_edits_and_another_boxs_stay(project):
    for name in ("apart", "overlap", "last"):
        project.save(name, LINES)
    project.run("sed -i 's/line 2$/box/' apart overlap last; mkdir made; echo box > made/box", "a")
    project.run("sed -i 's/line 15/mine/' apart; sed -i s/box/mine/ overlap last; echo mine > made/mine")
    project.run("rm last", "a")
    project.run("echo other > other", "b")
    shown = {change.path: change for change in project.history.changes(project.history.last_run("a"), "a")}
    assert shown["apart"].old.read().decode() == LINES.replace("line 15", "mine")
    assert shown["overlap"].changed_on_host
    done = project.undo()
    assert project.text("apart") == LINES.replace("line 15", "mine")
    assert project.text("overlap") == project.text("last") == LINES.replace("line 2\n", "mine\n")
    assert sorted(tree(project.path)) == ["apart", "last", "made", "made/mine", "other", "overlap"]
    assert done.kept == {"overlap": "you changed it afterwards", "made": "something in it stays"}
    project.undo(since=3, everything=True)
    assert {path: content for path, (_, content) in tree(project.path).items()} == dict.fromkeys(
        ("apart", "last", "overlap"), LINES.encode()
    )


def test_only_what_was_shown_is_done(project):
    project.run("echo old | tee a b c")
    project.run("echo new | tee a b", "a")
    plan = project.history.plan("a", 1)
    project.run("echo later | tee b c", "a")
    done = project.history.undo("a", plan).done
    assert [project.text(name) for name in "abc"] == ["old\n", "later\n", "later\n"]
    assert set(done.kept) == {"b", "c"}


def test_one_path_comes_back_with_its_folders_but_not_through_a_symlink(project, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    project.run("mkdir -p a/b c; chmod 700 a; echo 1 | tee a/b/one a/b/two c/three")
    project.run(f"rm -r a c; ln -s {outside} c", "a")
    done = project.undo(under=["a/b/one", "c/three"])
    assert sorted(tree(project.path)) == ["a", "a/b", "a/b/one", "c"]
    assert stat.S_IMODE((project.path / "a").stat().st_mode) == 0o700
    assert done.kept == {"c/three": "c is in the way"}
    assert not tree(outside)


def test_generated_folders_are_one_entry_and_hide_nothing_of_the_persons(project):
    project.run("mkdir -p src node_modules/x env; echo a > src/a; touch node_modules/x/y env/pyvenv.cfg env/mine")
    assert project.history.left_out() == ["env/, node_modules/ (it can be made again)"]
    project.run(
        "touch src/CACHEDIR.TAG; rm -r node_modules env/pyvenv.cfg; mkdir -p .tox/a notes; touch notes/CACHEDIR.TAG",
        "a",
    )
    project.history.checkpoint(["a"], verify=True)
    project.run("echo changed > src/a", "a")
    project.run("echo mine > notes/mine")
    done = project.undo()
    assert set(done.lost) == {"node_modules", "env"}
    assert sorted(tree(project.path)) == [
        "env",
        "env/mine",
        "notes",
        "notes/CACHEDIR.TAG",
        "notes/mine",
        "src",
        "src/a",
    ]
    assert project.text("src/a") == "a\n"


def test_a_large_file_is_named_and_never_deleted(project):
    project.run("truncate -s 101M big; echo small > grown")
    assert project.history.left_out() == ["big (it is over 100 MB)"]
    project.run("mv big moved; truncate -s 101M grown; mkdir node_modules", "a")
    done = project.undo()
    assert done.lost == {"big": "it is over 100 MB"}
    assert set(done.kept) == {"moved", "node_modules"}
    assert "cannot bring back" in done.notes["grown"]
    assert project.text("grown") == "small\n"


def test_a_repository_is_the_persons_or_is_undone_as_a_whole(project):
    project.run("mkdir .git; echo mine > .git/HEAD")
    project.run("echo x > .git/new; for d in a b; do mkdir -p $d/.git; touch $d/.git/HEAD $d/file; done", "a")
    project.run("touch b/.git/commit")
    done = project.undo()
    assert sorted(tree(project.path)) == [
        ".git",
        ".git/HEAD",
        ".git/new",
        "b",
        "b/.git",
        "b/.git/HEAD",
        "b/.git/commit",
    ]
    assert set(done.kept) == {"b", "b/.git"}


def test_git_changes_reach_back_only_to_the_persons_last(project):
    def moved(old, new, name="refs/heads/main"):
        return GitChange(repository="", kind="ref", name=name, old=old, new=new)

    project.history.checkpoint([])
    for change in (moved("1", "2"), moved("3", "4"), moved("4", "5"), moved("1", "2", "refs/remotes/origin/main")):
        project.history.record_git("a", [change])
    plan = project.history.plan("a", project.history.last_run("a"))
    assert plan.git == [moved("3", "5")]
    project.history.undo("a", plan, lambda changes: [moved(each.new, each.old) for each in changes])
    assert project.history.plan("a", project.history.last_run("a")).git == [moved("5", "3")]


def test_a_run_ends_after_a_pause_or_when_told(project, later):
    first = project.save("a", "0")
    project.save("a", "1", "a")
    later(29 * 60)
    second = project.save("a", "2", "a")
    assert project.history.last_run("a") == first
    later(31 * 60)
    third = project.save("a", "3", "a")
    assert project.history.last_run("a") == second
    project.history.begin_run("a")
    project.save("a", "4", "a")
    assert (project.history.last_run("a"), project.history.first("a")) == (third, first)
    project.history.set_lasting("a", True)
    later(3 * 3600)
    project.save("a", "5", "a")
    assert project.history.last_run("a") == third


def test_a_box_that_churns_cannot_evict_the_persons_work(project):
    project.reopen(max_bytes=4 << 20)
    project.save("work", mine := os.urandom(500_000))
    for _ in range(30):
        middle = project.save("work", os.urandom(500_000), "a") - 20
    project.reopen(max_bytes=4 << 20)
    assert project.stored < 4.5 * (1 << 20)
    assert "dropped" in project.history.plan("a", middle).lost["work"]
    project.undo()
    assert (project.path / "work").read_bytes() == mine


def test_the_smallest_files_are_stored_first_and_a_flood_is_left_out(project, monkeypatch):
    monkeypatch.setattr(scan, "MAX_PATHS", 50)
    project.reopen(max_bytes=1 << 20)
    project.run(
        "mkdir flood src; touch flood/{1..100} src/a; for n in 5 2 3; do head -c ${n}00000 /dev/zero > $n; done"
    )
    assert sorted(project.history.left_out()) == [
        "5 (it does not fit in DESKBOX_CHECKPOINTS_MB)",
        "flood/ (it has too many files)",
    ]
    project.run("rm -r flood/{6..100} src", "a")
    project.undo()
    assert {"flood/1", "src/a"} <= set(tree(project.path))
    project.reopen()
    project.history.checkpoint([])
    assert project.history.left_out() == []


def test_old_history_goes_unless_it_is_pinned(project, later):
    project.history.pin("snapshot", pinned := project.save("a", kept := os.urandom(300_000)))
    for _ in range(10):
        project.save("a", os.urandom(300_000), "a")
    project.history.close()
    later(8 * DAY)
    trim.sweep(project.database, history_days=7, max_bytes=1 << 30, pins={"snapshot"})
    assert project.stored < 1 << 20
    project.reopen()
    assert project.history.last_run("a") is None
    project.undo(since=pinned)
    assert (project.path / "a").read_bytes() == kept
    project.history.unpin("snapshot")
    later(8 * DAY)
    project.reopen()
    project.history.checkpoint([])
    with pytest.raises(DeskboxError, match="There is no checkpoint 1"):
        project.history.plan("a", pinned)
    project.history.close()
    later(8 * DAY)
    trim.sweep(project.database, history_days=7, max_bytes=1 << 30, pins=())
    assert not list(project.database.parent.iterdir())


def test_a_cancelled_first_checkpoint_is_resumed_as_the_persons(project, monkeypatch):
    monkeypatch.setattr(recorder, "_BATCH_SECONDS", 0)
    for number in range(6):
        (project.path / str(number)).write_text("x")
    pauses, pause = iter(range(100)), recorder.Recorder.pause

    def cancel_soon(self):
        project.history._is_closed |= next(pauses) == 4
        pause(self)

    monkeypatch.setattr(recorder.Recorder, "pause", cancel_soon)
    with pytest.raises(DeskboxError, match="closed"):
        project.history.checkpoint([])
    project.reopen()
    assert 0 < project.history.checkpoints(1)[0].changed_paths < 6
    assert project.history.checkpoint(["a"]) == 1
    assert project.history.checkpoints(1)[0].changed_paths == 6


def test_a_damaged_database_is_set_aside(project, caplog):
    project.save("a", "one")
    project.history.close()
    project.database.write_bytes(b"junk" * 4096)
    project.reopen()
    project.history.checkpoint([])
    assert "damaged" in caplog.text
    project.save("a", "two", "a")
    project.undo()
    assert project.text("a") == "one"


def test_a_full_disk_is_an_error_and_loses_no_change(project):
    project.save("a", "one")
    database = project.history._journal
    database.execute(f"PRAGMA max_page_count = {database.value('PRAGMA page_count')}")
    with pytest.raises(DeskboxError) as raised:
        project.save("a", os.urandom(100_000), "a")
    assert raised.value.code == "disk_full"
    database.execute("PRAGMA max_page_count = 100000")
    project.history.checkpoint(["a"])
    project.undo()
    assert project.text("a") == "one"


KILLED_UNDO = """
import os, pathlib, sys
from deskbox.projects.checkpoints.history import History
history = History(sys.argv[1], pathlib.Path(sys.argv[2]), lambda: None, history_days=7, max_bytes=1 << 30)
plan = history.plan("a", 1)
sys.addaudithook(lambda event, args: event == "os.mkdir" and args[0] == "b" and os.kill(os.getpid(), 9))
history.undo("a", plan)
"""


def test_an_undo_that_was_killed_is_finished_and_can_be_undone(project):
    project.run("mkdir a b; echo 1 | tee a/x b/x")
    before = tree(project.path)
    project.run("rm -r a b", "a")
    project.history.close()
    killed = subprocess.run([sys.executable, "-c", KILLED_UNDO, project.path, project.database], check=False)
    assert killed.returncode == -signal.SIGKILL
    project.reopen()
    project.history.checkpoint([])
    assert tree(project.path) == before
    project.undo()
    assert tree(project.path) == {}


def test_a_leased_file_is_recorded_later(project):
    project.save("a", "one")
    with (project.path / "a").open("r+") as file:
        file.write("two")
        file.flush()
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        assert project.history.checkpoint(["a"]) == 1
        assert project.history.has_changes
    assert project.history.checkpoint(["a"]) == 2


def test_a_copy_is_rewound_except_where_told(project, tmp_path):
    project.run("echo old | tee a secret")
    project.run("echo new | tee a secret b", "a")
    shutil.copytree(project.path, copy := tmp_path.resolve() / "copy")
    with Folder(copy) as folder:
        assert project.history.write_to(1, folder, lambda path: path == "secret") == {}
    assert {path: content for path, (_, content) in tree(copy).items()} == {"a": b"old\n", "secret": b"new\n"}


def change_at_random(top, chance):
    def somewhere():
        return top.joinpath(*chance.choices("abc", k=chance.randint(1, 3)))

    def clear(path):
        shutil.rmtree(path) if path.is_dir() else path.unlink()

    actions = [
        lambda path: path.write_bytes(chance.randbytes(4) + b"\0"),
        lambda path: path.write_bytes(chance.randbytes(4) + b"\0"),
        lambda path: path.mkdir(parents=True),
        lambda path: path.symlink_to(f"nowhere/{chance.random()}"),
        lambda path: path.chmod(chance.choice([0o700, 0o755])),
        lambda path: path.rename(somewhere()),
        clear,
    ]
    for _ in range(chance.randint(1, 12)):
        try:
            chance.choice(actions)(somewhere())
        except OSError:
            continue


@pytest.mark.parametrize("seed", range(int(os.environ.get("DESKBOX_TEST_SEEDS", "3"))))
def test_random_changes_can_all_be_undone_and_the_persons_last_edits_stay(project, seed):
    chance, trees, mine = random.Random(seed), {project.history.checkpoint([]): {}}, {}
    for _ in range(80):
        before, action = tree(project.path), chance.choice(["person", "a", "a", "b", "undo", "all", "restart"])
        since = chance.choice(list(trees))
        if action == "restart":
            project.reopen()
        elif action == "all":
            assert project.undo(since=since, everything=True).kept == {}
            assert tree(project.path) == trees[since]
        elif action == "undo":
            if project.undo(since=since).changes and chance.random() < 0.5:
                project.undo()
                assert tree(project.path) == before
        else:
            change_at_random(project.path, chance)
        number = project.history.checkpoint([action] if action in ("a", "b") else [])
        now = tree(project.path)
        assert trees.setdefault(number, now) == now
        assert project.history.checkpoint([], verify=True) == number
        if action == "undo":
            assert {path: now.get(path, (0, None))[1] for path in mine} == mine
        elif action == "person":
            mine |= {path: data for path, (_, data) in now.items() if data and data != before.get(path, (0, 0))[1]}
        mine = {path: data for path, data in mine.items() if now.get(path, (0, None))[1] == data}


@pytest.mark.parametrize("seed", range(int(os.environ.get("DESKBOX_TEST_SEEDS", "1"))))
def test_changes_during_a_checkpoint_are_in_the_next(project, seed):
    chance = random.Random(seed)
    project.history.checkpoint([])
    for _ in range(10):
        changer = threading.Thread(target=lambda: [change_at_random(project.path, chance) for _ in range(30)])
        changer.start()
        while changer.is_alive():
            project.history.checkpoint(["a"])
        number = project.history.checkpoint(["a"])
        assert project.history.checkpoint([], verify=True) == number
    project.undo()
    assert tree(project.path) == {}
