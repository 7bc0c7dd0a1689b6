"""Who did what in a box, through every front door."""

import contextlib
import json
import re
import sqlite3
import subprocess
from pathlib import Path

import pytest
from websockets.sync.client import connect

from deskbox.base.errors import DeskboxError
from deskbox.base.metrics import Metrics
from deskbox.base.settings import Settings
from deskbox.box import audit
from deskbox.guest.programs import main as guest
from deskbox.server.introspection import rest_app, tool_catalog
from deskbox.state.clock import Clock
from deskbox.state.records import BoxRecord
from deskbox.state.spec import BoxSpec
from deskbox.timeline.recorder import Timeline
from deskbox.timeline.store import Window

from .support.beds import DEADLINE, eventually, need_programs
from .support.desktops import Desktop, need_desktop
from .support.server import Box, Server, ok, refused, text_of
from .support.terminals import Terminal

pytestmark = [pytest.mark.anyio, pytest.mark.xdist_group("timeline")]

SECRET = "hunter2-gooseberry"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("timeline"), "--network=none").start()
    yield server
    server.close()
    assert "Traceback" not in server.log, server.log
    assert not any(SECRET.encode() in path.read_bytes() for path in server.home.glob("timeline.db*"))


@pytest.fixture
def box(server):
    made = server.create()
    yield made
    made.request("DELETE")


def events(box, **query):
    return ok(box.get("/timeline", **{"limit": 1000, **query}))["events"]


def story(box, **query):
    found = events(box, **query)
    assert SECRET not in json.dumps(found)
    return [f"{event['by']['type'] if event['by'] else '-'}: {event['text']}" for event in found]


def as_agent(box, route, method="POST", **body):
    return box.server.agent.request(method, box.path + route, json=body)


def test_commands_files_hand_over_and_life_cycle_in_order_and_without_contents(server, box):
    token = ok(server.owner.post("/v1/tokens", json={"role": "box", "box": box.id, "name": "intern"}))
    intern = server.client(token["token"])
    ok(intern.post("/v1/shell/execute", json={"cmd": "exit 3", "env": {"KEY": SECRET}, "stdin": SECRET}))
    box.run("sleep 9", timeout=0.01)
    box.upload("a", SECRET.encode())
    ok(as_agent(box, "/files/edit", path="a", old_text=SECRET, new_text=SECRET * 2))
    ok(as_agent(box, "/files/move", path="a", to="b"))
    refused(box.request("DELETE", "/files/delete?path=a"), 404, "not_found")
    box.download("b")
    process = ok(as_agent(box, "/processes", argv=["grep", "-q", "x"], keep_stdin_open=True))["id"]
    ok(as_agent(box, f"/processes/{process}/stdin", data=SECRET, close=True))
    eventually(lambda: "agent: exit 1: grep -q x" in story(box))
    ok(as_agent(box, "/control/ask", message="Sign in"))
    ok(box.post("/control/take", person="Ada"))
    refused(as_agent(box, "/stop"), 409, "person_in_control")
    ok(box.post("/control/release", person="Ada", note=SECRET))
    snapshot = ok(as_agent(box, "/snapshots", name="good"))["id"]
    for action in ("pause", "resume", "stop"):
        ok(as_agent(box, f"/{action}"))

    told = story(box)
    told[12:14] = sorted(told[12:14])  # the end of its input ends it
    assert told == [
        "person: created from the image host",
        "-: started",
        "person: POST /tokens",
        *("agent: $ exit 3", "agent: exit 3: exit 3"),
        *("person: $ sleep 9", "person: exit -15: sleep 9 [timed out]"),
        "person: wrote /workspace/a (18 bytes)",
        "agent: edited /workspace/a",
        "agent: moved /workspace/a to /workspace/b",
        "person: deleted /workspace/a [failed: not_found]",
        *("agent: $ grep -q x", "agent: exit 1: grep -q x", f"agent: sent input to process {process}"),
        *("agent: asked for a person: Sign in", "person: Ada took control"),
        *("agent: POST /stop [failed: HTTP 409]", "person: Ada gave control back"),
        f"agent: took snapshot {snapshot} (good)",
        *("agent: paused", "agent: resumed", "agent: stopped"),
    ]
    (command,) = events(box, after=3, limit=1)
    assert command["by"] == {"type": "agent", "token": token["id"], "name": "intern", "door": "rest"}
    assert (command["seq"], command["facts"]["variables"]) == (4, ["KEY"])
    assert [event["seq"] for event in events(box, before=11, kind="file", limit=2)] == [9, 10]
    assert [json.loads(line) for line in box.get("/timeline/export").text.splitlines()] == events(box)


