"""What holds for every account: the outbox, the rules and the grants. The channel is a stand-in OpenMessage."""

import json
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from deskbox.accounts.accounts import Accounts
from deskbox.accounts.models import UNTRUSTED, Outgoing
from deskbox.accounts.rules import Rules
from deskbox.auth.principal import OWNER
from deskbox.base.errors import DeskboxError
from deskbox.base.settings import load
from deskbox.manager.manager import BoxManager

from ..support.beds import DEADLINE, eventually
from ..support.openmessage import (
    ANA,
    BEN,
    IMPATIENT,
    NOON,
    ODD_TEXT,
    OTHER_BEN,
    SEND,
    ZOE,
    environment,
    hold,
    send,
    server_with,
)
from ..support.server import DESKBOX, ok, refused, text_of

pytestmark = [pytest.mark.anyio, pytest.mark.xdist_group("accounts")]

ACCOUNT = "/v1/accounts/google-messages"
MESSAGING = "/mcp?tools=messaging"
GOOGLE = {"account": "google-messages"}
CAREFUL = ("--approve-sends=all", f"--allowed-recipient=google-messages:{ANA},google-messages:+1 (202) 555-0102")


@pytest.fixture(scope="module")
def server(shared_phone, tmp_path_factory):
    flags = "--phone-region=US", "--max-output-chars=2000", "--read-only-account=outlook", "--send-without-approval=all"
    with server_with(shared_phone, tmp_path_factory.mktemp("accounts"), *flags) as running:
        yield running


@pytest.fixture(scope="module")
def short_wait_server(shared_phone, tmp_path_factory):
    """A server with a short wait for approval, in place of 45 s."""
    with server_with(shared_phone, tmp_path_factory.mktemp("careful"), *CAREFUL, program=IMPATIENT) as running:
        running.program = DESKBOX
        yield running


def new_token(server, **body):
    made = ok(server.owner.post("/v1/tokens", json=body))
    return made, server.client(made["token"])


def wait_for_send(server, send_id):
    return ok(server.owner.get(f"/v1/sends/{send_id}", params={"wait": DEADLINE / 4}))


def test_a_key_sends_once_however_it_is_retried(server, phone):
    phone.answering.clear()
    with ThreadPoolExecutor(6) as pool:
        tries = list(pool.map(lambda _: send(server.agent, key="k", wait=0), range(6)))
    assert {(each.status_code, each.json()["state"]) for each in tries} == {(202, "sending")}
    (send_id,) = {each.json()["id"] for each in tries}
    assert ok(send(server.agent, wait=0))["id"] == send_id, "with no key, a repeat under way is a retry"
    phone.answering.set()
    again = ok(server.agent.post(SEND, json={"to": [ANA], "text": "hello"}, headers={"Idempotency-Key": "k"}))
    assert (again["id"], again["state"]) == (send_id, "sent")
    assert "another message" in refused(send(server.agent, text="other", key="k"), 400, "invalid_request")
    refused(send(server.agent, to=BEN, key="k"), 400, "invalid_request")
    both = {"json": {"to": [ANA], "text": "hello", "idempotency_key": "new"}, "headers": {"Idempotency-Key": "k"}}
    refused(server.agent.post(SEND, **both), 400, "invalid_request")
    assert phone.sent == [(ANA, "hello")]
    _, other = new_token(server)
    assert ok(send(other, key="k"))["id"] != send_id
    refused(other.get(f"/v1/sends/{send_id}"), 404, "not_found")
    assert len(ok(other.get("/v1/sends"))["sends"]) == 1


async def test_an_empty_key_is_no_key(server, phone):
    """Clients that must fill in every argument give one."""
    async with server.mcp(path=MESSAGING) as client:
        for text in ("ping", "ping", "pong"):
            await client.call_tool("SendMessage", GOOGLE | {"to": ANA, "text": text, "idempotencyKey": ""})
    assert len(phone.sent) == 3


