"""Snapshots on the namespaces runtime: limits, other users and crashes."""

import pytest

from ..support import fault_injection, ordinary_user
from ..support.beds import need_root
from ..support.server import ok, refused
from ..support.snapshots import (
    changes,
    clean_up_snapshots,  # noqa: F401
    delete_snapshots,
    fork,
    roll_back,
    take,
)


def test_a_patch_does_not_show_a_file_of_the_machine_that_the_box_cannot_read(new_server):
    need_root()
    plant = "mount -t tmpfs -o mode=755 none /usr/local; echo fig | tee /usr/local/open > /usr/local/shut"
    server = new_server(
        prefix=["unshare", "--mount", "sh", "-ec", f'{plant}; chmod 600 /usr/local/shut; exec "$@"', "-"]
    )
    box = server.start().create()
    box.output("! cat /usr/local/shut && rm -f /usr/local/open /usr/local/shut")
    found = ok(server.agent.get(f"{box.path}/diff?patch=true"))["changes"]
    assert [(each["path"], bool(each["patch"])) for each in found] == [
        ("/usr/local/open", True),
        ("/usr/local/shut", False),
    ]


@pytest.mark.parametrize("ids", ["disk", "many", "one"])
def test_it_all_works_on_a_disk_of_its_own_and_without_root(new_server, tmp_path, ids):
    need_root()
    server = new_server("--review", prefix=() if ids == "disk" else ordinary_user.prefix(ids, tmp_path))
    server.flags += ("--disk-mb=64",) * (ids == "disk")
    (server.workspace / "theirs").write_text("old\n")
    box = server.start().default
    owner = "0:0" if ids == "one" else "12:34"
    box.output(
        f"echo new > theirs; cd; echo x > shut; chown {owner} shut; chmod 0 shut; rm /etc/profile /usr/local/bin/apt"
    )
    look = "cat theirs ~/shut; stat -c '%u:%g %a' ~/shut; test ! -e /etc/profile -a ! -e /usr/local/bin/apt"
    snapshot = take(box)
    box.output("rm ~/shut theirs")
    assert changes(box, snapshot=snapshot) == {"/root/shut": "deleted", f"{server.workspace}/theirs": "deleted"}
    roll_back(box, snapshot)
    assert box.output(look) == fork(box)[0].output(look) == f"new\nx\n{owner} 0"
    exported = server.owner.get(f"/v1/snapshots/{snapshot}/export").raise_for_status().content
    imported = server.create(snapshot=ok(server.owner.post("/v1/snapshots/import", content=exported))["id"])
    assert imported.output(look.replace("theirs", "")) == f"x\n{owner} 0"
    assert ok(box.post("/review/apply"))["refused"] == []
    assert (server.workspace / "theirs").read_text() == "new\n"
    assert (server.workspace / "theirs").stat().st_uid == server.workspace.stat().st_uid


def test_limits_on_boxes_and_on_snapshots_refuse_before_anything_is_made(new_server):
    server = new_server("--max-boxes=2", "--snapshots-mb=1").start()
    box = server.create()
    refused(box.post("/fork", count=2), 429, "too_many_boxes")
    box.output("head -c 2M /dev/urandom > big")
    ok(server.agent.post(f"{box.path}/snapshots"))
    assert "DESKBOX_SNAPSHOTS_MB" in refused(server.agent.post(f"{box.path}/snapshots"), 507, "disk_full")
    assert (len(ok(server.owner.get("/v1/boxes"))["boxes"]), len(ok(box.get("/snapshots"))["snapshots"])) == (2, 1)
    roll_back(box, take(box), keep=False)
    delete_snapshots(server)  # the box still stands on their files
    refused(server.agent.post(f"{box.path}/snapshots"), 507, "disk_full")


@pytest.mark.timeout(600)  # it starts a server some 25 times, while other workers use the cores
@pytest.mark.parametrize("fault", ["crash", "full disk"])
def test_a_fault_at_any_step_of_a_snapshot_or_a_rollback_leaves_the_old_files_or_the_new(new_server, tmp_path, fault):
    faults = fault_injection.FaultInjector(tmp_path, fault)
    server = new_server(env=faults.env).start()
    box = server.create()
    box.output("echo old | tee one /usr/local/two")
    snapshot = take(box)
    for step in faults.each_step(server):
        box.output(f"echo {step} | tee one /usr/local/two")
        with faults.armed():
            box.post("/rollback", snapshot=snapshot)
        ok(box.post("/start"))
        now = box.output("cat one /usr/local/two").split()
        assert now in (["old"] * 2, [str(step)] * 2)
        if now[0] == "old":  # then what it had must have been kept
            latest = ok(box.get("/snapshots"))["snapshots"][-1]["id"]
            assert fork(box, snapshot=latest)[0].output("cat one /usr/local/two").split() == [str(step)] * 2
    assert step > 6
    for each in ok(server.owner.get("/v1/boxes"))["boxes"]:
        ok(server.owner.delete(f"/v1/boxes/{each['id']}"))
    delete_snapshots(server)
    assert {path.name for path in (server.home / "snapshots").rglob("[!.]*")} == {"layers", "drafts"}