async def test_no_route_tool_or_guest_request_that_can_change_a_box_is_left_out(server):
    """A paused box refuses nearly all at once, and an attempt is an event too."""
    box = server.create(name="walked")
    ok(box.post("/pause"))
    words = {"text": "x", "path": "x", "cmd": "x", "command": "x", "url": "x", "selector": "x", "js": "x", "to": "y"}
    words |= {"content": "", "oldText": "a", "newText": "b", "processId": "x", "action": "close", "message": "x"}
    also = {"ControlBrowser": {"text": "x"}, "ControlDesktop": {"x": 1, "y": 1}, "TightenNetwork": {"mode": "none"}}

    def last():
        return events(box, limit=1)[0]

    walked = []
    for path, operations in rest_app().openapi()["paths"].items():
        for method in operations.keys() - {"get"} if "{box}" in path and not path.endswith("/wait") else ():
            before, route = last()["seq"], re.sub(r"{[\w:]+}", "1", path.replace("{box}", box.id))
            if (method, route) != ("delete", box.path):
                server.agent.request(method, route, json=words)
                assert last()["seq"] > before, (method, path)
                walked.append(path)
                ok(box.post("/pause"))
    for name, members in tool_catalog().sets.items():
        acting = [tool for tool in members if not tool.definition.annotations.read_only_hint]
        if name in ("messaging", "whatsapp-mcp", "openmessage", "android", "boxes") or not acting:
            continue  # they are not for the box of their URL
        async with server.mcp(path=f"{box.path}/mcp?tools={name}", token=server.owner_token) as client:
            for tool in acting:
                if ".apps." not in tool.handler.__module__:
                    before, schema = last()["seq"], tool.definition.input_schema
                    given = {
                        key: schema["properties"][key].get("enum", [words.get(key, "x")])[0]
                        for key in schema.get("required", ())
                    }
                    await client.call_tool(tool.definition.name, given | also.get(tool.definition.name, {}))
                    by = next((event["by"] for event in events(box, after=before) if event["by"]), {})
                    assert (by.get("type"), by.get("door")) == ("agent", "mcp"), tool.definition.name
                    walked.append(tool.definition.name)
    assert {"/v1/boxes/{box}/shell/execute", "/v1/boxes/{box}/desktop/type", "SendTTYInput", "file_write"} <= {*walked}
    requests = set(re.findall(r'"((?:file|process)\.\w+)":', Path(guest.__file__).read_text()))
    assert {name.partition(".")[2] for name in requests - audit.REQUESTS.keys()} == {
        *("read", "list", "describe", "prepare", "find", "release", "search", "pack")
    }
    ok(box.request("DELETE"))


