"""What a release stored still opens, and what it left running is taken over."""

import contextlib
import sqlite3
import subprocess

import pytest

from ..support import old_release, stored_home
from ..support.beds import eventually, need_programs, need_root
from ..support.server import Box, ok
from ..support.snapshots import changes, roll_back


@pytest.mark.parametrize("archive", sorted(stored_home.FOLDER.glob("home-*")), ids=lambda path: path.name)
def test_a_home_that_a_release_stored_opens_whole(new_server, archive):
    need_root()
    server = new_server("--history-days=3650")
    subprocess.run([stored_home.BACKUP, "restore", archive], env=server.env, check=True)
    token = (server.home / "agent.token").read_text().strip()
    assert server.start().agent_token == token
    boxes = {info["name"]: Box(server, info) for info in ok(server.owner.get("/v1/boxes"))["boxes"]}
    box, imaged, _ = (boxes.pop(name) for name in ("kept", "imaged", "default"))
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
    old_release.check_takeover(new_server("--keep-boxes"), "curl -sf")
