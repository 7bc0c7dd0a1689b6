"""Checks that a box's connections hold up neither it nor others. They run on each runtime's way out."""

import contextlib
import json
import os
from pathlib import Path

from .beds import eventually
from .egress import egress_worker, grant_secret
from .server import ok
from .stalling_hosts import COUNT, ECHO, LATE, RELEASE, SILENT, UNREACHABLE

PRELUDE = """
import contextlib, resource, socket, ssl, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
def connect(port, data=b"", host="203.0.113.5"):
    connection = socket.socket()
    with contextlib.suppress(ConnectionError):  # it was refused, which its answer shows
        connection.connect((host, port))
        connection.sendall(data)
    return connection
def answer(connection):
    try:
        return connection.recv(999).decode()
    except OSError:
        return ""
def tunnel(port):
    connection = connect(2, b"CONNECT public.test:%d HTTP/1.1\\r\\nHost: public.test\\r\\n\\r\\n" % port, "127.0.0.1")
    answer(connection)
    return connection
"""
ABANDON = f"""
quiet, half_closed = connect({ECHO}), connect({LATE}, b"abc")
half_closed.shutdown(socket.SHUT_WR)
request = b"GET /silent HTTP/1.1\\r\\nHost: api.test\\r\\n\\r\\n"
intercepted = ssl.create_default_context().wrap_socket(connect(443, host="api.test"), server_hostname="api.test")
intercepted.sendall(request)
unanswered = socket.socket()
unanswered.setblocking(False)
unanswered.connect_ex(("203.0.113.5", {UNREACHABLE}))
abandoned = [
    connect({LATE}, bytes(500_000)),
    unanswered,
    connect({SILENT}),
    connect({SILENT}, b"GET / HT"),
    connect({SILENT}, request),
    connect(443, b"\\x16\\x03", "api.test"),
    connect(2, b"GET http://public.test:{SILENT}/ HTTP/1.1\\r\\nHost: public.test\\r\\n\\r\\n", "127.0.0.1"),
    tunnel({SILENT}),
    intercepted,
]
counted = connect({COUNT}, b"12345")
counted.shutdown(socket.SHUT_WR)
print(answer(counted), flush=True)
for connection in abandoned:
    # Otherwise the kernel answers for a closed socket for a minute.
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_LINGER2, 1)
    connection.close()
input()
quiet.sendall(b"awake")
print(answer(connect({RELEASE})), answer(half_closed), answer(quiet))
"""


def python(script):
    return ["python3", "-c", PRELUDE + script]


def run(box, script):
    result = ok(box.post("/shell/execute", argv=python(script), timeout=300))
    assert result["exit_code"] == 0, result
    return result


def logged_reasons(box):
    entries = map(json.loads, (box.server.home / "logs/egress.log").read_text().splitlines())
    return " ".join({entry.get("reason", "") for entry in entries if entry["box"] == box.name})


def check_abandoned_connections_are_freed(box):
    """Checks too that a half-closed connection, a quiet one and the data of a closed one outlast the abandoned."""
    grant_secret(box, ["api.test"], name="stalls")
    worker = egress_worker(box.server)

    def ports_in_use():
        sockets = map(str.split, Path(f"/proc/{worker.pid}/net/tcp").read_text().splitlines()[1:])
        return [row for row in sockets if int(row[2][-4:], 16) in (SILENT, UNREACHABLE, 443) and is_held(row[9])]

    def is_held(inode):
        for descriptor in Path(f"/proc/{worker.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                if os.readlink(descriptor) == f"socket:[{inode}]":
                    return True
        return False

    process = box.start(None, argv=python(ABANDON), keep_stdin_open=True)
    eventually(lambda: not ports_in_use())
    ok(box.post(f"/processes/{process['id']}/stdin", data="\n"))
    assert box.finish(process)["stdout"]["data"] == "5\n[3, 500000] late awake\n"


def check_thousands_of_connections_and_the_limit(box, neighbour):
    script = f"""
held = [connect({ECHO}, b"x") for _ in range(4200)]
print(sum(answer(each) == "x" for each in held), flush=True)
input()
"""
    process = box.start(None, argv=python(script), keep_stdin_open=True)
    assert run(neighbour, f"print(answer(connect({ECHO}, b'fine')))")["stdout"] == "fine\n"
    refused = run(box, f"held = [connect({ECHO}, b'x')]\nwhile answer(held[-1]): held.append(connect({ECHO}, b'x'))")
    ok(box.post(f"/processes/{process['id']}/stdin", data="\n"))
    # Fewer than 4,096 where the worker may open few files.
    assert 2000 <= int(box.finish(process)["stdout"]["data"]) <= 4096
    assert "limit of open connections" in refused["note"]
    assert "limit of open connections" in logged_reasons(box)


def check_closed_connections_make_room(box):
    script = f"""
for _ in range(43):
    for _ in range(100):
        connect({SILENT}, b"GET / HTTP/1.1\\r\\nHost: public.test\\r\\n\\r\\n").close()
    print(answer(connect({ECHO}, b"x")), end="")
"""
    assert run(box, script)["stdout"] == "x" * 43