async def test_a_terminal_keeps_what_agents_typed_but_no_password_and_nothing_of_a_person(server, box):
    terminal = Terminal(box)
    async with server.mcp(path=f"{box.path}/mcp?tools=terminal,timeline") as client:
        for text in ("read -sp Password: word\n", f"{SECRET}\n", f"stty raw -echo; head -c18 >x; stty sane\n{SECRET}"):
            await client.call_tool("SendTerminal", {"text": text})
        with terminal.viewer() as person:
            person.socket.send(f"echo {SECRET} $((6*7))\r".encode())
            person.sees("42")
        with terminal.viewer(server.agent_token) as agent:
            agent.socket.send(b"echo $((7*8))\r")
            agent.sees("56")
        eventually(lambda: len(story(box, kind="terminal")) == 6)
        assert sorted(story(box, kind="terminal")) == [
            "agent: main> (not echoed)",
            "agent: main> echo $((7*8))",
            "agent: main> read -sp Password: word",
            "agent: main> stty raw -echo; head -c18 >x; stty sane (and 1 more line)",
            "person: opened terminal main",
            "person: typed in terminal main",
        ]
        read = text_of(await client.call_tool("ReadTimeline", {"kinds": "terminal", "limit": 1}))
    assert re.fullmatch(r"(\d+) \S+ agent\(agent\) terminal: main> echo .*\n\(there are more: pass before=\1\)", read)
    (recording,) = {event["facts"]["recording"] for event in events(box, kind="terminal")}
    assert "Password:" in server.agent.get(f"/v1/recordings/{recording}").text


class Automatic:
    """A box that is due a snapshot before every change."""

    def __init__(self, server):
        self.box = server.create(auto_snapshot_seconds=0.001)

    @contextlib.contextmanager
    def changing(self, kind):
        before = events(self.box, limit=1)[0]["seq"]
        yield
        eventually(lambda: events(self.box, after=before, kind=kind))
        first, *_ = events(self.box, after=before)
        assert (first["kind"], first["facts"].get("reason")) == ("snapshot", "automatic"), kind


def test_the_automatic_snapshot_comes_before_each_change_and_not_before_a_look(server):
    automatic = Automatic(server)
    box = automatic.box
    with automatic.changing("file"):
        box.upload("kept", b"1")
    with automatic.changing("command"):
        box.says("rm kept")
    way_back = events(box, kind="snapshot")[-1]["facts"]["snapshot"]
    with automatic.changing("terminal"):
        terminal = Terminal(box)
    with automatic.changing("terminal"):
        terminal.send("true\n")
    with terminal.viewer() as person, automatic.changing("terminal"):
        person.socket.send(b"x")
    before = events(box)
    ok(box.get("/files/list", path="."))
    terminal.read()
    assert events(box) == before
    ok(box.post("/rollback", snapshot=way_back))
    assert box.download("kept") == b"1"
    ok(box.request("DELETE"))


def test_browser_and_desktop_actions_are_kept_without_what_was_typed(server):
    need_programs("chromium")
    need_desktop()
    automatic = Automatic(server)
    box = automatic.box
    with automatic.changing("browser"):
        ok(as_agent(box, "/browser/act", action="navigate", url="data:text/html,<input type=password>"))
    ok(as_agent(box, "/browser/act", action="fill", selector="input", text=SECRET))
    ok(as_agent(box, "/browser/act", action="press", text="Ctrl+A h Shift+U n Enter"))
    headers = {"Authorization": f"Bearer {server.owner_token}"}
    view = connect(f"ws{server.url[4:]}{box.path}/browser/view", additional_headers=headers, proxy=None, max_queue=None)
    with view, automatic.changing("browser"):
        view.send(json.dumps({"type": "text", "text": SECRET}))
    with automatic.changing("browser"):
        ok(as_agent(box, "/cdp/json/new", "PUT"))
    with Desktop(box).viewer(server.owner_token) as viewer, automatic.changing("desktop"):
        for character in "ab":
            viewer.key(character)
        viewer.look()
    with automatic.changing("desktop"):
        ok(as_agent(box, "/desktop/click", x=600, y=500))
    ok(as_agent(box, "/desktop/type", text=SECRET))
    ok(as_agent(box, "/desktop/keys", keys=["h", "u", "Escape"]))
    ok(as_agent(box, "/desktop/clipboard", "PUT", text=SECRET))
    told = [re.sub(r" (page=|window=|in ).*", "", line) for line in story(box, kind=["browser", "desktop", "command"])]
    assert told == [
        "agent: went to data:text/html,<input type=password>",
        "agent: fill selector=input",
        "agent: press keys=Ctrl+A, …, Enter",
        "person: used the mouse or keyboard",
        "agent: drove the browser by CDP",
        "person: used the mouse or keyboard",
        "agent: click x=600 y=500 button=left",
        "agent: typed",
        "agent: press keys=…, Escape",
        "agent: set the clipboard",
    ]
    ok(box.request("DELETE"))


