"""The E2B API across restarts, with cgroups and as an ordinary user."""

# ruff: noqa: F811

import datetime

from e2b import Sandbox, SandboxState

from ..support import ordinary_user
from ..support.beds import need_programs, need_root
from ..support.e2b import box_of, e2b_env, fails, point_at, sandbox  # noqa: F401


def test_metrics_measure_the_sandbox(e2b_env, cgroups):
    sandbox = Sandbox.create(cpu_count=1, memory_mb=256)
    sandbox.get_metrics()
    box_of(e2b_env, sandbox).output("head -c 30M /dev/zero > ~/file; sync ~/file")
    before, after = sandbox.get_metrics()
    assert (after.cpu_count, after.mem_total, sandbox.get_info().memory_mb) == (1, 256 << 20, 256)
    assert after.disk_used - before.disk_used >= 29 << 20
    assert 0 < after.mem_used <= after.mem_total
    assert 0 < after.cpu_used_pct <= 100
    hour = datetime.timedelta(hours=1)
    assert sandbox.get_metrics(start=after.timestamp + hour) == sandbox.get_metrics(end=after.timestamp - hour) == []


def test_sandboxes_survive_a_restart_under_a_base_path(new_server, monkeypatch):
    server = new_server(env={"BASE_PATH": "/lab", "DESKBOX_PREVIEW_DOMAIN": "boxes.test"}).start()
    server.env["MCP_ADDR"] = server.url.removeprefix("http://").removesuffix("/lab")
    point_at(monkeypatch, server)
    running, paused = Sandbox.create(idempotency_key="job-1"), Sandbox.create()
    running.files.write("file", "kept")
    url = running.download_url("file")
    paused.pause()
    server.stop()
    server.start()
    assert server.client(None).get(url).text == running.commands.run("cat file").stdout == "kept"
    assert Sandbox.create(idempotency_key="job-1").sandbox_id == running.sandbox_id
    with fails(409, "Idempotency-Key"):
        Sandbox.create(idempotency_key="job-1", timeout=9)
    assert (paused.get_info().state, paused.is_running()) == (SandboxState.PAUSED, False)
    assert paused.connect().is_running()
    assert running.get_host(80).startswith(f"80-{running.sandbox_id}.boxes.test:")
    assert "Traceback" not in server.log


def test_with_no_subordinate_ids_the_user_is_another_name_for_root(new_server, monkeypatch, tmp_path):
    need_root()
    need_programs("unshare")
    server = new_server(prefix=ordinary_user.prefix("one", tmp_path)).start()
    point_at(monkeypatch, server)
    sandbox = Sandbox.create()
    for user in (None, "user"):
        assert sandbox.commands.run("echo $USER $PWD $(sudo id -u)", user=user).stdout == "user /home/user 0\n"
    assert sandbox.commands.run("id -u", user="root").stdout == "0\n"
