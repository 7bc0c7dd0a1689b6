"""Previews."""

import contextlib
import http.client
import subprocess
import sys
import sysconfig
from urllib.parse import urlsplit

from tests.support.server import ok

from .measuring import Figure, medians

REQUESTS = 200
APP = """
import socket, sys
sys.path.append(sys.argv[1])
import uvicorn

async def app(scope, receive, send):
    headers = [(b"content-type", b"text/plain"), (b"content-length", b"5")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": b"hello"})

listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(app, loop="uvloop", http="httptools", lifespan="off", log_level="error")).run([listener])
"""


def _request_action(port, path, headers):
    connection = http.client.HTTPConnection("127.0.0.1", port)

    def send_requests():
        for _ in range(REQUESTS):
            connection.request("GET", path, headers=headers)
            assert connection.getresponse().read() == b"hello"

    return send_requests


@contextlib.contextmanager
def _on_the_host(argv):
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.kill()


def previews(server):
    """The same interpreter and app on both sides, asked in turn on one kept connection each."""
    packages, python = sysconfig.get_path("purelib"), sys._base_executable
    folders = [packages, *([] if sys.base_prefix == "/usr" else [sys.base_prefix])]
    box = server.create(mounts=[{"source": folder, "target": folder, "read_only": True} for folder in folders])
    box.upload("app.py", APP.encode())
    process = box.start(f"exec '{python}' app.py '{packages}'")
    port = int(ok(box.get(f"/processes/{process['id']}/output"))["stdout"]["data"])
    link = urlsplit(ok(box.post("/ports", port=port))["url"])
    with _on_the_host([python, "-c", APP, packages]) as direct:
        seconds = medians(
            25, _request_action(link.port, link.path, {"Host": link.netloc}), _request_action(direct, "/", {})
        )
    ours, baseline = (REQUESTS / each for each in seconds)
    yield Figure(
        "requests a second to a small uvicorn app through a preview, against a direct connection",
        f"{ours:.0f}",
        f"{baseline:.0f}",
        f"{ours / baseline:.2f}x",
        "at least 0.25x",
        ours >= baseline / 4,
    )
    ok(box.request("DELETE"))