def test_log_follows_a_box_to_its_end_and_then_only_the_owner_reads_it(server, box):
    doomed, accounts = server.create(name="doomed"), server.create(name="accounts")
    own = server.client(ok(server.owner.post("/v1/tokens", json={"role": "box", "box": box.id}))["token"])
    assert ok(own.get("/v1/timeline"))["box_id"] == box.id
    assert ok(server.agent.get("/v1/boxes/doomed/timeline"))["events"]
    refused(own.get("/v1/boxes/doomed/timeline/export"), 403, "forbidden")
    argv = [*server.program, "log", "doomed", "-f", "-n1"]
    with subprocess.Popen(argv, env=server.env, stdout=subprocess.PIPE, text=True) as following:
        assert following.stdout.readline().endswith("started\n")
        doomed.says(": \x1b[2J\n:")
        assert following.stdout.readline().split(None, 2)[2] == "person owner      command     $ : ?[2J\\n:\n"
        ok(doomed.post("/renew", lifetime_seconds=0.01))
        assert following.wait(DEADLINE) == 0
        assert following.stdout.readlines()[-1].split()[2:] == ["-", "box", "deleted"]
    for name in ("doomed", doomed.id, "accounts"):
        refused(server.agent.get(f"/v1/boxes/{name}/timeline"), 404, "box_not_found")
    assert not {"doomed", "accounts"} & {each["box"] for each in ok(server.agent.get("/v1/timelines"))["timelines"]}
    listed = {each["box"]: each["deleted"] for each in ok(server.owner.get("/v1/timelines"))["timelines"]}
    assert (listed["doomed"], listed["accounts"]) == (True, False)
    assert [json.loads(line) for line in server.cli("log", "doomed", "--json").stdout.splitlines()] == events(doomed)
    ok(accounts.request("DELETE"))


def test_a_flood_drops_its_own_kind_and_says_so_and_a_restart_keeps_the_rest_for_a_time(new_server):
    server = new_server("--timeline-events=100", "--network=none").start()
    box, old = server.create(), server.create(name="old")
    ok(old.request("DELETE"))
    box.says("true")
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
    told = story(box)
    assert told[:4] == ["-: started", "person: $ true", "person: exit 0: true", "person: made the folder /workspace/25"]
    assert told[-1] == "-: stopped"
    assert json.loads(box.get("/timeline/export").text.splitlines()[-1])["facts"] == page["dropped"]
    refused(server.owner.get("/v1/boxes/old/timeline"), 404, "box_not_found")


async def test_noting_never_fails_and_what_a_full_disk_lost_is_counted(tmp_path):
    def new_timeline():
        return Timeline(settings := Settings(home=tmp_path), Clock(), Metrics(settings), (), str)

    timeline = new_timeline()
    record = BoxRecord(id="b", name="b", runtime="", spec=BoxSpec(), image="", made_by="owner", created_at=0)
    await timeline.open()
    await timeline.ask(lambda store: store._all("PRAGMA max_page_count = 1"))
    for _ in range(6000):
        timeline.note(record, None, "connection", host="x" * 100)
    await timeline.flush()
    assert timeline.unwritten("b") == {"connection": 6000}
    await timeline.ask(lambda store: store._all("PRAGMA max_page_count = 1000"))
    timeline.note(record, None, "connection", host="\ud800" * 9999, port=float("nan"), reason=Path("p"))
    await timeline.flush()
    (event,), _, (tally,) = await timeline.ask(lambda store: store.read("b", Window()))
    await timeline.ask(lambda store: store._all("PRAGMA user_version = 2"))
    await timeline.close()
    assert (event["facts"], tally["dropped"]) == ({"host": "?" * 2000 + "…", "port": "nan", "reason": "p"}, 6000)
    with pytest.raises(DeskboxError, match="newer Deskbox"):
        await new_timeline().open()
