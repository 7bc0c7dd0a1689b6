"""The timeline under a flood, and across a restart."""

import contextlib
import json
import sqlite3
import subprocess

import pytest

from ..support.beds import DEADLINE
from ..support.server import Box, ok, refused
from ..support.timeline import summaries

pytestmark = [pytest.mark.anyio, pytest.mark.xdist_group("timeline")]


def test_a_flood_drops_only_events_of_its_kind_and_the_rest_survive_a_restart_until_expiry(new_server):
    server = new_server("--timeline-events=100", "--network=none").start()
    box, old = server.create(), server.create(name="old")
    ok(old.request("DELETE"))
    box.output("true")
    for number in range(120):
        ok(box.post("/files/mkdir", path=str(number)))
    argv = [*server.program, "log", "-f", "-n1", "--kind=command", box.id]
    with subprocess.Popen(argv, env=server.env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as log:
        assert "no longer kept: 24 file" in log.stdout.readline()
        server.stop()
        assert (log.wait(DEADLINE), "Traceback" in server.log) == (1, False), server.log
    with contextlib.closing(sqlite3.connect(server.home / "timeline.db")) as database, database:
        database.execute("UPDATE events SET at = 1 WHERE box_id = ? OR seq = 1", [old.id])
        database.execute("UPDATE boxes SET last_at = 1 WHERE id = ?", [old.id])
    box = Box(server.start(), box.info)
    page = ok(box.get("/timeline", limit=1000))
    assert (page["kept"], page["dropped"]) == ({"box": 2, "command": 2, "file": 95}, {"box": 1, "file": 25})
    told = summaries(box)
    assert told[:4] == ["-: started", "person: $ true", "person: exit 0: true", "person: made the folder /workspace/25"]
    assert told[-1] == "-: stopped"
    assert json.loads(box.get("/timeline/export").text.splitlines()[-1])["facts"] == page["dropped"]
    refused(server.owner.get("/v1/boxes/old/timeline"), 404, "box_not_found")
