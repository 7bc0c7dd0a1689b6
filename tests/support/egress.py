"""Helpers for the tests of network policy and secrets."""

import io
import os
import re
import signal
import subprocess
import tarfile

from . import roots
from .beds import eventually, need_programs
from .processes import children_with_argument
from .secure_sites import TOKEN
from .server import is_running, ok

MASKED = "*" * len(TOKEN)
HOLD = "exec 3<>/dev/tcp/{}/7; echo hi >&3; head -1 <&3; read x; echo again >&3; head -1 <&3"
FETCH = (
    "import os, sys, urllib.request as u; "
    "print(u.urlopen(u.Request(sys.argv[1], None, {'Authorization': os.environ['API']})).read().decode())"
)
BREAK_OFF = r"""
import os, socket, ssl
site = ssl.create_default_context().wrap_socket(socket.create_connection(("api.test", 443)), server_hostname="api.test")
head = "POST /halt HTTP/1.1\r\nHost: api.test\r\nTransfer-Encoding: chunked\r\nAuthorization: %s\r\n\r\n"
site.send((head % os.environ["API"]).encode())
print(site.recv(999))
site.send(b"not a chunk\r\n")
print(site.recv(999))
"""
OVERLAP = r"""
import socket, ssl
site = ssl.create_default_context().wrap_socket(socket.create_connection(("api.test", 443)), server_hostname="api.test")
lines = site.makefile("rb")
def ask(path, more=b""):
    site.send(b"GET %s HTTP/1.1\r\nHost: api.test\r\n%s\r\n" % (path, more))
def status():
    return [line.split()[1].decode() for line in iter(lines.readline, b"\r\n")][0]
ask(b"/large")
first = status()
ask(b"/large")
lines.read(32 << 20)
second = status()
lines.read(32 << 20)
ask(b"/upgrade", b"Connection: Upgrade\r\nUpgrade: websocket\r\n")
third = status()
site.send(b"hello")
print(first, second, third, lines.read(5).decode())
"""


def curl(box, words):
    return box.run(f"curl -s --max-time 20 {words}")["stdout"]


def change_network(box, client=None, **body):
    return (client or box.server.owner).put(f"{box.path}/network", json=body)


def denials(box):
    return {(each["host"], each["port"]): each["rule"] for each in ok(box.get("/network"))["denials"]}


def grant_secret(box, hosts, name="api", **more):
    """Stores a secret that the box may use for `hosts`."""
    body = {"value": TOKEN, "hosts": hosts, "boxes": [box.name], **more}
    return ok(box.server.owner.put(f"/v1/secrets/{name}", json=body))


def hold_connection(box, host):
    return box.start(HOLD.format(host), keep_stdin_open=True)


def is_connection_open(box, held):
    box.post(f"/processes/{held['id']}/stdin", data="\n")
    return box.finish(held)["stdout"]["data"] == "hi\nagain\n"


def egress_worker(server):
    (worker,) = children_with_argument(server.process.pid, "deskbox.egress.worker")
    return worker


def kill_worker(server):
    worker = egress_worker(server)
    os.kill(worker.pid, signal.SIGKILL)
    eventually(lambda: not is_running(worker.pid))


def git_and_curl():
    """Returns a tar of the host's git and curl, which match the image's release. It saves building another image."""
    need_programs("git", "curl")
    programs = ["/usr/bin/curl", "/usr/bin/git", "/usr/lib/git-core/git-remote-https"]
    libraries = set(re.findall(r"=> (/\S+)", subprocess.check_output(["ldd", *programs], text=True)))
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", dereference=True) as archive:
        for path in (*programs, *(each for each in libraries if "/libc.so" not in each)):
            archive.add(path, f"tools/{os.path.basename(path)}")
    return packed.getvalue()


def check_an_image(server):
    """Checks network rules and secrets as a non-root user, in a box that starts with no network."""
    with roots.debian("python3").open("rb") as archive:
        ok(server.owner.post("/v1/images/import", params={"name": "python:test"}, content=archive))
    box = server.create(image="python:test", network="none", user="1000")
    grant_secret(box, ["api.test"])
    ok(change_network(box, mode="allowlist", allow=["api.test"]))
    fetch = f'python3 -c "{FETCH}" https://api.test/trickle'
    assert box.output(fetch) == f"<{MASKED}|{MASKED}>"
    box.upload("/tmp/tools.tar", git_and_curl())
    tools = "cd /tmp && tar xf tools.tar && export {LD_LIBRARY_PATH,GIT_EXEC_PATH}=/tmp/tools PATH=/tmp/tools:$PATH"
    uses = "git clone -q https://api.test/private.git && curl -sS -u ada:$API https://api.test/me"
    assert box.output(f"{tools} && {uses}") == '{"username": "ada"}'
    assert not box.succeeds("getent hosts other.test")
    assert ("other.test", None) in denials(box)
    held = hold_connection(box, "api.test")
    ok(change_network(box, allow=["api.test:443"]))
    assert not is_connection_open(box, held)
    kill_worker(server)
    eventually(lambda: box.succeeds(fetch))
    ok(box.request("DELETE"))
