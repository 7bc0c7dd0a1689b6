"""A disk that boxes try to fill, and one that something else has filled."""

import json
import os
import signal
import subprocess

import pytest

from ..support import oci, openmessage, ordinary_user
from ..support.beds import eventually, need_programs
from ..support.server import Server, ok, refused
from ..support.small_disk import SmallDisk, private_mounts

DISK_MB = 1000
HALF_OF_THE_RESERVE_MB = 40
AS_EACH_USER = pytest.mark.parametrize("site", ["root", "ordinary"], indirect=True)


@pytest.fixture
def site(request, tmp_path):
    """A server to start, and the small disk that holds its home and its workspace."""
    with private_mounts():
        disk = SmallDisk(tmp_path / "disk", DISK_MB)
        server = Server(tmp_path / "server")
        server.home, server.workspace = disk.path / "state", disk.path / "project"
        server.env["DESKBOX_HOME"] = str(server.home)
        server.workspace.mkdir()
        if getattr(request, "param", "root") == "ordinary":
            need_programs("newuidmap")
            server.prefix = ordinary_user.prefix("many", tmp_path)
        try:
            yield server, disk
        finally:
            server.close()
    assert "Traceback" not in server.log, server.log


def ballast_of(server):
    return len(list(server.home.glob("ballast/*")))


@AS_EACH_USER
def test_boxes_that_fill_the_disk_are_paused_and_the_owner_can_make_room(site):
    server, disk = site
    bystander, writer = server.start().create(), server.create(shared=True)
    sleeper = bystander.start("echo ready; sleep 1000")
    server.default.output("fallocate -l 300M in-the-project")
    bystander.output("fallocate -l 300M own")

    # This takes all that there is at once, so no check can come in time.
    message = refused(writer.post("/shell/execute", cmd="fallocate -l 1G all; sleep 1000"), 507, "disk_full")
    assert "stop and start it" in message
    eventually(lambda: bystander.state == "paused" and disk.free_mb >= HALF_OF_THE_RESERVE_MB)
    for route in ("/v1/boxes", f"{writer.path}/resume", f"{writer.path}/snapshots", f"{writer.path}/fork"):
        assert "DESKBOX_DISK_RESERVE_MB" in refused(server.agent.post(route, json={}), 507, "disk_full")

    ok(writer.post("/stop"))
    refused(server.agent.post(f"{writer.path}/start"), 507, "disk_full")
    ok(writer.post("/start"))
    writer.output("rm all")
    eventually(lambda: bystander.state == "running")
    assert ok(bystander.get(f"/processes/{sleeper['id']}"))["exit_code"] is None


def test_the_reserve_holds_however_a_box_writes(site):
    server, disk = site
    server.start().default.output(f"fallocate -l {disk.free_mb - 140}M most")
    ways = [
        ({"limits": {"disk_mb": 1000}}, "while head -c 2M /dev/zero; do sleep 0.02; done > in-a-sparse-image"),
        ({}, "for i in $(seq 1000); do mkdir $i; (cd $i; seq 200 | xargs touch); sleep 0.02; done"),
        ({"volumes": [{"name": "data", "target": "/data"}]}, "fallocate -l 1G /data/file"),
    ]
    for options, command in ways:
        eventually(lambda: server.default.state == "running")
        box = server.create(**options)
        refused(box.post("/shell/execute", cmd=f"{command}; sleep 1000"), 507, "disk_full")
        eventually(lambda: disk.free_mb >= HALF_OF_THE_RESERVE_MB and disk.free_inodes)
        ok(box.request("DELETE"))


def test_a_mounted_disk_has_a_reserve_too_and_a_writer_that_goes_on_is_stopped(site, tmp_path):
    server, _ = site
    other = SmallDisk(tmp_path / "other", 200)
    bystander, box = server.start().create(), server.create(mounts=[{"source": str(other.path), "target": "/data"}])
    box.output(f"fallocate -l {other.free_mb - 25}M /data/most")
    box.start("echo ready; while head -c 256K /dev/zero; do sleep 0.02; done > /data/rest")
    eventually(lambda: box.state == "paused")
    ok(box.post("/resume"))
    eventually(lambda: box.state == "stopped")
    assert str(other.path) in ok(box.get())["stop_reason"]
    assert (bystander.state, other.free_mb > 0) == ("running", True)


def test_a_snapshot_or_an_image_that_would_take_the_reserve_is_refused(site):
    server, disk = site
    box = server.start().create(limits={"disk_mb": 0})
    box.output(f"head -c 80M /dev/zero > file; fallocate -l {disk.free_mb - 160}M most")
    refused(box.post("/snapshots"), 507, "disk_full")
    zeros = (bytes(1 << 20) for _ in range(DISK_MB))
    refused(server.owner.post("/v1/images/import", content=zeros), 507, "disk_full")
    eventually(lambda: disk.free_mb > 60 and box.state == "running")
    assert ok(server.owner.get("/v1/snapshots"))["snapshots"] == []


