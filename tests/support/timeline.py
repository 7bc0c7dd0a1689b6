"""Helpers that read a box's timeline, and a server fixture that checks that SECRET never reaches it."""

import contextlib
import json

import pytest

from .beds import eventually
from .server import Server, ok

SECRET = "hunter2-gooseberry"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("timeline"), "--network=none").start()
    yield server
    server.close()
    assert "Traceback" not in server.log, server.log
    assert not any(SECRET.encode() in path.read_bytes() for path in server.home.glob("timeline.db*"))


def events(box, **query):
    return ok(box.get("/timeline", **{"limit": 1000, **query}))["events"]


def summaries(box, **query):
    """Returns each event as "actor: text", and asserts that none contains SECRET."""
    found = events(box, **query)
    assert SECRET not in json.dumps(found)
    return [f"{event['by']['type'] if event['by'] else '-'}: {event['text']}" for event in found]


def as_agent(box, route, method="POST", **body):
    return box.server.agent.request(method, box.path + route, json=body)


class AutoSnapshotBox:
    """A box that takes an automatic snapshot before every change."""

    def __init__(self, server):
        self.box = server.create(auto_snapshot_seconds=0.001)

    @contextlib.contextmanager
    def expect_snapshot_before(self, kind):
        before = events(self.box, limit=1)[0]["seq"]
        yield
        eventually(lambda: events(self.box, after=before, kind=kind))
        first, *_ = events(self.box, after=before)
        assert (first["kind"], first["facts"].get("reason")) == ("snapshot", "automatic"), kind
