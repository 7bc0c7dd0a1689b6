"""Checks that a box's host ports can be changed. It runs on each runtime, in the stand-in internet."""

from .beds import eventually
from .egress import change_network, hold_connection, is_connection_open, kill_worker
from .internet import ECHO_PORT, OTHER_PORT
from .server import ok, refused

_SERVE = f"python3 -c 'import socket; s = socket.create_server((\"\", {OTHER_PORT})); print(flush=True); input()'"


def add(box, *ports, client=None):
    return (client or box.server.owner).post(f"{box.path}/network/host-ports", json={"ports": ports})


def remove(box, *ports, client=None):
    return (client or box.server.owner).delete(f"{box.path}/network/host-ports", params={"port": ports})


def reaches_the_machine(box):
    request = f"exec 3<>/dev/tcp/127.0.0.1/{OTHER_PORT}; printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3; tail -1 <&3"
    return box.run(request)["stdout"] == f"127.0.0.1:{OTHER_PORT}"


def check_changes_in_a_running_box(box):
    outside = hold_connection(box, "public.test")
    assert not reaches_the_machine(box)
    assert ok(add(box, OTHER_PORT, ECHO_PORT))["host_ports"] == [OTHER_PORT, ECHO_PORT]
    assert reaches_the_machine(box)
    kept = hold_connection(box, "127.0.0.1")
    assert ok(remove(box, OTHER_PORT))["host_ports"] == [ECHO_PORT]
    assert not reaches_the_machine(box)
    assert (is_connection_open(box, outside), is_connection_open(box, kept)) == (True, True)

    own_server = box.start(_SERVE, keep_stdin_open=True)
    assert f"port {OTHER_PORT}" in refused(add(box, 8001, OTHER_PORT), 409, "in_use")
    assert ok(box.get("/network"))["host_ports"] == [ECHO_PORT]
    ok(box.post(f"/processes/{own_server['id']}/stdin", data="\n"))
    assert box.finish(own_server)["process"]["exit_code"] == 0

    cut = hold_connection(box, "127.0.0.1")
    ok(change_network(box, host_ports=[OTHER_PORT]))
    assert not is_connection_open(box, cut)
    kill_worker(box.server)
    eventually(lambda: reaches_the_machine(box))
    assert not box.succeeds(f": < /dev/tcp/127.0.0.1/{ECHO_PORT}")
