"""MCP for an agent that runs inside a box, through the real `deskbox-mcp`."""

import json
import shlex

import httpx2
import pytest

from tests.support.inside_mcp import COMMAND, TOOLS, Session, enable
from tests.support.server import ok, refused


def inside_tokens(box):
    return [token for token in ok(box.server.owner.get("/v1/tokens"))["tokens"] if token["box_id"] == box.id]


def test_an_agent_with_no_network_gets_only_its_own_boxs_screens(server):
    box, other = server.create(network="none", user="user"), server.create()
    assert enable(box) == enable(box) == COMMAND
    assert len(inside_tokens(box)) == 1
    first, second = Session(box), Session(box)
    assert "inside a Deskbox box" in first.offer["instructions"]
    assert first.tool_names() == second.tool_names() == TOOLS
    assert "unknown tool" in first.request("tools/call", name="ExecCommand", arguments={})["error"]["message"]
    assert first.request("prompts/get", name="exec_task")["error"]["code"] == -32601
    assert first.call("OpenPreview") == f"Nothing listens in box {box.name!r}."
    answer = first.request("tools/call", name="OpenPreview", arguments={"box": other.name, "port": 80})["result"]
    assert answer["isError"]
    assert "Only the box's own user" in Session(box, user="nobody").call("OpenPreview")


def test_it_is_off_until_the_owner_turns_it_on_and_off_ends_its_links(server, box):
    session = Session(box)
    assert "tools are off" in session.call("OpenPreview")
    ok(server.owner.patch(box.path, json={"shared": True}))
    refused(server.agent.put(f"{box.path}/inside-mcp"), 403, "forbidden")
    enable(box)
    box.start("echo hello > page.txt; exec python3 -u -m http.server 8000")
    link = session.call("OpenPreview", port=8000).splitlines()[0]
    assert httpx2.get(f"{link}page.txt", trust_env=False).text == "hello\n"
    ok(box.request("DELETE", "/inside-mcp"))
    assert httpx2.get(f"{link}page.txt", trust_env=False).status_code == 401
    assert "tools are off" in session.call("OpenPreview")
    assert inside_tokens(box) == []
    enable(box)
    assert session.tool_names() == TOOLS


def test_ask_person_returns_a_link_at_once_and_then_waits_for_the_person(server, box):
    enable(box)
    session = Session(box)
    assert f"{server.url}/#/boxes/{box.name} " in session.call("AskPerson", message="Sign in, please")
    assert ok(box.get("/control"))["message"] == "Sign in, please"
    cancelled = session.start("tools/call", name="AskPerson", arguments={})
    waiting = session.start("tools/call", name="AskPerson", arguments={})
    session.send({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": cancelled}})
    ok(box.post("/control/take", person="Ada"))
    assert "Ada has taken control" in session.call("OpenPreview", port=80)
    ok(box.post("/control/release", person="Ada", note="Done"))
    response = session.receive()
    assert response["id"] == waiting
    assert response["result"]["content"][0]["text"] == "state=agent (Ada gave control back)\nnote: Done"
    assert session.tool_names() == TOOLS
    (asked,) = [event for event in ok(box.get("/timeline"))["events"] if "asked for a person" in event["text"]]
    assert (asked["by"]["type"], asked["by"]["name"]) == ("agent", "the agent inside")


ASK_RAW = """
import socket, sys
def ask(data):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect("/run/deskbox/mcp.sock")
        connection.recv(1)
        connection.sendall(data)
        print(connection.makefile().readline(), end="")
ask(b"not json\\n")
ask(b"x" * (1 << 20 | 1))
ask(b'{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"a": [' + b"[]," * 30000 + b"0]}}\\n")
idle = [socket.socket(socket.AF_UNIX) for _ in range(17)]
for connection in idle:
    connection.connect("/run/deskbox/mcp.sock")
for connection in idle[:16]:
    connection.recv(1)
idle[16].settimeout(0.3)
try:
    sys.exit(f"a 17th request was picked up: {idle[16].recv(1)}")
except TimeoutError:
    idle[0].close()
idle[16].settimeout(None)
assert idle[16].recv(1)
"""


def test_what_a_box_sends_to_the_socket_is_bounded(box):
    enable(box)
    errors = [json.loads(line)["error"] for line in box.output(f"python3 -c {shlex.quote(ASK_RAW)}").splitlines()]
    assert [error["code"] for error in errors] == [-32600] * 3
    assert "20,000 values" in errors[2]["message"]
    assert Session(box).tool_names() == TOOLS


def test_it_stays_on_when_the_box_restarts(box):
    enable(box)
    ok(box.post("/stop"))
    ok(box.post("/start"))
    assert Session(box).tool_names() == TOOLS


@pytest.mark.parametrize("runtime", ["namespaces", "host"])
def test_a_session_outlasts_the_server(new_server, runtime):
    server = new_server("--keep-boxes", "--runtime", runtime).start()
    box = server.create()
    session = Session(box, enable(box))
    assert session.tool_names() == TOOLS
    server.stop()
    server.start()
    assert session.tool_names() == TOOLS
