"""The timeline records who did what in a box, through every API."""

# ruff: noqa: F811

import json
import re
import subprocess

import pytest

from deskbox.box.requests import Reply, call
from deskbox.guest.shared import requests
from deskbox.server.introspection import rest_app, tool_catalog

from ..support.beds import DEADLINE, eventually
from ..support.server import ok, refused, text_of
from ..support.terminals import Terminal
from ..support.timeline import (
    SECRET,
    AutoSnapshotBox,
    as_agent,
    events,
    server,  # noqa: F401
    summaries,
)

pytestmark = [pytest.mark.anyio, pytest.mark.xdist_group("timeline")]


@pytest.fixture
def box(server):
    made = server.create()
    yield made
    made.request("DELETE")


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
    eventually(lambda: "agent: exit 1: grep -q x" in summaries(box))
    ok(as_agent(box, "/control/ask", message="Sign in"))
    ok(box.post("/control/take", person="Ada"))
    refused(as_agent(box, "/stop"), 409, "person_in_control")
    ok(box.post("/control/release", person="Ada", note=SECRET))
    snapshot = ok(as_agent(box, "/snapshots", name="good"))["id"]
    for action in ("pause", "resume", "stop"):
        ok(as_agent(box, f"/{action}"))

    told = summaries(box)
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
                if not tool.handler.__module__.endswith((".android", ".web_chats", ".outlook")):  # they act on accounts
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
    operations = [each for each in vars(requests).values() if isinstance(each, requests.Operation)]
    unchanging = [each.name.partition(".") for each in operations if not each.changes_box]
    assert {name for group, _, name in unchanging if group in ("file", "process")} == {
        *("read", "list", "describe", "prepare", "find", "release", "search", "pack")
    }
    for operation in operations:
        if operation.changes_box:
            with pytest.raises(TypeError, match=f"{operation.name} changes the box"):
                await call(None, operation(), Reply)
    ok(box.request("DELETE"))


async def test_a_terminal_records_agent_input_but_not_passwords_or_a_persons_input(server, box):
    terminal = Terminal(box)
    async with server.mcp(path=f"{box.path}/mcp?tools=terminal,timeline") as client:
        for text in ("read -sp Password: word\n", f"{SECRET}\n", f"stty raw -echo; head -c18 >x; stty sane\n{SECRET}"):
            await client.call_tool("SendTerminal", {"text": text})
        with terminal.viewer() as person:
            person.socket.send(f"echo {SECRET} $((6*7))\r".encode())
            person.wait_for_text("42")
        with terminal.viewer(server.agent_token) as agent:
            agent.socket.send(b"echo $((7*8))\r")
            agent.wait_for_text("56")
        eventually(lambda: len(summaries(box, kind="terminal")) == 6)
        assert sorted(summaries(box, kind="terminal")) == [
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


def test_the_automatic_snapshot_comes_before_each_change_and_not_before_a_look(server):
    automatic = AutoSnapshotBox(server)
    box = automatic.box
    with automatic.expect_snapshot_before("file"):
        box.upload("kept", b"1")
    with automatic.expect_snapshot_before("command"):
        box.output("rm kept")
    way_back = events(box, kind="snapshot")[-1]["facts"]["snapshot"]
    with automatic.expect_snapshot_before("terminal"):
        terminal = Terminal(box)
    with automatic.expect_snapshot_before("terminal"):
        terminal.send("true\n")
    with terminal.viewer() as person, automatic.expect_snapshot_before("terminal"):
        person.socket.send(b"x")
    before = events(box)
    ok(box.get("/files/list", path="."))
    terminal.read()
    assert events(box) == before
    ok(box.post("/rollback", snapshot=way_back))
    assert box.download("kept") == b"1"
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
        doomed.output(": \x1b[2J\n:")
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