@pytest.mark.parametrize(
    ("site", "what"), [("root", "space"), ("ordinary", "space"), ("ordinary", "inodes")], indirect=["site"]
)
def test_the_owner_gets_in_and_makes_room_on_a_disk_that_something_else_filled(site, what, tmp_path):
    server, disk = site
    box = server.start().create(limits={} if server.prefix else {"disk_mb": 64})
    box.output("echo kept > file")
    snapshot = ok(box.post("/snapshots"))
    box.output("echo later > file")
    other = server.create(volumes=[{"name": "data", "target": "/data"}])
    ok(server.owner.post("/v1/images/import", params={"name": "tiny"}, content=oci.layer(("file", b"x"))))
    ballast = ballast_of(server)
    server.stop()
    for cache in [*server.home.glob("kits/*"), *server.home.glob("host-images/*")]:
        cache.rename(cache.with_name("outdated"))  # as after a reboot

    def on_a_full_disk(*args):
        disk.fill(what)
        done = server.cli(*args)
        assert done.returncode == 0, done.stderr
        return done.stdout

    disk.fill(what)
    server.start()
    assert box.name in on_a_full_disk("ls")
    on_a_full_disk("start", box.name)
    on_a_full_disk("cp", f"{box.name}:file", tmp_path / "copy")
    assert (tmp_path / "copy").read_text() == "later\n"
    assert "echo later" in on_a_full_disk("log", box.name)
    on_a_full_disk("rollback", box.name, snapshot["id"], "--no-keep")
    assert box.download("file") == b"kept\n"
    for file in server.home.glob("ballast/*"):
        if int(file.name) >= ballast // 2:
            file.unlink()  # as if ordinary writes had used up their half
    for route in ("/v1/images?name=tiny", f"/v1/snapshots/{snapshot['id']}", other.path, "/v1/volumes/data"):
        disk.fill(what)
        ok(server.owner.delete(route))

    disk.empty()
    eventually(lambda: ballast_of(server) == ballast)
    server.stop()
    server.start()
    ok(box.post("/start"))
    assert box.output("cat file") == "kept"
    assert [each["name"] for each in ok(server.owner.get("/v1/boxes"))["boxes"]] == ["default", box.name]


def test_a_box_keeps_its_files_under_the_smaller_default_limit_of_a_fuller_disk(site):
    server, disk = site
    box = server.start().create()
    box.output("fallocate -l 300M kept; fallocate -l 50M unwanted")
    server.stop()
    subprocess.run(["fallocate", "-l", f"{disk.free_mb - 300}M", disk.path / "theirs"], check=True)
    server.start()
    ok(box.post("/start"))
    box.output("rm unwanted")
    # Boxes are measured in the order of their starts, so this one's stop shows that the first has had its turn.
    greedy = server.create()
    greedy.run("fallocate -l 170M file")
    eventually(lambda: greedy.state == "stopped")
    assert (box.state, ok(box.get())["limits"]["disk_mb"] < 170) == ("running", True)


@AS_EACH_USER
def test_safety_actions_are_in_force_before_they_are_saved(site, phone):
    server, disk = site
    server.flags = ["--disk-reserve-mb=0"]  # or the boxes would be paused already, and the reserve given up
    server.env |= openmessage.environment(phone)
    paused, taken, stopped = server.start().create(), server.create(shared=True), server.create()
    token = ok(server.owner.post("/v1/tokens", json={}))
    revoked = [token["token"], server.agent_token, server.owner_token]
    ok(server.owner.put("/v1/secrets/api", json={"value": "a long value", "hosts": ["api.test"], "boxes": ["*"]}))
    ok(server.owner.post(f"/v1/sends/{openmessage.hold(server.agent)}/approve", json={"always": True}))
    (approval,) = ok(server.owner.get("/v1/approved-recipients"))["recipients"]
    send = openmessage.hold(server.agent, openmessage.BEN)
    disk.fill()
    for file in server.home.glob("ballast/*"):
        os.truncate(file, 0)  # as if it had all been given up, and taken

    def without_any_room(method, route, **body):
        disk.fill()
        return server.owner.request(method, route, json=body or None)

    def assert_unsaved(*request, **body):
        assert "in force" in refused(without_any_room(*request, **body), 507, "not_saved")

    assert_unsaved("POST", f"/v1/sends/{send}/deny")
    assert_unsaved("DELETE", f"/v1/approved-recipients/{approval['id']}")
    assert_unsaved("DELETE", f"/v1/tokens/{token['id']}")
    assert_unsaved("DELETE", "/v1/tokens/agent")
    assert_unsaved("DELETE", "/v1/tokens/owner")
    server.owner = server.client((server.home / "owner.token").read_text().strip())
    assert server.cli("ls").returncode == 0
    assert_unsaved("POST", f"{paused.path}/pause")
    assert_unsaved("PATCH", taken.path, shared=False)
    assert_unsaved("POST", f"{taken.path}/control/take", person="Ann")
    assert_unsaved("PUT", f"{taken.path}/network", mode="none")
    assert_unsaved("DELETE", "/v1/secrets/api")
    refused(without_any_room("PUT", f"{taken.path}/network", mode="public"), 507, "disk_full")
    refused(without_any_room("POST", f"{taken.path}/control/release", person="Ann"), 507, "disk_full")
    refused(without_any_room("POST", f"{paused.path}/resume"), 507, "disk_full")
    ok(without_any_room("POST", f"{stopped.path}/stop"))

    def assert_in_force():
        assert [server.client(each).get("/v1/boxes").status_code for each in revoked] == [401] * 3
        assert (paused.state, stopped.state, ok(taken.get())["shared"]) == ("paused", "stopped", False)
        assert (ok(taken.get("/control"))["state"], ok(taken.get("/network"))["mode"]) == ("person", "none")
        assert ok(server.owner.get("/v1/secrets"))["secrets"] == []
        assert ok(server.owner.get(f"/v1/sends/{send}"))["state"] == "denied"
        assert ok(server.owner.get("/v1/approved-recipients"))["recipients"] == []

    assert_in_force()
    disk.empty()
    eventually(lambda: not json.loads((server.home / "secrets.json").read_text())["secrets"])  # the last in the queue
    eventually(lambda: "Ann" in taken.get("/timeline").text)
    server.stop(signal.SIGKILL)
    server.start()
    assert_in_force()
