"""A box's network access, against a stand-in internet."""

import asyncio
import base64
import json
import os
import select
import signal
import socket
import threading

import pytest

from deskbox.base.home import Home
from deskbox.egress.policy import NetworkPolicy
from deskbox.egress.worker_client import EgressClient

from ..support import internet
from ..support.beds import DEADLINE, eventually, need_programs, need_root
from ..support.egress import egress_worker
from ..support.server import Server, is_running


@pytest.fixture(scope="module")
def bed():
    need_root()
    need_programs("unshare", "ip", "curl")


@pytest.fixture(scope="module")
def online(bed, tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("online"), prefix=internet.PREFIX).start()
    yield server
    server.close()


def fetch(box, url, flags=""):
    return box.run(f"curl -sf --max-time 20 {flags} {url}")["stdout"]


def egress_log(server):
    return [json.loads(line) for line in (server.home / "logs/egress.log").read_text().splitlines()]


def test_any_tcp_program_reaches_a_public_host_and_is_logged(online):
    box = online.create()
    assert (fetch(box, "public.test"), fetch(box, "203.0.113.5:8000")) == ("203.0.113.5:80", "203.0.113.5:8000")
    script = (
        "head -c 20000000 /dev/urandom > sent; exec 3<>/dev/tcp/public.test/7; cat sent >&3 "
        "& head -c 20000000 <&3 | cmp - sent"
    )
    assert box.succeeds(script)
    entry = [entry for entry in egress_log(online) if entry["box"] == box.name][-1]
    assert (entry["verdict"], entry["port"], entry["names"]) == ("allowed", 7, ["public.test"])


@pytest.mark.parametrize("flags", ["", "--noproxy '' -x 127.0.0.1:2", "--noproxy '' -p -x 127.0.0.1:2"])
def test_private_hosts_and_the_machine_are_closed_by_every_way_out(online, flags):
    box = online.create()
    assert fetch(box, "public.test", flags) == "203.0.113.5:80"
    for target in ("intranet.test", "10.1.2.3", internet.MACHINE, "loop.test", "127.0.0.1:8000", "[::ffff:10.1.2.3]"):
        assert fetch(box, target, flags) == "", target
    assert not box.succeeds("getent hosts intranet.test")


def test_an_allow_list_opens_what_it_names_and_only_for_its_box(online):
    box, neighbour = online.create(allow=["intranet.test:8000", "192.168.7.0/24"]), online.create()
    assert (fetch(box, "intranet.test:8000"), fetch(box, "printer.test")) == ("10.1.2.3:8000", "192.168.7.7:80")
    assert (fetch(box, "intranet.test:80"), fetch(neighbour, "10.1.2.3:8000")) == ("", "")


def test_the_owner_can_count_more_addresses_as_private(bed, new_server):
    server = new_server("--private-range=203.0.113.0/24", prefix=internet.PREFIX).start()
    assert [fetch(server.create(allow=rules), "public.test") for rules in ([], ["public.test"])] == [
        "",
        "203.0.113.5:80",
    ]


def test_a_box_with_no_network_reaches_nothing_but_itself(online):
    box = online.create(network="none")
    assert (fetch(box, "public.test"), fetch(box, "203.0.113.5"), fetch(box, "public.test", "-x 127.0.0.1:2")) == (
        "",
        "",
        "",
    )
    box.start("echo mine > index.html; /usr/bin/python3 -u -m http.server 80")
    assert fetch(box, "localhost") == "mine\n"


def test_a_box_cannot_undo_its_redirect(online):
    assert not online.create().succeeds("ip route del default")


def test_a_host_port_opens_one_port_of_the_loopback(new_server):
    with socket.create_server(("127.0.0.1", 0)) as opened, socket.create_server(("127.0.0.1", 0)) as closed:
        threading.Thread(target=lambda: opened.accept()[0].sendall(b"hello\n"), daemon=True).start()
        box = new_server("--host-port", str(opened.getsockname()[1])).start().default
        assert box.output(f"head -1 < /dev/tcp/localhost/{opened.getsockname()[1]}") == "hello"
        assert not box.succeeds(f": < /dev/tcp/localhost/{closed.getsockname()[1]}")


def test_the_network_outlives_its_worker_and_the_server(new_server):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        threading.Thread(target=internet.echo, args=(listener.dup(),), daemon=True).start()
    server = new_server("--host-port", str(port)).start()
    box, ping = server.default, f"exec 3<>/dev/tcp/localhost/{port}; echo hi >&3; head -1 <&3"
    assert box.output(ping) == "hi"
    worker = egress_worker(server)
    os.kill(worker.pid, signal.SIGKILL)
    eventually(lambda: not is_running(worker.pid) and box.succeeds(ping))
    held = box.start(f"{ping}; read x; echo again >&3; head -1 <&3", keep_stdin_open=True)
    server.stop(signal.SIGKILL)
    server.start()
    box.post(f"/processes/{held['id']}/stdin", data="\n")
    assert box.finish(held)["stdout"]["data"] == "hi\nagain\n"


def test_the_machines_proxy_carries_a_boxs_traffic_and_keeps_its_password(bed, new_server):
    proxy = f"http://me:hunter2@127.0.0.1:{internet.PROXY_PORT}"
    env = {"http_proxy": proxy, "HTTPS_PROXY": proxy, "no_proxy": "public.test"}
    box = new_server(env=env, prefix=internet.PREFIX).start().default
    assert (
        fetch(box, "far.test/a") == f"127.0.0.1:3128 http://far.test/a Basic {base64.b64encode(b'me:hunter2').decode()}"
    )
    assert fetch(box, "far.test/a", "-p") == "127.0.0.1:3128 /a None"
    assert (fetch(box, "public.test"), fetch(box, "intranet.test")) == ("203.0.113.5:80", "")
    assert "hunter2" not in box.output("env")


def test_a_private_package_mirror_is_reachable_without_being_allowed(bed, new_server):
    box = new_server(env={"PIP_INDEX_URL": "http://intranet.test:8000/simple"}, prefix=internet.PREFIX).start().default
    assert (fetch(box, "$PIP_INDEX_URL"), fetch(box, "intranet.test")) == ("10.1.2.3:8000", "")


@pytest.mark.anyio
async def test_the_worker_never_gets_a_socket_that_took_the_number_of_a_deleted_boxs(tmp_path):
    """In process, as the REST API cannot time a deletion to fall while the request waits for the worker."""
    home = Home(tmp_path / "home")
    home.create()
    egress, policy = EgressClient(home, {}, print), NetworkPolicy("public")
    (stream, its_guest), (other, other_guest) = socket.socketpair(), socket.socketpair()
    with stream, its_guest, other, other_guest:
        asking = asyncio.create_task(egress.configure("key", "id", "box", policy, ["proxy"], [stream.fileno()]))
        await asyncio.sleep(0)
        asking.cancel()
        os.dup2(other.fileno(), stream.fileno())
        egress.start()
        await egress.configure("key", "id", "box", policy)
        await egress.close()
        assert select.select([its_guest, other_guest], [], [], DEADLINE)[0] == [its_guest]
        assert b"egress.watch" in its_guest.recv(999)
