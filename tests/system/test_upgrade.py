"""What a release stored still opens, and what it left running is taken over."""

import contextlib
import os
import sqlite3
import subprocess

import pytest

from deskbox.base.state_file import StateFile
from deskbox.projects.files.folder import stamp_of

from ..support import old_release, stored_home
from ..support.beds import eventually, need_programs, need_root
from ..support.git import git
from ..support.review import apply_refusals
from ..support.server import Box, ok
from ..support.snapshots import changes, fork, roll_back


@pytest.mark.parametrize("archive", sorted(stored_home.FOLDER.glob("home-*")), ids=lambda path: path.name)
def test_a_home_that_a_release_stored_opens_whole(new_server, archive):
    need_root()
    server = new_server("--history-days=3650")
    project = stored_home.add_project(server)
    (project / "applied").write_text("by the person, later\n")
    subprocess.run(stored_home.LIVE_WORK, shell=True, cwd=project.with_name("live"), check=True)
    subprocess.run([stored_home.BACKUP, "restore", archive], env=server.env, check=True)
    token = (server.home / "agent.token").read_text().strip()
    assert server.start().agent_token == token
    boxes = {info["name"]: Box(server, info) for info in ok(server.owner.get("/v1/boxes"))["boxes"]}
    box, imaged, _ = (boxes.pop(name) for name in ("kept", "imaged", "default"))
    if live := boxes.pop("live", None):
        check_live(live, project.with_name("live"))
    if reviewed := boxes.pop("reviewed", None):
        check_review(reviewed, project, "" if live else "before-upgrade/")
    (twin,) = boxes.values()
    for each in (box, imaged, twin):
        ok(each.post("/start"))

    assert [box.info[name] for name in ("labels", "allow", "secrets")] == [{"team": "a"}, ["git.test:443"], ["git"]]
    assert box.output("cat note /cache/file; echo $MODE; stat -c %u:%g note; ls /etc/profile || :") == (
        "second\nshared\ntest\n12:34"
    )
    assert box.output("echo $GIT_KEY") not in ("", stored_home.SECRET["value"])
    assert twin.output("cat note") == "first\nforked"
    assert (imaged.download("/greeting"), imaged.download("/note")) == (b"from the image", b"over the image")
    evals = server.client(box.output("cat token"))
    assert ok(evals.get("/v1/tokens/self/quota"))["quota"] == {"boxes": 3}
    assert "echo second > note" in box.get("/timeline/export").text
    (recording,) = ok(server.owner.get("/v1/recordings"))["recordings"]
    assert "recorded" in server.owner.get(f"/v1/recordings/{recording['id']}").text
    assert changes(box, snapshot="first")["/workspace/note"] == "modified"
    roll_back(box, "first")
    assert box.output("cat note twin") == "first\nfirst"
    new = server.create(template="web")
    eventually(lambda: new.succeeds("test -e /tmp/started"))
    assert "deskbox_max_boxes 77" in server.owner.get("/metrics").text


def check_live(box, project):
    ok(box.post("/start"))
    assert box.output("cat .envrc; git subject") == "two\nfirst"
    ok(box.post("/undo"))
    restored = [(project / name).read_text() for name in ("edited", "ignored", "old/deep/file", ".envrc")]
    assert restored == ["edited\n", "precious\n", "old/deep/file\n", "one\n"]


def check_review(box, project, prefix):
    """A box from before git crossed as data has its refs below `prefix`."""
    history = git(project, "log", "--all", "--format=%H")
    late = {"edited": "modified", "link": "added", "new/deep/file": "added", "renewed/after": "added"}
    late |= dict.fromkeys(("removed", "old/deep/file", "renewed/before"), "deleted")
    assert late.items() <= pending(box).items()
    assert not [path for path in pending(box) if path == "applied" or path.startswith(".git/")]
    ok(box.post("/start"))
    if prefix:
        assert f"{prefix}main" in box.run("true")["note"]
    log = f"git log --format=%s {prefix}main"
    assert box.output(f"cat link; ls renewed; {log}; git tag").split() == [
        *("late", "after", "late", "early", "first", f"{prefix}v1")
    ]

    (twin,) = fork(box, snapshot="early")
    previous = roll_back(box, "early")["previous"]
    for each in (twin, box):
        assert each.output(f"cat edited; ls; {log}").split() == [
            *("early", "applied", "edited", "old", "renewed", "early", "first")
        ]
    roll_back(box, previous)
    assert git(project, "log", "--all", "--format=%H") == history
    ok(box.post("/review/apply", overwrite=True))  # a restored folder has other inodes, so each path is a conflict
    assert sorted(os.listdir(project)) == [".git", "applied", "edited", "link", "new", "renewed"]
    assert (project / "applied").read_text() == "by the person, later\n"
    assert git(project, "log", "--format=%s", f"{prefix}main").split() == ["late", "early", "first"]
    git(project, "fsck", "--strict")


def pending(box):
    return {path.removeprefix("/w/"): kind for path, kind in changes(box, "/review").items()}


def leave_half_applied_review(server):
    """Starts a box for review, with its files on a disk image. Returns the check of it for after the upgrade."""
    (folder := server.folder / "reviewed").mkdir()
    for name in ("edited", "both", "removed"):
        (folder / name).write_text("first\n")
    mounts = [{"source": str(folder), "target": "/w", "review": True}]
    box = server.create(shared=False, mounts=mounts, workspace="/w", limits={"disk_mb": 64})
    box.output("echo box | tee edited both staged; rm removed")
    (folder / "both").write_text("person\n")
    (staging := folder / ".deskbox-apply-0").mkdir()
    (staging / "1").write_text("box\n")
    info = (staging / "1").stat()
    step = {"path": "staged", "staged": "1", "mode": info.st_mode, "old": None, "new": stamp_of(info)}
    (baseline,) = (server.home / "boxes" / box.id).glob("*.baseline")
    StateFile(baseline.with_suffix(".journal"), 1).write({"staging": staging.name, "steps": [step]})

    def check():
        assert box.output("cat edited both staged; ls") == "box\nbox\nbox\nboth\nedited\nstaged"
        assert pending(box) == {"edited": "modified", "both": "modified", "removed": "deleted"}
        ((path, reason),) = apply_refusals(box).items()
        assert (path, "changed on this machine" in reason) == ("/w/both", True)
        found = {path.name: path.read_text() for path in folder.iterdir()}
        assert found == {"edited": "box\n", "both": "person\n", "staged": "box\n"}
        assert not baseline.exists()

    return check


def test_an_agent_keeps_its_snapshot_that_format_1_stored_without_a_creator(new_server):
    server = new_server().start()
    box = ok(server.agent.post("/v1/boxes"))["id"]
    snapshot = ok(server.agent.post(f"/v1/boxes/{box}/snapshots"))["id"]
    server.stop()
    with contextlib.closing(sqlite3.connect(server.home / "state.db")) as database, database:
        database.execute("UPDATE snapshots SET snapshot = json_remove(snapshot, '$.box_token_id', '$.token_id')")
    ok(server.start().agent.delete(f"/v1/boxes/{box}"))
    server.stop()
    ok(server.start().agent.post("/v1/boxes", json={"snapshot": snapshot}))


def test_a_box_that_an_old_release_left_running_is_taken_over(new_server):
    need_programs("curl")
    old_release.check_takeover(new_server("--keep-boxes"), "curl -sf", leave_half_applied_review)
