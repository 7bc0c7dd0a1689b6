"""E2B's commands and watches across a restart."""

import e2b
import pytest

from ..support.e2b import e2b_env, point_at, sandbox  # noqa: F401
from ..support.e2b_sdks import sdk  # noqa: F401

pytestmark = pytest.mark.anyio


def test_pids_and_watches_outlast_the_server(new_server, monkeypatch):
    server = new_server("--keep-boxes").start()
    point_at(monkeypatch, server)
    first = e2b.Sandbox.create()
    pid = first.commands.run("read word; touch $word; echo $word", background=True, stdin=True).pid
    watch = first.files.watch_dir("~")
    server.stop()
    server.env["MCP_ADDR"] = server.url.removeprefix("http://")
    server.start()
    again = e2b.Sandbox.connect(first.sandbox_id)
    handle = again.commands.connect(pid)
    handle.send_stdin("fig\n")
    assert handle.wait().stdout == "fig\n"
    assert watch.get_new_events()[0].name == "fig"