def test_only_a_sure_failure_is_tried_again(server, phone):
    phone.faults["/api/send"] = 200, {"status": "FAILURE_2", "success": False}
    refused(send(server.agent, text="sure", key="sure"), 502, "send_failed")
    phone.faults["/api/send"] = "drop"
    refused(send(server.agent, text="unsure", key="unsure"), 502, "outcome_unknown")
    phone.faults.clear()
    assert "Read the chat" in refused(send(server.agent, text="unsure", key="unsure"), 502, "outcome_unknown")
    assert {ok(send(server.agent, text="sure", key="sure"))["state"] for _ in range(2)} == {"sent"}
    assert phone.sent == [(ANA, "sure")]


def test_a_client_that_hangs_up_finds_its_send_by_its_key(server, phone):
    phone.answering.clear()
    body = json.dumps({"to": [ANA], "text": "hello", "idempotency_key": "gone"})
    headers = f"Host: localhost\r\nAuthorization: Bearer {server.agent_token}\r\nContent-Type: application/json"
    with socket.create_connection(("127.0.0.1", urlsplit(server.url).port)) as client:
        client.sendall(f"POST {SEND} HTTP/1.1\r\n{headers}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        eventually(lambda: phone.sent)
    phone.answering.set()
    assert (ok(send(server.agent, key="gone"))["state"], len(phone.sent)) == ("sent", 1)


def test_a_read_only_mailbox_moves_nothing(server):
    refused(server.agent.post("/v1/outlook/move", json={"index": 0, "folder": "Archive"}), 403, "send_refused")


def test_recipients_as_people_name_them(server, phone):
    for typed in ("(202) 555-0101", "+1 202.555.0101", "ana  LIMA", "1"):
        ok(send(server.agent, typed))
    candidates = refused(send(server.agent, "Ben"), 409, "ambiguous_recipient")
    assert (BEN in candidates, OTHER_BEN in candidates) == (True, True)
    assert ANA in refused(send(server.agent, "Ana"), 409, "ambiguous_recipient")
    refused(send(server.agent, "555-0101"), 400, "invalid_request")
    refused(send(server.agent, "Nobody"), 404, "chat_not_found")
    refused(send(server.agent, text=" \n"), 400, "invalid_request")
    refused(send(server.agent, cc=[BEN]), 400, "unsupported")
    refused(send(server.agent, bcc=[BEN]), 422, "invalid_request")
    refused(server.agent.post(SEND, json={"to": [ANA, BEN], "text": "both"}), 400, "invalid_request")
    assert phone.sent == [(ANA, "hello")] * 4


async def test_the_messaging_tools_mark_and_limit_untrusted_text(server, phone):
    for route in ("chats", "messages?chat=Ana", "search?query=tea"):
        assert ok(server.agent.get(f"{ACCOUNT}/{route}"))["untrusted"] == UNTRUSTED
    async with server.mcp(path=MESSAGING) as client:

        async def received(name, **arguments):
            warning, *lines = text_of(await client.call_tool(name, GOOGLE | arguments)).splitlines()
            assert warning == UNTRUSTED
            return lines

        assert [json.loads(line)["name"] for line in await received("ListChats", unreadOnly=True)] == ["Ana Lima"]
        assert len(await received("SearchMessages", query="tea")) == 2
        phone.add_message("4", 'a\n{"text": "b"}\u2028{"text": "c"}', NOON)
        message, about = map(json.loads, await received("ReadChat", chat=ZOE))
        assert (message["text"], about["chat"]["address"]) == (phone.messages[-1]["Body"], ZOE)
        phone.add_message("4", "long " * 9000, NOON + 1)
        for name, arguments in (("ReadChat", {"chat": ZOE}), ("SearchMessages", {"query": "long"})):
            assert len("".join(await received(name, **arguments))) < 2300
        said = text_of(await client.call_tool("SendMessage", GOOGLE | {"to": "Ana Lima", "text": ODD_TEXT}))
        assert (said.startswith(f"sent to 'Ana Lima <{ANA}>'"), phone.sent) == (True, [(ANA, ODD_TEXT)])


async def test_a_held_send_goes_only_when_the_owner_approves(short_wait_server, phone):
    first, second = (
        hold(short_wait_server.agent, text=ODD_TEXT + "\x1b[2J", key="held"),
        hold(short_wait_server.agent, BEN, "no"),
    )
    assert hold(short_wait_server.agent, BEN, "no") == second
    for decision in ("approve", "deny"):
        refused(short_wait_server.agent.post(f"/v1/sends/{first}/{decision}"), 403, "forbidden")
    always = short_wait_server.owner.post(f"/v1/sends/{first}/approve", json={"always": True})
    assert "DESKBOX_APPROVE_SENDS" in refused(always, 400, "invalid_request")
    assert re.search(rf"{first} +held +google-messages +Ana Lima <\{ANA}>", short_wait_server.cli("sends", "ls").stdout)
    shown = short_wait_server.cli("sends", "show", first).stdout
    assert (ODD_TEXT in shown, "\x1b" in shown, phone.sent) == (True, False, [])
    assert short_wait_server.cli("sends", "approve", first).stdout == f"{first} is sent.\n"
    assert "denied" in short_wait_server.cli("sends", "deny", second, "--note", "Too curt.").stdout
    for send_id in (first, second):
        assert "no longer held" in short_wait_server.cli("sends", "approve", send_id).stderr
    async with short_wait_server.mcp(path=MESSAGING) as client:
        assert text_of(await client.call_tool("CheckSend", {"id": first})).startswith("sent to")
        denied = await client.call_tool("CheckSend", {"id": second})
        assert (denied.is_error, text_of(denied)) == (True, "The owner denied this send. Too curt.")
    assert phone.sent == [(ANA, ODD_TEXT + "\x1b[2J")]
    assert "to 2 allowed, once approved" in short_wait_server.cli("accounts").stdout


def test_approval_is_of_a_person_and_not_of_an_id(short_wait_server, phone):
    held = hold(short_wait_server.agent)
    phone.add_chat("1", "Ana Lima", ZOE)
    assert (ok(short_wait_server.owner.post(f"/v1/sends/{held}/approve"))["state"], phone.sent) == ("failed", [])


def test_no_api_reaches_a_recipient_who_is_not_allowed(short_wait_server, phone):
    phone.add_chat("9", ANA, ZOE)
    for to in (ZOE, "9", "Family", "+12025550199"):
        refused(send(short_wait_server.agent, to), 403, "send_refused")
    refused(send(short_wait_server.owner, ZOE), 403, "send_refused")
    refused(
        short_wait_server.agent.post("/gmessages/api/send", json={"conversation_id": "4", "message": "x"}),
        403,
        "send_refused",
    )
    for route in ("POST send-media", "POST react", "POST drafts/send", "POST new-conversation", "GET backfill"):
        method, path = route.split()
        refused(short_wait_server.agent.request(method, f"/gmessages/api/{path}"), 403, "send_refused")
    assert {each.route for each in phone.requests} == {"/api/status", "/api/conversations"}


def test_a_held_send_ends_with_its_token(short_wait_server, phone):
    (made, agent), box = new_token(short_wait_server), short_wait_server.create()
    _, boxed = new_token(short_wait_server, box=box.id, accounts=["google-messages"])
    held = [hold(client, text="orphan") for client in (agent, short_wait_server.agent, boxed)]
    states = []
    for send_id, path in zip(held, (f"/v1/tokens/{made['id']}", "/v1/tokens/agent", box.path), strict=True):
        ok(short_wait_server.owner.delete(path))
        states.append(wait_for_send(short_wait_server, send_id)["state"])
    short_wait_server.agent_token = json.loads((short_wait_server.home / "run/tokens.json").read_text())["agent"]
    short_wait_server.agent = short_wait_server.client(short_wait_server.agent_token)
    assert states == ["denied"] * 3
    refused(short_wait_server.owner.post(f"/v1/sends/{held[1]}/approve"), 409, "already_exists")


def test_a_crash_keeps_held_messages_and_never_resends_those_in_flight(new_server, phone):
    server = new_server("--approve-sends=google-messages", env=environment(phone)).start()
    going, kept, barred = hold(server.agent, key="going"), hold(server.agent, text="kept"), hold(server.agent, BEN)
    phone.answering.clear()
    with ThreadPoolExecutor() as pool:
        pool.submit(server.owner.post, f"/v1/sends/{going}/approve")
        eventually(lambda: phone.sent)
        server.stop(signal.SIGKILL)
    phone.answering.set()
    server.flags = [f"--allowed-recipient=google-messages:{ANA}"]
    server.start()
    refused(send(server.agent, key="going"), 502, "outcome_unknown")
    refused(server.owner.post(f"/v1/sends/{going}/approve"), 409, "already_exists")
    assert len(phone.sent) == 1
    assert [ok(server.owner.post(f"/v1/sends/{each}/approve"))["state"] for each in (kept, barred)] == [
        "sent",
        "failed",
    ]

    ok(send(server.agent, text="before", key="before"))
    server.stop()
    server.flags = ["--read-only-account=all"]
    server.start()
    assert ok(send(server.agent, text="before", key="before"))["state"] == "sent", "a retry still learns the truth"
    for client in (server.agent, server.owner):
        assert "read-only" in refused(send(client), 403, "send_refused")
        refused(client.post("/gmessages/api/mark-read"), 403, "send_refused")
    ok(server.agent.get(f"{ACCOUNT}/chats"))
    assert phone.sent == [(ANA, "hello"), (ANA, "kept"), (ANA, "before")]


class EarlyClock:
    """A clock whose timers fire when the test calls `ring`, and so early, as a real one's may."""

    def __init__(self):
        self.time, self.alarms = 0, []

    def now(self):
        return self.time

    def call_at(self, when, callback):
        self.alarms.append(callback)
        return self

    def cancel(self):
        pass

    def ring(self, time):
        self.time, due, self.alarms = time, self.alarms, []
        for callback in due:
            callback()


async def test_a_held_send_lapses_after_a_day(tmp_path, phone):
    clock, flags = EarlyClock(), {"home": str(tmp_path), "approve_sends": "all", "runtime": "host"}
    boxes = BoxManager(load(flags, environment(phone)), clock)
    (tmp_path / "run").mkdir()
    await boxes.store.open()
    try:
        await boxes.tokens.load()
        accounts = Accounts(boxes)
        outbox, channel = accounts.outbox, accounts.best(OWNER, "google-messages")
        held = await outbox.send(OWNER, channel, Outgoing(to=[ANA], text="hello"), wait=0)
        clock.ring(600)
        assert (await outbox.get(OWNER, held.id)).state == "held"
        clock.ring(86400)
        assert "within a day" in (await outbox.get(OWNER, held.id, DEADLINE / 4)).detail
    finally:
        await boxes.store.close()


async def test_no_api_reports_a_held_message_as_sent(short_wait_server, phone):
    answer = short_wait_server.agent.post("/gmessages/api/send", json={"conversation_id": "1", "message": "wait"})
    assert "Do not send it again" in refused(answer, 409, "awaiting_approval")
    async with short_wait_server.mcp(path="/mcp?tools=messaging,openmessage") as client:
        theirs = await client.call_tool("send_message", {"phone_number": ANA, "message": "wait"})
        assert (theirs.is_error, theirs.meta["deskbox/code"]) == (True, "awaiting_approval")
        ours = await client.call_tool("SendMessage", GOOGLE | {"to": ANA, "text": "wait"})
        assert text_of(ours).startswith("NOT SENT YET")
    assert phone.sent == []


@pytest.mark.parametrize(
    ("flag", "named"),
    [
        ("--approve-sends=whatsap", "--approve-sends"),
        ("--allowed-recipient=+12025550101", "ACCOUNT:RECIPIENT"),
        ("--allowed-recipient=whatsapp:202 555 0101", "DESKBOX_PHONE_REGION"),
    ],
)
def test_a_bad_setting_stops_the_server(new_server, flag, named):
    done = new_server().cli("serve", flag)
    assert (done.returncode != 0, named in done.stderr, "Traceback" in done.stderr) == (True, True, False), done.stderr


def test_an_unknown_region_is_a_bad_setting_too(tmp_path):
    with pytest.raises(DeskboxError, match="DESKBOX_PHONE_REGION") as refusal:
        Rules(load({"home": str(tmp_path), "phone_region": "UK"}, {}))
    assert refusal.value.code == "invalid_settings"
