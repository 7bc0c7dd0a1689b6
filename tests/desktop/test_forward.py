"""`deskbox forward` and --legacy-ports."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys

import pytest

from ..support.beds import DEADLINE, need_programs, need_root


@contextlib.contextmanager
def forwarding(server, env, *args):
    """The local ports, and the command's standard error."""
    argv, pipe = [*server.program, "forward", "--json", *args], subprocess.PIPE
    # A shell's background job ignores SIGINT, and so would its children.
    options = {"text": True, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(argv, env=server.env | env, stdout=pipe, stderr=pipe, **options) as command:
        try:
            told = "".join(line or pytest.fail(command.stderr.read()) for line in iter(command.stdout.readline, "}\n"))
            yield [each["local"] for each in json.loads(told + "}")["forwards"]], command.stderr
        finally:
            command.send_signal(signal.SIGINT)
        assert (command.wait(DEADLINE), command.stderr.read()) == (130, "")


REVERSER = """
import socket
listener = socket.create_server(("127.0.0.1", 5432))
print(flush=True)
while True:
    with listener.accept()[0] as peer, peer.makefile("rb") as file:
        peer.sendall(b"hello\\n")
        peer.sendall(file.read()[::-1])
"""


@pytest.mark.parametrize("is_remote", [False, True])
def test_forward_carries_plain_tcp_with_each_direction_ending_by_itself(new_server, is_remote):
    server = new_server("--base-path=/lab").start()
    box, data = server.create(name="db"), os.urandom(3 << 20)
    box.upload("reverse.py", REVERSER.encode())
    box.start("python3 reverse.py")
    env = {"DESKBOX_URL": server.url, "DESKBOX_TOKEN": server.agent_token} if is_remote else {}
    with forwarding(server, env, "db", "0:5432", "0:4999") as ((live, dead), problems):
        with socket.create_connection(("127.0.0.1", dead), DEADLINE) as peer:
            assert peer.recv(1) == b""
        assert "Nothing listens on port 4999" in problems.readline()
        with socket.create_connection(("127.0.0.1", live), DEADLINE) as peer, peer.makefile("rb") as file:
            assert file.readline() == b"hello\n"
            peer.sendall(data)
            peer.shutdown(socket.SHUT_WR)
            assert file.read() == data[::-1]
        for args, advice in ((("db", f"{live}:80"), "LOCAL:80"), (("db", "web"), "5432"), (("no", "80"), "no box")):
            done = server.cli("forward", *args, env=env)
            assert (done.returncode, advice in done.stderr) == (1, True), done.stderr
    assert "Traceback" not in server.log, server.log


def test_forward_reaches_the_desktop(server, box):
    need_programs("Xtigervnc")
    with socket.socket() as viewer, forwarding(server, {}, box.id, "0:vnc") as ((port,), _):  # Ctrl+C finds it open
        viewer.connect(("127.0.0.1", port))
        assert viewer.recv(12).startswith(b"RFB 003.")


ASK = """
import http.client, json, sys
for port, path, token in json.loads(sys.argv[1]):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
    response = connection.getresponse()
    print(response.status, response.readline().decode().strip())
"""


def test_legacy_ports_have_the_same_routes_and_auth_without_the_prefix(new_server):
    need_root()
    need_programs("chromium")
    apart = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    server = new_server("--legacy-ports", "--base-path=/lab", prefix=apart).start()
    inside, token = ["nsenter", f"--net=/proc/{server.process.pid}/ns/net"], server.agent_token

    def ask(*requests):
        argv = [*inside, sys.executable, "-c", ASK, json.dumps(requests)]
        return subprocess.check_output(argv, text=True, timeout=DEADLINE).splitlines()

    assert set(ask((8091, "/v1/boxes", "x"), (8079, "/mcp/sse", "x"), (9222, "/json/version", "x"))) == {
        "401 invalid bearer token"
    }
    rest, mcp, main = ask((8091, "/v1/boxes", token), (8079, "/mcp/sse", token), (8091, "/lab/v1/boxes", token))
    assert (rest[:14], mcp, main[:3]) == ('200 {"boxes":[', "200 event: endpoint", "404")
    assert '"ws://127.0.0.1:9222/devtools/browser' in ask((9222, "/json/version", token))[0]
    doors = (8081, "/sse"), (7007, "/mcp/sse"), (8081, "/api/chats"), (7007, "/api/status")
    assert set(ask(*((*door, "x") for door in doors))) == {"401 invalid bearer token"}
    *streams, chats, status = ask(*((*door, token) for door in doors))
    assert (streams, "WhatsApp" in chats, "OpenMessage" in status) == (["200 event: endpoint"] * 2, True, True)
    second = [*inside, *server.program, "serve", "--legacy-ports", "--home", server.folder / "second"]
    done = subprocess.run(second, env=server.env, cwd=server.workspace, capture_output=True, text=True)
    assert "8091: Address already in use. Free that port" in done.stderr
