"""Which boxes an agent token reaches, and what it sees of other people's work in them."""

import json

import pytest
from websockets.exceptions import ConnectionClosed

from ..support.beds import DEADLINE, eventually
from ..support.server import ok, refused, text_of
from ..support.snapshots import clean_up_snapshots, take  # noqa: F401
from ..support.terminals import Terminal

pytestmark = pytest.mark.anyio


@pytest.fixture
def intern(server):
    """A client with a second agent token."""
    token = ok(server.owner.post("/v1/tokens", json={"name": "intern"}))
    yield server.client(token["token"])
    ok(server.owner.delete(f"/v1/tokens/{token['id']}"))


def names(client):
    return {box["name"] for box in ok(client.get("/v1/boxes"))["boxes"]}


def snapshot_ids(client):
    return {snapshot["id"] for snapshot in ok(client.get("/v1/snapshots?all=true"))["snapshots"]}


def test_an_agent_reaches_the_default_box_its_own_and_the_shared_ones(server, intern):
    private = server.create(name="private", shared=False, env={"PASSWORD": "pear"})
    assert server.cli("create", "open", "--shared").returncode == 0
    ok(server.agent.post("/v1/boxes", json={"name": "mine"}))
    ok(intern.post("/v1/boxes", json={"name": "interns"}))

    assert (names(server.agent), names(intern)) == ({"default", "open", "mine"}, {"default", "open", "interns"})
    assert ok(server.agent.post("/v1/boxes/open/shell/execute", json={"cmd": "echo hi"}))["stdout"] == "hi\n"
    for name in ("private", private.id, "interns", "missing"):
        assert "deskbox share" in refused(server.agent.post(f"/v1/boxes/{name}/fork"), 404, "box_not_found")
        refused(server.agent.post("/v1/tokens", json={"box": name}), 404, "box_not_found")
    assert "Use it" not in refused(server.agent.post("/v1/boxes", json={"name": "private"}), 409, "already_exists")


def test_only_the_owner_shares_a_box_and_a_fork_is_not_shared(server, intern):
    refused(server.agent.post("/v1/boxes", json={"shared": True}), 403, "forbidden")
    mine = ok(server.agent.post("/v1/boxes"))["name"]
    refused(server.agent.patch(f"/v1/boxes/{mine}", json={"shared": True}), 403, "forbidden")
    assert server.cli("share", mine).stdout == f"{mine} is shared with every agent token\n"
    ok(server.owner.post(f"/v1/boxes/{mine}/fork"))
    assert names(intern) == {"default", mine}
    refused(server.owner.patch("/v1/boxes/default", json={"shared": False}), 400, "unsupported")
    refused(server.owner.post("/v1/boxes", json={"name": "accounts", "shared": True}), 400, "unsupported")


def test_unsharing_ends_what_an_agent_had_made_of_its_access(server):
    box = server.create(shared=True)
    box.start("echo up; exec python3 -m http.server 8000 --bind 127.0.0.1")
    child = server.client(ok(server.agent.post("/v1/tokens", json={"box": box.id}))["token"])
    owners = server.client(ok(server.owner.post("/v1/tokens", json={"box": box.id}))["token"])
    link, visitor = ok(server.agent.post(f"{box.path}/ports", json={"port": 8000}))["url"], server.client(None)
    eventually(lambda: visitor.get(link).is_success)
    ok(child.get("/v1/status"))

    with Terminal(box).viewer(server.agent_token) as viewer:
        viewer.wait_for_message("status")
        assert server.cli("unshare", box.name).returncode == 0
        with pytest.raises(ConnectionClosed):
            viewer.until(lambda: False)
    assert visitor.get(link).status_code == 401
    assert server.cli("share", box.name).returncode == 0
    assert (child.get("/v1/status").status_code, owners.get("/v1/status").status_code) == (401, 200)


def test_a_snapshot_is_reached_as_its_box_is_and_stays_its_creators(server, intern):
    private, shared = take(server.create(shared=False), name="base"), server.create(shared=True)
    of_shared = take(shared)
    mine = ok(server.agent.post("/v1/boxes"))["id"]
    own = ok(server.agent.post(f"/v1/boxes/{mine}/snapshots"))["id"]
    assert (snapshot_ids(server.agent), snapshot_ids(intern)) == ({of_shared, own}, {of_shared})
    for reference in (private, "base"):
        refused(server.agent.post("/v1/boxes", json={"snapshot": reference}), 404, "snapshot_not_found")
    interns = ok(intern.post(f"{shared.path}/snapshots"))["id"]
    refused(server.agent.delete(f"/v1/snapshots/{interns}"), 403, "forbidden")

    for box_id in (mine, shared.id):
        ok(server.owner.delete(f"/v1/boxes/{box_id}"))
    assert (snapshot_ids(server.agent), snapshot_ids(intern)) == ({own}, set())
    ok(server.agent.post("/v1/boxes", json={"snapshot": own}))


