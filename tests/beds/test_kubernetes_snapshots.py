"""Snapshots of a box's claim. What every runtime's do is in the conformance suite."""

import json
import signal

import pytest

from ..support.beds import eventually
from ..support.engines import KIT_IMAGE
from ..support.kubernetes.gateway import OPEN_NETWORK_SETTINGS, live_objects
from ..support.server import Server, ok, refused
from ..support.snapshots import LISTING, changes, delete_snapshots, fork, roll_back, take

pytestmark = pytest.mark.xdist_group("kubernetes")


@pytest.fixture(scope="module")
def site(cluster, tmp_path_factory):
    cluster.load_images(KIT_IMAGE, "debian:test")
    with cluster.namespace() as namespace:
        server = Server(tmp_path_factory.mktemp("claims"), env=OPEN_NETWORK_SETTINGS | namespace.env).start()
        yield server, namespace
        server.stop()
        assert "Traceback" not in server.log, server.log
        server.close()


@pytest.fixture
def server(site):
    server, namespace = site
    yield server
    delete_snapshots(server)
    for box in ok(server.owner.get("/v1/boxes"))["boxes"]:
        ok(server.owner.delete(f"/v1/boxes/{box['id']}"))
    eventually(lambda: not content_of(server))
    assert not live_objects(namespace, "persistentvolumeclaims")


def content_of(server):
    return list(server.home.glob("kubernetes-snapshots/content/*/*"))


def test_a_rollback_and_a_fork_bring_back_every_detail_of_the_workspace_and_home(server):
    box = server.create(image="debian:test")
    box.output(
        "echo one > file; ln file twin; ln -s nowhere link; mkfifo pipe; mkdir -m 1750 shut; echo x > 'shut/odd\nname';"
        "echo s > tool; chown 12:34 tool shut; chown -h 56 link; chmod 4751 tool; touch -d @1000000000 file;"
        "head -c 3000000 /dev/urandom > large; truncate -s 200M holes; echo mine > ~/.note"
    )
    look = f"{LISTING} stat -c '%h %Y' file; test file -ef twin; cat ~/.note; du -k holes"
    before, sleeper = box.output(look), box.start("echo up; exec sleep 600")
    good = ok(box.post("/snapshots"))
    assert "files outside the workspace and home" in good["left_out"]
    assert ok(box.get(f"/processes/{sleeper['id']}"))["exit_code"] is None
    box.output("echo two > file")
    assert 3_000_000 < good["size_bytes"] < 3_200_000
    assert ok(box.post("/snapshots"))["size_bytes"] < 100_000
    diff = ok(box.get("/diff", snapshot=good["id"], path="file", patch=True))["changes"]
    assert [(each["path"], each["patch"].splitlines()[-2:]) for each in diff] == [("/workspace/file", ["-one", "+two"])]

    box.output("rm -r ./* ~/.note; echo later > later")
    done = roll_back(box, good["id"])
    assert box.output(look) == before
    (twin,) = fork(box, snapshot=done["previous"])
    assert twin.output("cat *; test ! -e ~/.note") == "later"
    assert "deskbox cp" in refused(server.owner.get(f"/v1/snapshots/{good['id']}/export"), 400, "unsupported")


def test_a_stopped_box_is_copied_and_a_rollback_outlasts_a_killed_server(server):
    box = server.create()
    box.output("echo first > note")
    assert changes(box) == {"/workspace/note": "added"}
    ok(box.post("/stop"))
    snapshot = take(box)
    assert ok(box.get(""))["state"] == "stopped"
    ok(box.post("/start"))
    box.output("echo second > note; touch other")
    ok(box.post("/stop"))
    roll_back(box, snapshot, keep=False)
    server.stop(signal.SIGKILL)
    server.start()
    ok(box.post("/start"))
    assert box.output("cat *") == "first"


def test_a_damaged_snapshot_costs_the_box_nothing_and_one_file_from_a_backup_mends_it(server):
    box = server.create()
    box.output("echo precious > note")
    snapshot = take(box)
    tree = json.loads((server.home / f"kubernetes-snapshots/{snapshot}.json").read_text())["tree"]
    (index,) = (path for path in content_of(server) if path.name == tree)
    backup = index.read_bytes()
    index.write_bytes(backup[:-1])
    box.output("echo newer > note")
    assert str(index) in refused(box.post("/rollback", snapshot=snapshot), 404, "snapshot_not_found")
    ok(box.post("/start"))
    assert box.output("cat note") == "newer"
    server.stop(signal.SIGKILL)
    server.start()
    eventually(lambda: "while one is damaged" in server.log)

    index.write_bytes(backup)
    roll_back(box, snapshot, keep=False)
    assert box.output("cat note") == "precious"
