"""What an agent can do while a person has control, and how it gets their note."""

from urllib.parse import unquote

import pytest

from ..support.beds import eventually
from ..support.server import ok, refused, text_of
from ..support.snapshots import clean_up_snapshots  # noqa: F401

pytestmark = pytest.mark.anyio

CHANGES = {
    "ExecCommand": {"command": "touch made"},
    "WriteFile": {"path": "made", "content": ""},
    "EditFile": {"path": "notes", "oldText": "pear", "newText": "plum"},
    "SendTerminal": {"text": "touch made\n"},
    "OpenPreview": {"port": 8000},
    "Snapshot": {"action": "fork"},
    "ManageBox": {"action": "stop"},
}


async def test_an_agent_can_read_but_not_change_the_box_and_is_told_why(server, box):
    box.upload("notes", b"pear")
    ok(box.post("/control/take", person="Ada"))
    for token in (server.agent_token, server.owner_token):
        async with server.mcp(token=token) as client:
            for name, arguments in CHANGES.items():
                result = await client.call_tool(name, {"box": box.name, **arguments})
                assert result.meta["deskbox/code"] == "person_in_control", (name, result)
                assert "Ada has taken control" in text_of(result)
            assert "pear" in text_of(await client.call_tool("ReadFile", {"box": box.name, "path": "notes"}))
    assert box.output("ls; cat notes") == "notes\npear"


def test_an_agents_read_does_not_start_a_box_that_the_person_stopped(server):
    ok(server.default.post("/control/take"))
    refused(server.agent.get("/v1/terminals"), 409, "person_in_control")
    ok(server.default.post("/control/release"))
    ok(server.agent.get("/v1/terminals"))


def test_an_agents_link_still_shows_a_page_but_only_a_browser_can_post_to_it(server, box):
    box.start("echo up; exec python3 -m http.server 8000 --bind 127.0.0.1")
    link, visitor = ok(server.agent.post(f"{box.path}/ports", json={"port": 8000}))["url"], server.client(None)
    ok(box.post("/control/take"))
    eventually(lambda: visitor.get(link).is_success)
    assert "has taken control" in visitor.post(link).text
    ok(box.post("/control/release"))
    assert "Unsupported method" in visitor.post(link).text


async def test_the_note_reaches_the_next_call_once(server, box):
    ok(box.post("/control/take", person="Ada"))
    ok(box.post("/control/release", person="Ada", note="Use port 9000 — ça marche"))
    assert "deskbox-note" not in box.get().headers
    async with server.mcp() as client:
        first, second = [await client.call_tool("ExecCommand", {"box": box.name, "command": "true"}) for _ in range(2)]
    assert "Ada gave control" in first.content[-1].text
    assert first.structured_content["note"].endswith("Use port 9000 — ça marche")
    assert "9000" not in second.model_dump_json()


def test_the_note_also_reaches_every_agent_that_was_refused(server, box):
    token = ok(server.owner.post("/v1/tokens", json={"box": box.id}))["token"]
    ok(box.post("/control/take"))
    refused(server.client(token).post("/v1/shell/execute", json={"cmd": "true"}), 409, "person_in_control")
    ok(box.post("/control/release", note="Line one\nline two ✓"))

    missing = server.agent.get(f"{box.path}/files/download", params={"path": "missing"})
    assert unquote(missing.headers["deskbox-note"]).endswith("Line one\nline two ✓")
    told, again = (server.cli("exec", box.name, "true", env={"DESKBOX_TOKEN": token}) for _ in range(2))
    assert ("line two" in told.stderr, again.stderr) == (True, "")
