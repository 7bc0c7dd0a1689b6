"""Commands at the server's limits and on full disks."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from ..support.beds import need_root
from ..support.server import ok, refused


def test_limits_on_commands_boxes_and_sizes_refuse_with_the_setting_to_raise(new_server):
    server = new_server("--max-commands=2", "--max-boxes=1", "--max-body-mb=1", "--max-upload-mb=2").start()
    box = server.create()
    assert "DESKBOX_MAX_BOXES" in refused(server.owner.post("/v1/boxes"), 429, "too_many_boxes")
    assert "DESKBOX_MAX_BODY_MB" in refused(
        box.post("/files/write", path="a", content="x" * (1 << 20)), 413, "too_large"
    )
    box.upload("kept", b"x" * (2 << 20))
    for content in (b"y" * (3 << 20), iter([b"y" * (1 << 20)] * 3)):
        response = box.request("PUT", "/files/upload", params={"path": "kept"}, content=content)
        assert "DESKBOX_MAX_UPLOAD_MB" in refused(response, 413, "too_large")
    assert box.output("ls -A; head -c 1 kept") == "kept\nx"
    refused(box.get("/files/read", path="kept"), 413, "too_large")
    first, _ = (box.start("echo up; sleep 600") for _ in range(2))
    assert "DESKBOX_MAX_COMMANDS" in refused(box.post("/shell/execute", cmd="true"), 429, "too_many_commands")
    ok(box.request("DELETE", f"/processes/{first['id']}"))
    assert box.succeeds("true")


@pytest.mark.parametrize("before", ["true", "cat /dev/zero > filler"])
def test_streams_lose_nothing_on_a_small_or_full_disk(server, before):
    need_root()
    box = server.create(limits={"disk_mb": 16})
    box.run(before)
    expected = "".join(f"{number}\n" for number in range(1, 3_000_001))
    with ThreadPoolExecutor() as pool:
        for done in pool.map(lambda _: server.cli("exec", box.id, "seq 3000000"), range(3)):
            assert (done.returncode, done.stderr, done.stdout == expected) == (0, "", True)
    box.output("rm -f filler; head -c 6000000 /dev/zero > room")


def test_old_logs_make_way_on_a_full_disk(server):
    need_root()
    box = server.create(limits={"disk_mb": 16})
    box.run("seq 300000")
    box.run("cat /dev/zero > filler")
    assert not box.run("seq 100000")["truncated"]