def test_an_agent_sees_its_own_commands_and_not_the_owners(server, intern):
    box = server.create(shared=True)
    owners = box.start("echo private-output; sleep 600")["id"]
    box.upload("private-name.txt", b"")
    ok(intern.post(f"{box.path}/shell/execute", json={"cmd": "echo private-to-the-intern"}))
    child = server.client(ok(server.agent.post("/v1/tokens", json={"box": box.id}))["token"])
    for client, word in ((server.agent, "mine"), (child, "childs")):
        ok(client.post(f"{box.path}/shell/execute", json={"cmd": f"echo {word}"}))

    timeline = ok(server.agent.get(f"{box.path}/timeline"))
    assert [event["text"] for event in timeline["events"] if event["kind"] != "box"] == [
        "POST /tokens",
        *("$ echo mine", "exit 0: echo mine", "$ echo childs", "exit 0: echo childs"),
    ]
    assert timeline["kept"] == {"box": 2, "call": 1, "command": 4}
    assert "private" not in server.agent.get(f"{box.path}/timeline/export").text
    assert "mine" not in json.dumps(ok(child.get("/v1/timeline")))
    assert "private-output" not in server.agent.get(f"{box.path}/processes").text
    refused(server.agent.get(f"{box.path}/processes/{owners}/output"), 404, "process_not_found")
    refused(server.agent.delete(f"{box.path}/processes/{owners}"), 404, "process_not_found")
    assert len(box.processes()) == 4
    assert "private-name" in json.dumps(ok(box.get("/timeline")))


def test_an_agent_sees_only_the_terminals_that_it_shares(server):
    box = server.create(shared=True)
    main, _ = Terminal(box), Terminal(box, "pair", shared=True)
    Terminal(box, "private").send("echo pear\n")

    def recordings():
        return {each["terminal"]: each["id"] for each in ok(server.agent.get("/v1/recordings"))["recordings"]}

    listed = ok(server.agent.get(f"{box.path}/terminals"))["terminals"]
    assert [terminal["name"] for terminal in listed] == ["main", "pair"]
    refused(server.agent.get(f"{box.path}/terminals/private/scrollback"), 403, "forbidden")
    with Terminal(box, "other").viewer(server.agent_token) as viewer:
        viewer.wait_for_message("the owner's own")
    assert recordings() == {}
    for each in ok(server.owner.get("/v1/recordings"))["recordings"]:
        refused(server.agent.get(f"/v1/recordings/{each['id']}"), 404, "not_found")

    ok(server.agent.post(f"{box.path}/terminals/main/input", json={"text": "echo plum\n", "timeout": DEADLINE}))
    eventually(lambda: list(recordings()) == ["main"])
    assert "plum" in server.agent.get(f"/v1/recordings/{recordings()['main']}").text
    events = ok(server.agent.get(f"{box.path}/timeline", params={"kind": "terminal"}))["events"]
    assert [event["text"] for event in events] == ["opened terminal main", "main> echo plum"]

    with main.viewer() as viewer:
        viewer.send_message("clear")
        viewer.wait_for_message("are empty")
    assert recordings() == {}


async def test_an_mcp_client_with_the_owners_token_is_an_agent(server):
    private = server.create(name="private", shared=False)
    private.run("echo pear")
    secret = {"value": "hunter2-gooseberry", "hosts": ["api.example.com"], "boxes": ["*"]}
    ok(server.owner.put("/v1/secrets/everywhere", json=secret))
    try:
        async with server.mcp(path="/mcp?tools=boxes,timeline", token=server.owner_token) as client:
            assert not (await client.call_tool("ManageBox", {"action": "create", "box": "made"})).is_error
            timeline = text_of(await client.call_tool("ReadTimeline", {"box": "private"}))
        secrets = {box["name"]: box["secrets"] for box in ok(server.owner.get("/v1/boxes"))["boxes"]}
    finally:
        ok(server.owner.delete("/v1/secrets/everywhere"))
    assert (secrets["private"], secrets["made"]) == (["everywhere"], [])
    assert "started" in timeline
    assert "pear" not in timeline
    assert names(server.agent) == {"default"}


async def test_a_projects_box_is_closed_to_the_agent_token(server):
    async with server.mcp("stdio", stdio_flags=()) as client:
        assert "hi" in text_of(await client.call_tool("ExecCommand", {"command": "echo hi"}))
    assert (len(names(server.owner)), names(server.agent)) == (2, {"default"})
