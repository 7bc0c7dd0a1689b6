"""Creating, finding, stopping and deleting boxes over REST."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from deskbox.runtimes.namespaces.cgroups import own_cgroups

from ..support.beds import eventually
from ..support.server import is_running, ok, refused


def test_a_box_is_found_by_name_id_and_label(server):
    box = server.create(name="web", labels={"team": "a", "x": "y=z"}, env={"KEY": "quince"})
    server.create(labels={"team": "b"})
    found = ok(server.agent.get("/v1/boxes", params={"label": ["team=a", "x=y=z"]}))["boxes"]
    assert [info["id"] for info in found] == [box.id] == [ok(server.agent.get("/v1/boxes/web"))["id"]]
    assert "quince" not in box.get().text
    refused(server.owner.post("/v1/boxes", json={"name": "web"}), 409, "already_exists")
    assert box.request("DELETE").status_code == 204
    refused(box.get(), 404, "box_not_found")


@pytest.mark.parametrize(
    ("spec", "status", "named"),
    [
        ({"netwrok": "none"}, 422, "netwrok"),
        ({"name": "../up"}, 422, "name"),
        ({"limits": {"memory_mb": 1}}, 422, "at least 16"),
        ({"allow": ["127.0.0.1"]}, 422, "host_ports"),
        ({"env": {"A=B": "c"}}, 422, "env"),
        ({"mounts": [{"source": "/tmp", "read_ony": True}]}, 422, "read_ony"),
        ({"mounts": [{"source": "/no/such/folder"}]}, 400, "/no/such/folder"),
        ({"mounts": [{"source": "/tmp", "target": "/proc/1"}]}, 400, "/proc/1"),
        ({"workspace": "/elsewhere"}, 400, "workspace"),
        ({"host_ports": [53]}, 400, "53"),
        ({"runtime": "quantum"}, 400, "namespaces"),
        ({"image": "nothing:latest"}, 502, "image import"),
    ],
)
def test_a_bad_box_is_refused_and_leaves_nothing(server, spec, status, named):
    before = set(os.listdir(server.home / "boxes"))
    response = server.owner.post("/v1/boxes", json=spec)
    assert (response.status_code, named in response.text) == (status, True), response.text
    assert len(ok(server.owner.get("/v1/boxes"))["boxes"]) == 1
    assert set(os.listdir(server.home / "boxes")) == before


def test_a_stopped_box_says_so_and_keeps_what_was_installed(box):
    box.output("for folder in /root /home /usr/local/bin /var /etc /workspace; do echo kept > $folder/mark; done")
    assert ok(box.post("/stop"))["state"] == "stopped"
    assert "Start it" in refused(box.post("/shell/execute", cmd="true"), 409, "box_stopped")
    refused(box.post("/pause"), 409, "box_stopped")
    ok(box.post("/start"))
    assert box.output("cat {/root,/home,/usr/local/bin,/var,/etc,/workspace}/mark | uniq -c").split() == ["6", "kept"]


def test_the_default_box_starts_on_use_and_comes_back_empty(server):
    box = server.default
    box.output("touch /root/private shared")
    ok(box.post("/stop"))
    assert box.succeeds("test -e /root/private")
    ok(box.request("DELETE"))
    assert server.default.output("ls; ls /root") == "shared"


@pytest.mark.parametrize(
    ("method", "route", "code"), [("POST", "/stop", "box_stopped"), ("DELETE", "", "box_not_found")]
)
def test_a_call_in_flight_reports_what_happened_to_its_box(box, method, route, code):
    with ThreadPoolExecutor() as pool:
        call = pool.submit(
            box.get, f"/processes/{box.start('echo up; sleep 600')['id']}/output", stdout_offset=3, wait=600
        )
        box.output("true")
        ok(box.request(method, route))
    body = call.result().json()
    assert body.get("code") == code or body["process"]["exit_code"] == -15


def test_twenty_boxes_made_and_deleted_at_once_leave_nothing(server):
    def churn(_):
        box = server.create()
        pid = box.outer_pid
        ok(box.request("DELETE"))
        return box.id, pid

    with ThreadPoolExecutor(20) as pool:
        gone = list(pool.map(churn, range(20)))
    for box_id, pid in gone:
        assert not is_running(pid)
        assert not (server.home / "boxes" / box_id).exists()
        assert not any((folder / f"deskbox-{box_id}").exists() for folder in own_cgroups().values())


def test_a_box_that_wrecked_its_own_files_starts_again(server, tmp_path):
    (tmp_path / "canary").write_text("pear")
    box = server.create(mounts=[{"source": str(tmp_path), "target": "/mnt/inner/data", "read_only": True}])
    box.run(f"rm -rf /etc /tmp /root /var; mv /mnt /old; ln -s {tmp_path} /mnt")
    ok(box.post("/stop"))
    ok(box.post("/start"))
    assert box.output("cat /mnt/inner/data/canary") == "pear"
    assert os.listdir(tmp_path) == ["canary"]


def test_an_idle_box_stops_but_not_while_a_command_runs(server):
    working = server.create(idle_timeout_seconds=1.5)
    working.start("echo up; sleep 600")
    idle = server.create(idle_timeout_seconds=2)
    eventually(lambda: idle.state == "stopped")
    assert "idle for 2 s" in refused(idle.post("/shell/execute", cmd="true"), 409, "box_stopped")
    assert working.state == "running"


def test_a_working_box_with_a_very_short_idle_timeout_is_not_asked_without_pause(server):
    working = server.create(idle_timeout_seconds=1e-9, start_on_use=True)
    eventually(lambda: working.state == "stopped")
    working.start("echo up; sleep 600")
    guest = psutil.Process(working.outer_pid).children()[0]
    before, idle = guest.num_ctx_switches().voluntary, server.create(idle_timeout_seconds=2)
    eventually(lambda: idle.state == "stopped")
    assert guest.num_ctx_switches().voluntary - before < 200  # how often it was woken
    assert working.state == "running"


def test_a_box_is_deleted_when_its_lifetime_ends(server):
    box = server.create(lifetime_seconds=600)
    ok(box.post("/renew", lifetime_seconds=0.1))
    eventually(lambda: box.get().status_code == 404)
    assert not (server.home / "boxes" / box.id).exists()


def test_a_mounted_folder_that_is_made_again_is_noticed(server):
    mounts = [{"source": str(server.workspace), "target": "/data"}]
    box, default = server.create(mounts=mounts), server.default
    default.output("true")
    shutil.rmtree(server.workspace)
    assert "is gone" in refused(default.post("/shell/execute", cmd="ls"), 409, "mount_replaced")
    server.workspace.mkdir()
    (server.workspace / "fresh").touch()
    assert default.output("ls") == "fresh"
    assert "Stop the box and start it" in refused(box.post("/shell/execute", cmd="ls"), 409, "mount_replaced")
    ok(box.post("/stop"))
    ok(box.post("/start"))
    assert box.output("ls /data") == "fresh"


def test_open_files_with_no_name_count_as_disk_usage(server):
    box = server.default
    hold = "exec 3>/root/a 4>/dev/shm/b 5>c; rm /root/a /dev/shm/b c"
    box.start(f"{hold}; for fd in 3 4 5; do head -c 20000000 /dev/zero >&$fd; done; echo up; sleep 600 & sleep 600")
    assert 20_000_000 <= ok(box.get())["usage"]["disk_bytes"] < 30_000_000


def test_the_owner_turns_containers_on_and_off_and_the_box_keeps_its_files(server, box):
    box.output("echo kept > file")
    refused(server.agent.put(f"{box.path}/containers", json={"enabled": True}), 403, "forbidden")
    refused(server.default.request("PUT", "/containers", json={"enabled": True}), 400, "unsupported")
    assert server.cli("containers", "on", box.name).stdout == f"{box.name} has containers on\n"
    result = box.run("unshare --user cat file")
    assert (result["stdout"], "was restarted" in result["note"], box.run("true")["note"]) == ("kept\n", True, None)
    assert ok(box.request("PUT", "/containers", json={"enabled": False}))["containers"] is False
    assert not box.succeeds("unshare --user true")
    assert "set containers to" in server.cli("log", box.name).stdout
