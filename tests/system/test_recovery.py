"""Recovery after a server is killed, stopped or restarted."""

import os
import signal
import socket
import sqlite3
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from deskbox.base.home import listen_at
from deskbox.guest.shared import protocol

from ..support.beds import eventually
from ..support.processes import children_with_argument
from ..support.server import Box, is_running, ok, refused


def test_a_killed_server_loses_no_box_process_output_or_exit_code(new_server):
    server = new_server().start()
    box = server.create(name="kept")
    box.output("mkfifo go")
    with ThreadPoolExecutor() as pool:
        pool.submit(box.post, "/shell/execute", cmd="echo before; cat go; exit 7", timeout=600)
        (process,) = eventually(lambda: [process for process in box.processes() if process["exit_code"] is None])
        server.stop(signal.SIGKILL)
    assert server.start().agent.get("/v1/boxes/kept").json()["state"] == "running"
    box.output("echo after > go")
    ended = box.finish(process)
    assert (ended["stdout"]["data"], ended["process"]["exit_code"]) == ("before\nafter\n", 7)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_boxes_cleanly_and_leaves_no_process(new_server, number):
    server = new_server().start()
    box = server.create()
    box.start("trap 'echo saved > work; exit' TERM; echo up; sleep 600 & wait")
    pids = [box.outer_pid, *(child.pid for child in psutil.Process(server.process.pid).children())]
    with server.agent.stream("GET", "/sse") as open_stream:
        lines = open_stream.iter_lines()
        next(lines)
        assert server.stop(number) == 0
    eventually(lambda: not any(map(is_running, pids)))
    assert server.log == ""
    server.start()
    ok(box.post("/start"))
    assert box.output("cat work") == "saved"


def test_keep_boxes_leaves_a_streamed_command_running(new_server):
    server = new_server("--keep-boxes").start()
    box = server.create()
    with server.agent.stream("POST", f"{box.path}/shell/stream", json={"cmd": "sleep 600"}) as stream:
        lines = stream.iter_lines()
        next(lines)
        server.stop()
    server.start()
    assert [process["exit_code"] for process in box.processes()] == [None]


def test_a_second_server_on_one_home_is_refused(server):
    second = server.cli("serve")
    assert (second.returncode, f"pid {server.process.pid}" in second.stderr) == (1, True)
    assert server.cli("ls").returncode == 0


def test_a_box_that_died_with_the_machine_is_stopped_and_intact(new_server):
    server = new_server().start()
    box = server.create()
    box.output("echo kept > file")
    ok(box.post("/pause"))
    ok(box.post("/resume"))
    server.stop(signal.SIGKILL)
    pid = box.outer_pid
    psutil.Process(pid).children()[0].kill()
    eventually(lambda: not is_running(pid))
    server.start()
    assert box.state == "stopped"
    ok(box.post("/start"))
    assert box.output("cat file") == "kept"


def test_a_killed_bubblewrap_leaves_no_guest_behind(box):
    (guest,) = psutil.Process(box.outer_pid).children()
    os.kill(box.outer_pid, signal.SIGKILL)
    eventually(lambda: box.state == "stopped")
    eventually(lambda: not is_running(guest.pid))


def test_a_killed_launcher_is_replaced(server):
    (launcher,) = children_with_argument(server.process.pid, "launcher")
    launcher.kill()
    eventually(lambda: not is_running(launcher.pid))
    assert server.create().output("echo here") == "here"


def test_a_deletion_that_a_crash_cut_short_is_finished(new_server):
    server = new_server().start()
    box = server.create()
    pid = box.outer_pid
    server.stop(signal.SIGKILL)
    with sqlite3.connect(server.home / "state.db") as database:
        database.execute("UPDATE boxes SET deleting = 1 WHERE id = ?", [box.id])
    database.close()
    server.start()
    refused(box.get(), 404, "box_not_found")
    assert not is_running(pid)
    assert not (server.home / "boxes" / box.id).exists()


def test_the_default_box_follows_a_new_workspace_after_a_crash(new_server, tmp_path):
    server = new_server().start()
    server.default.output("echo kept > /root/file; touch old")
    server.stop(signal.SIGKILL)
    server.env["SANDBOX_ROOT"] = str(tmp_path / "other")
    assert server.start().default.output(f"pwd; cat /root/file; ls {server.workspace}") == f"{tmp_path}/other\nkept"


@pytest.mark.parametrize(("damage", "advice"), [("newer", "Upgrade Deskbox"), ("garbage", "backup")])
def test_a_database_that_cannot_be_read_stops_start_up_and_is_left_alone(new_server, damage, advice):
    server = new_server()
    server.home.mkdir()
    path = server.home / "state.db"
    if damage == "newer":
        sqlite3.connect(path).execute("PRAGMA user_version = 99").connection.close()
    else:
        path.write_bytes(b"not a database" * 100)
    before, failed = path.read_bytes(), server.cli("serve")
    assert (failed.returncode, advice in failed.stderr, "Traceback" in failed.stderr) == (1, True, False)
    assert path.read_bytes() == before


def reply(fields):
    return lambda channel: protocol.frame(protocol.REPLY, channel, protocol.pack_message(fields))


PROCESS = {"id": "a", "command": "", "ended_at": None, "exit_code": 0}
PROCESS |= dict.fromkeys(("pid", "started_at", "stdout_bytes", "stderr_bytes"), 0)
PROCESS |= dict.fromkeys(("timed_out", "cancelled", "out_of_memory"), False)
GARBAGE = {
    "noise": lambda _: b"\xff" * 100,
    "a huge frame": lambda channel: protocol.HEADER.pack(protocol.REPLY, channel, 1 << 31),
    "not json": lambda channel: protocol.frame(protocol.REPLY, channel, struct.pack("!I", 3) + b"{{{"),
    "deep json": lambda channel: protocol.frame(protocol.REPLY, channel, struct.pack("!I", 10**5) + b"[" * 10**5),
    "the wrong shape": reply({"process": 5}),
    "half a character": reply({"process": PROCESS | {"cwd": "\ud800"}, "starts": [0, 0], "split": 0}),
    "an unasked answer": lambda channel: reply({})(channel + 1),
    "a flood": lambda channel: protocol.frame(protocol.DATA, channel, bytes(1 << 20)) * 3,
}


def impersonate(listener, answer):
    """Behaves while the server takes the box over, then gives `answer` to whatever a client asks."""
    with listener, listener.accept()[0] as connection:
        parser = protocol.FrameParser()
        proper = {"hello": reply({"protocol": protocol.VERSION}), "terminal.list": reply({"terminals": []})}
        try:
            while data := connection.recv(1 << 16):
                for kind, channel, payload in parser.feed(data):
                    if kind == protocol.REQUEST:
                        connection.sendall(proper.get(protocol.unpack_message(payload)[0]["op"], answer)(channel))
        except ConnectionError:
            return


def test_a_guest_that_sends_garbage_costs_only_its_own_box(new_server):
    server = new_server("--keep-boxes").start()
    bystander, victims = server.create(), {kind: server.create() for kind in GARBAGE}
    server.stop()
    for kind, box in victims.items():
        listener = listen_at(server.home / "boxes" / box.id / "guest.sock", socket.SOCK_STREAM)
        threading.Thread(target=impersonate, args=(listener, GARBAGE[kind]), daemon=True).start()
    server.start()
    for kind, box in victims.items():
        assert "broke the protocol" in refused(box.post("/shell/execute", cmd="true"), 409, "box_stopped"), kind
        assert Box(server, ok(box.post("/start"))).succeeds("true")
    assert bystander.succeeds("true")
    assert "Traceback" not in server.log
