"""A box or client that exhausts its resources does not affect the others."""

import json
import socket
from urllib.parse import urlsplit

import psutil
import pytest

from ..support.beds import eventually, need_root
from ..support.server import is_running, ok

LIMITS = {"memory_mb": 128, "processes": 64, "cpus": 0.5, "disk_mb": 16}
HOG = "exec 2>&-; while :; do python3 -c 'hoard = b\"x\" * (1 << 30)'; echo $? >> /dev/shm/deaths; done"


def assert_unaffected(server, bystander):
    """Asserts that `bystander` can write, fork and allocate memory, and that a new box can be created."""
    assert bystander.output("head -c 30M /dev/zero | tee large | tail | wc -c") == str(30 << 20)
    assert server.create().output("echo new") == "new"


def test_a_fork_bomb_stays_in_its_box(server, box, cgroups):
    unruly = server.create(limits=LIMITS)
    unruly.start("echo lit; exec 2>&-; bomb() { while :; do bomb & done; }; bomb")
    eventually(lambda: ok(unruly.get())["usage"]["processes"] >= LIMITS["processes"])
    assert_unaffected(server, box)
    outer = unruly.outer_pid
    ok(unruly.request("DELETE"))
    assert not is_running(outer)


def test_a_memory_hog_is_killed_again_and_again_and_nothing_else_is(server, box, cgroups):
    unruly = server.create(limits=LIMITS)
    unruly.start(f"echo begun; {HOG}")
    eventually(lambda: unruly.get("/files/download", path="/dev/shm/deaths").text.startswith("137\n137\n"))
    assert_unaffected(server, box)
    assert unruly.state == "running"


def test_a_full_disk_affects_only_its_own_box(server, box):
    need_root()
    unruly = server.create(limits={"disk_mb": 16})
    unruly.start("cat /dev/zero 2>&1 > full; while :; do cat /dev/zero >> full; done 2>&-")
    assert unruly.request("PUT", "/files/upload?path=more", content=bytes(1 << 20)).json()["code"] == "disk_full"
    assert_unaffected(server, box)


@pytest.mark.parametrize("route", ["POST /shell/stream", "GET /files/download?path=endless"])
def test_a_client_that_never_reads_holds_up_only_itself(server, box, route):
    unruly, gateway = server.create(limits={"memory_mb": 128}), psutil.Process(server.process.pid)
    unruly.output("truncate -s 100G endless")
    before, (method, path) = gateway.memory_info().rss, route.split()
    body, address = json.dumps({"cmd": "yes", "timeout": 600}), urlsplit(server.url)
    head = f"{method} {unruly.path}{path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {server.agent_token}\r\n"
    with socket.create_connection((address.hostname, address.port)) as deaf:
        deaf.sendall(f"{head}Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        eventually(lambda: len(deaf.recv(1 << 15, socket.MSG_PEEK)) == 1 << 15)
        assert_unaffected(server, box)
        assert unruly.output("echo itself too") == "itself too"
        assert gateway.memory_info().rss - before < 100 << 20
    eventually(lambda: all(process["exit_code"] is not None for process in unruly.processes()))
