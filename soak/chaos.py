"""Clients at work while the server, guests and browsers are killed; then a search for whatever was left behind."""

import collections
import contextlib
import json
import os
import random
import signal
import time
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from deskbox.runtimes.namespaces.cgroups import own_cgroups
from tests.support.beds import eventually
from tests.support.runtimes import delete_boxes, load_images
from tests.support.server import Server, is_running, ok
from tests.support.snapshots import delete_snapshots

from .clients import Client

_BROWSING_CLIENTS = 2
_VICTIMS = ["server", "browser", "browser", *["guest"] * 9]


def soak(folder, seed, operations, clients, *, operations_per_kill=250):
    """The seed fixes each client's operations and the order of the kills. Their timing is the machine's."""
    server = Server(folder, "--log-level=warning").start()
    server.env["MCP_ADDR"] = urlsplit(server.url).netloc
    ok(server.create().request("DELETE"))
    killer, started, descriptors = Killer(server, seed, _VICTIMS), time.monotonic(), _descriptors(server)
    team = [
        Client(server.url, server.owner_token, seed * 1000 + number, browses=number < _BROWSING_CLIENTS)
        for number in range(clients)
    ]
    with contextlib.closing(server), ThreadPoolExecutor(clients) as threads:
        futures = [threads.submit(client.work, operations // clients) for client in team]
        last_kill = 0
        while (done := wait(futures, 0.05, FIRST_EXCEPTION)).not_done:
            if any(work.exception() for work in done.done):
                for client in team:
                    client.is_cancelled = True
                break
            killer.record_box_ids()
            if (count := sum(client.outcomes["ok"] for client in team)) >= last_kill + operations_per_kill:
                last_kill = count
                killer.kill_one()
        for work in sorted(futures, key=lambda work: not work.done()):
            work.result()
        faults = [fault for client in team for fault in client.faults]
        assert not faults, "\n".join(faults[:50])
        _require_nothing_left(server, killer, descriptors)
    outcomes = sum((client.outcomes for client in team), collections.Counter())
    return {"seconds": round(time.monotonic() - started), "outcomes": dict(outcomes), "killed": dict(killer.kills)}


class Killer:
    def __init__(self, server, seed, kinds):
        self.kills = collections.Counter()
        self.box_ids, self.processes = set(), set()
        """Every box and process that was seen."""
        self._server, self._random, self._kinds, self._victims = server, random.Random(seed), kinds, []

    def record_box_ids(self):
        self.box_ids.update(os.listdir(self._server.home / "boxes"))

    def kill_one(self):
        self._victims = self._victims or self._random.sample(self._kinds, len(self._kinds))
        victim, boxes = self._victims.pop(), self._boxes()
        gateway = psutil.Process(self._server.process.pid)
        self.processes.update(boxes, gateway.children())
        if victim == "server":
            self._server.stop(signal.SIGKILL)
            self._server.start()
            self.kills[victim] += 1
            return
        with contextlib.suppress(psutil.NoSuchProcess, IndexError):
            candidates = [child for box in boxes for child in _victims_in(box, victim)]
            self._random.choice(candidates).kill()
            self.kills[victim] += 1

    def _boxes(self):
        found = []
        for record in sorted(self._server.home.glob("boxes/*/instance.json")):
            with contextlib.suppress(FileNotFoundError, psutil.NoSuchProcess):
                process = psutil.Process(json.loads(record.read_text())["pid"])
                if record.parent.name in process.cmdline():  # its host name; a pid can be reused
                    found.append(process)
        return found


def _victims_in(box, kind):
    with contextlib.suppress(psutil.NoSuchProcess):
        if kind == "guest":
            return box.children()
        return [each for each in box.children(recursive=True) if each.name() == "chromium"][:1]
    return []


def _require_nothing_left(server, killer, descriptors):
    killer.record_box_ids()
    delete_snapshots(server)
    delete_boxes(server)
    # Removing an image ends the spares.
    ok(load_images(server).owner.delete("/v1/images", params={"name": "busybox:test"}))
    assert os.listdir(server.home / "boxes") == []
    eventually(lambda: _descriptors(server) <= descriptors)
    killer.processes.update(psutil.Process(server.process.pid).children())
    server.stop()
    assert "Traceback" not in server.log, server.log
    eventually(lambda: not [each for each in killer.processes if each.is_running() and is_running(each.pid)])
    groups = {f"deskbox-{box_id}" for box_id in killer.box_ids}
    assert not [path for parent in own_cgroups().values() for path in parent.rglob("deskbox-*") if path.name in groups]
    assert str(server.folder) not in Path("/proc/self/mountinfo").read_text()
    assert not [path for path in server.home.glob("snapshots/**/*") if not path.is_dir()]


def _descriptors(server):
    """Counts the server's descriptors for boxes, commands and clients. Databases and logs open on first use."""
    links = []
    for fd in Path(f"/proc/{server.process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            links.append(os.readlink(fd))
    return sum(not link.startswith("/") or "/boxes/" in link for link in links)
