"""The default rule: an agent's send to a new recipient waits for the owner."""

import json
import re

import pytest

import deskbox

from ..support import android
from ..support.openmessage import ANA, BEN, IMPATIENT, NEW, ZOE, environment, hold, send
from ..support.server import DESKBOX, ok, refused, text_of
from ..support.whatsapp import pair, whatsapp_server

pytestmark = [pytest.mark.anyio, pytest.mark.xdist_group("accounts")]

APPROVED = "/v1/approved-recipients"


@pytest.fixture(scope="module")
def running(shared_phone, tmp_path_factory):
    folder, env = tmp_path_factory.mktemp("approvals"), environment(shared_phone) | android.ENV
    with whatsapp_server(folder, "--network=none", env=env, program=IMPATIENT) as server:
        server.program = DESKBOX
        yield server


@pytest.fixture
def server(running):
    yield running
    for each in ok(running.owner.get("/v1/sends"))["sends"]:
        if each["state"] == "held":
            ok(running.owner.post(f"/v1/sends/{each['id']}/deny"))
    for each in ok(running.owner.get(APPROVED))["recipients"]:
        ok(running.owner.delete(f"{APPROVED}/{each['id']}"))


def approve(server, send_id, **body):
    assert ok(server.owner.post(f"/v1/sends/{send_id}/approve", json=body))["state"] == "sent"


def test_an_approval_covers_one_send_and_always_lasts_until_it_is_forgotten(server, phone):
    assert ok(send(server.owner, text="mine"))["state"] == "sent"
    approve(server, hold(server.agent, text="once"))
    second, unread = hold(server.agent, text="again"), hold(server.agent, text="unread")
    refused(server.agent.post(f"/v1/sends/{second}/approve", json={"always": True}), 403, "forbidden")
    refused(server.owner.post(f"/v1/sends/{second}/deny", json={"always": True}), 400, "invalid_request")
    assert re.search(rf"new +Ana Lima <\{ANA}>", server.cli("sends", "show", second).stdout)
    assert server.cli("sends", "approve", second, "--always").stdout == f"{second} is sent.\n"
    assert ok(send(server.agent, "ana lima", "free"))["state"] == "sent"
    assert ok(server.agent.get(f"/v1/sends/{unread}"))["state"] == "held"
    hold(server.agent, BEN)

    (approval_id,) = re.findall(rf"(\w+) +google-messages +Ana Lima <\{ANA}>", server.cli("sends", "recipients").stdout)
    refused(server.agent.get(APPROVED), 403, "forbidden")
    refused(server.agent.delete(f"{APPROVED}/{approval_id}"), 403, "forbidden")
    assert server.cli("sends", "forget", approval_id).returncode == 0
    refused(server.owner.delete(f"{APPROVED}/{approval_id}"), 404, "not_found")
    hold(server.agent, text="forgotten")
    assert phone.sent == [(ANA, text) for text in ("mine", "once", "again", "free")]


def test_always_is_for_a_person_or_a_group_and_not_for_a_name_or_an_id(server, phone):
    approve(server, hold(server.agent, ANA), always=True)
    approve(server, hold(server.agent, "Family"), always=True)
    assert ok(send(server.agent, "Family"))["state"] == "sent"
    hold(server.agent, BEN, "a member")
    phone.add_chat("5", "Family", ANA, BEN, NEW, IsGroup=True)
    hold(server.agent, "Family", "a larger group")
    phone.add_chat("9", "Tea", ANA, IsGroup=True)
    hold(server.agent, "Tea", "a group that shows only her")
    phone.add_chat("1", "Ana Lima", ZOE)
    hold(server.agent, "1", "her name and id")


async def test_every_door_holds_an_agents_send_even_with_the_owners_token(server, phone):
    pair(server)
    approve(server, hold(server.agent, ANA), always=True)  # which does not cover her on another account
    doors = {
        "messaging": [
            ("SendMessage", {"account": account, "to": to, "text": "wait"})
            for account, to in (("google-messages", BEN), ("whatsapp", ANA), ("android", ANA))
        ],
        "openmessage": [("send_message", {"phone_number": BEN, "message": "wait"})],
        "agent-sandbox": [
            ("android_send_sms", {"number": ANA, "message": "wait"}),
            ("whatsapp_send_message", {"to": ANA, "message": "wait"}),
            ("google_messages_send_message", {"to": BEN, "message": "wait"}),
            ("outlook_send_email", {"to": "ann@example.com", "subject": "Tea", "body": "wait"}),
        ],
    }
    for tools, calls in doors.items():
        async with server.mcp(path=f"/mcp?tools={tools}", token=server.owner_token) as client:
            for name, arguments in calls:
                said = text_of(await client.call_tool(name, arguments))
                assert re.search("waits for the owner's approval.*Do not (repeat|send) it", said), (name, said)
    for route, body in (
        ("/gmessages/api/send", {"conversation_id": "2", "message": "wait"}),
        ("/whatsapp-mcp/api/send", {"recipient": ANA, "message": "wait"}),
    ):
        assert server.agent.post(route, json=body).json()["code"] == "awaiting_approval"
    assert (len(phone.sent), server.phone.sent) == (1, [])


async def test_what_could_send_past_the_outbox_is_refused_with_the_way_out(server, phone):
    for route in ("send-media", "react", "drafts/send"):
        refused(server.agent.post(f"/gmessages/api/{route}"), 403, "send_refused")
    assert phone.requests == []
    server.agent.post("/gmessages/api/mark-read", json={"conversation_id": "1"})
    assert [each.route for each in phone.requests] == ["/api/mark-read"]
    tapped = server.agent.post("/v1/android/tap", json={"x": 1, "y": 1})
    assert "DESKBOX_SEND_WITHOUT_APPROVAL=android" in refused(tapped, 403, "send_refused")
    async with server.mcp(path="/mcp?tools=android", token=server.owner_token) as client:
        assert (await client.call_tool("ExecAndroid", {"command": "id"})).meta["deskbox/code"] == "send_refused"


def test_a_restart_keeps_approvals_and_denies_the_sends_of_a_changed_token(server, phone):
    with deskbox.Client(server.url, server.owner_token) as owner:
        owner.sends.approve(hold(server.agent, ANA), always=True)
        owner.sends.approve(hold(server.agent, BEN), always=True)
        owner.sends.forget(next(each.id for each in owner.sends.recipients() if each.recipient.address == BEN))
    orphan = hold(server.agent, ZOE)
    server.stop()
    server.env["MCP_AUTH_TOKEN"] = "another-agent-token"
    server.start()
    assert ok(server.owner.get(f"/v1/sends/{orphan}?wait=30"))["state"] == "denied"
    assert ok(send(server.agent, ANA))["state"] == "sent"
    hold(server.agent, BEN)
    accounts = json.loads(server.cli("accounts", "--json").stdout)["accounts"]
    assert {(each["needs_approval"], each["needs_first_approval"]) for each in accounts} == {(False, True)}
