"""The limits of a box that need cgroups or a disk of its own."""

from ..support.beds import need_root
from ..support.server import ok, refused


def test_memory_is_limited_by_default_and_a_fork_bomb_ends_with_its_timeout(server, cgroups):
    assert {"memory_mb", "processes", "disk_mb"} <= server.create().info["enforced"].keys()
    box = server.create(limits={"processes": 60})
    assert box.run("bomb() { bomb | bomb & }; bomb; while :; do :; done", timeout=2)["timed_out"]
    assert box.run("exec pgrep -lv deskbox-guest")["stdout"] == ""


def test_filling_memory_backed_folders_does_not_kill_the_guest(server, cgroups):
    box = server.create(limits={"memory_mb": 64})
    assert "No space" in box.run("cat /dev/zero > /dev/shm/a; cat /dev/zero > /run/a; cat /dev/zero > /dev/a")["stderr"]
    assert box.output("echo here") == "here"


def test_a_full_disk_is_a_clear_error_and_leaves_the_old_file_intact(server):
    need_root()
    box = server.create(limits={"disk_mb": 16})
    box.upload("file", b"old")
    assert "full" in refused(box.request("PUT", "/files/upload?path=file", content=bytes(30 << 20)), 507, "disk_full")
    ok(box.post("/stop"))
    ok(box.post("/start"))
    assert box.output("cat file; ls -A") == "oldfile"


def test_the_default_boxs_disk_follows_the_setting(new_server):
    need_root()
    server, fill = new_server("--disk-mb=32"), "head -c 40000000 /dev/zero > /root/large"
    assert not server.start().default.succeeds(f"echo kept > /root/small; {fill}")
    server.stop()
    server.flags = ["--disk-mb=96"]
    assert server.start().default.output(f"{fill} && cat /root/small") == "kept"
