"""Forks and snapshots, on the namespaces runtime."""

import itertools
import os
import shutil
import subprocess

from tests.support import roots, runtimes
from tests.support.engines import Engine

from .core import create_action
from .images import IMAGE
from .measuring import Figure, Http, at_most, faster, medians

MANY_FILES = (
    "for d in $(seq 200); do mkdir -p /w/$d; for f in $(seq 100); do printf '%01000d' $f > /w/$d/$f; done; done"
)


def fork(server):
    rest = Http(server.url, server.owner_token)
    for size in ("1M", "1G"):
        box = server.create()
        box.output(f"head -c {size} /dev/urandom > data", timeout=300)
        snapshot = rest.call("POST", f"{box.path}/snapshots")["id"]

        def fork_and_run(box=box, snapshot=snapshot):
            (child,) = rest.call("POST", f"{box.path}/fork", {"snapshot": snapshot})["boxes"]
            path = f"/v1/boxes/{child['id']}"
            assert rest.call("POST", f"{path}/shell/execute", {"cmd": "echo hi"})["stdout"] == "hi\n"
            return lambda: rest.call("DELETE", path)

        os.sync()
        times = medians(30, fork_and_run, create_action(server))
        yield at_most(f"a fork of {size[0]} {size[1]}B to first result, against a create", *times, 1.5)
        if size == "1G":
            yield hundred_forks(server, rest, box, snapshot)
        rest.call("DELETE", box.path)
        rest.call("DELETE", f"/v1/snapshots/{snapshot}")


def hundred_forks(server, rest, box, snapshot):
    os.sync()
    before = shutil.disk_usage(server.home).used
    forks = rest.call("POST", f"{box.path}/fork", {"snapshot": snapshot, "count": 100})["boxes"]
    for each in forks:
        stdout = rest.call("POST", f"/v1/boxes/{each['id']}/shell/execute", {"cmd": "stat -c %s data"})["stdout"]
        assert int(stdout) == 1 << 30
    os.sync()
    added = (shutil.disk_usage(server.home).used - before) / 1e6
    for each in forks:
        rest.call("DELETE", f"/v1/boxes/{each['id']}")
    return Figure("the disk that 100 forks of 1 GB add", f"{added:.1f} MB", "", "", "under 100 MB", added < 100)


def snapshot(server):
    box, numbers = runtimes.load_images(server, IMAGE).create(image=IMAGE), itertools.count()
    box.output(MANY_FILES, timeout=300)
    with Engine() as engine:
        engine.add_image(IMAGE, roots.debian())
        container = engine.docker("run", "-d", "--network=none", IMAGE, "sleep", "infinity")
        engine.docker("exec", container, "bash", "-c", MANY_FILES)
        rest = Http(server.url, server.owner_token)

        def take():
            assert rest.call("POST", f"{box.path}/snapshots")["size_bytes"]
            return lambda: box.output(f"echo {next(numbers)} > /w/1/1")

        def commit():
            subprocess.run([*engine.command, "commit", container], check=True, capture_output=True)
            return lambda: engine.docker("exec", container, "sh", "-c", f"echo {next(numbers)} > /w/1/1")

        os.sync()
        yield faster("a snapshot of one change among 20,000, against `docker commit`", *medians(7, take, commit), 5)
        engine.docker("rm", "-f", container)
    rest.call("DELETE", box.path)
