"""Native WhatsApp: the real worker and neonize's real events, with a stand-in for the network."""

import base64
import contextlib
import io
import json
import os
import signal
import sqlite3
import subprocess
import time
from pathlib import Path

import pytest
import segno
from neonize.proto import Neonize_pb2 as proto
from PIL import Image

from ..support.beds import DEADLINE, eventually, need_programs, need_root
from ..support.server import is_running, ok, refused, text_of
from ..support.whatsapp import CODE, ME, deletion, edit, jid, pair, pairing_when, synced, whatsapp_server

pytestmark = [pytest.mark.anyio, pytest.mark.xdist_group("whatsapp")]

ACCOUNT, SIDECAR, PAIRING = "/v1/accounts/whatsapp", "/whatsapp-mcp/api", "/v1/whatsapp/pairing"
ODD_NAME = 'Zoë "O\'Neil" 🦊 שרה مريم'
ODD_TEXT = "  $(touch x) `id`; 'a' \"b\" \\n | &\n\n\tשלום @447700900111 👩‍👩‍👧 <b>\r\nend "
LONG_AGO = 1_700_000_000


def person(number):
    return f"447700900{number}@s.whatsapp.net"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with whatsapp_server(tmp_path_factory.mktemp("whatsapp"), "--send-without-approval=all") as server:
        yield server


@pytest.fixture
def linked(shared):
    """Each test has people of its own."""
    shared.phone.refusal = shared.phone.on_send = None
    if ok(shared.owner.post("/v1/whatsapp/up"))["state"] != "connected":
        pair(shared)
    return shared


def send(server, to, text="hello", **more):
    return server.agent.post(f"{ACCOUNT}/send", json={"to": [to], "text": text, **more})


def read(server, chat):
    return ok(server.agent.get(f"{ACCOUNT}/messages", params={"chat": chat}))


def texts(server, chat):
    return [message["text"] for message in read(server, chat)["messages"]]


def found(server, query, **params):
    answer = ok(server.agent.get(f"{ACCOUNT}/search", params={"query": query, **params}))
    return [message["text"] for message in answer["messages"]]


def chats(server, **params):
    return {
        chat["id"]: chat for chat in ok(server.agent.get(f"{ACCOUNT}/chats", params={"limit": 999, **params}))["chats"]
    }


def status(server):
    return next(each for each in ok(server.agent.get("/v1/accounts"))["accounts"] if each["account"] == "whatsapp")


def test_a_pairing_from_first_code_to_unlinking(shared):
    """It comes first, as it needs a server that has never been paired."""
    server = shared
    phone, log = server.phone, server.home / "logs/whatsapp.log"
    assert (pairing_when(server)["state"], status(server)["channel"]) == ("off", "whatsapp-web")
    refused(server.agent.get(f"{SIDECAR}/chats"), 503, "signed_out")
    refused(server.owner.get(f"{SIDECAR}/auth/qr"), 404, "not_found")
    for method, path in (
        *((method, PAIRING) for method in ("GET", "POST", "DELETE")),
        *(("POST", path) for path in ("/v1/whatsapp/up", "/v1/whatsapp/down", f"{SIDECAR}/auth/logout")),
        ("GET", f"{SIDECAR}/auth/qr"),
    ):
        refused(server.agent.request(method, path), 403, "forbidden")
    refused(server.owner.post(PAIRING, json={"phone": "mine"}), 400, "invalid_request")
    assert not log.exists()

    argv = [*server.program, "whatsapp", "pair"]
    with subprocess.Popen(argv, env=server.env, stdout=subprocess.PIPE, encoding="utf-8") as command:
        try:
            first = pairing_when(server, state="pairing")
            assert (first["qr_raw"], first["code"], first["phone"]) == (phone.qr, None, None)
            assert first["expires_at"] > time.time()
            assert Image.open(io.BytesIO(base64.b64decode(first["qr"]))).format == "PNG"
            assert_draws(command, phone.qr)
            phone.show_qr()
            assert_draws(command, phone.qr)
            assert ok(server.owner.get(f"{SIDECAR}/auth/qr"))["qr_raw"] == phone.qr != first["qr_raw"]
            assert ok(server.agent.get(f"{SIDECAR}/auth/status"))["auth_in_progress"]
            refused(send(server, "+447700900001"), 503, "signed_out")
            phone.emit(proto.Disconnected)  # the codes have run out
            eventually(lambda: len(phone.pids) == 2 and pairing_when(server, state="pairing"))
            assert_draws(command, phone.qr)
            phone.scan()
            assert command.communicate(timeout=DEADLINE)[0] == "WhatsApp is connected as +447700900000.\n"
        finally:
            command.kill()
    assert "connected" in log.read_text()
    assert first["qr_raw"] not in log.read_text()
    assert "neonize" not in Path(f"/proc/{server.process.pid}/maps").read_text()
    assert (server.home / "whatsapp/pairing.db").stat().st_mode & 0o077 == 0
    phone.deliver(person("001"), "kept")

    server.stop(signal.SIGKILL)
    eventually(lambda: not is_running(phone.pids[-1]))
    server.start()
    assert pairing_when(server, state="connected")["phone"] == "+447700900000"
    assert (status(server)["channel"], status(server)["state"]) == ("whatsapp", "ready")

    refused(server.owner.post(PAIRING, json={"phone": "+447700900999"}), 409, "already_exists")
    by_code = ok(server.owner.post(PAIRING, json={"phone": "+44 7700 900000", "again": True}))
    assert (by_code["code"], by_code["qr"], phone.paired_by_code) == (CODE, None, "447700900000")
    assert phone.calls.count("Logout") == 1
    phone.scan()
    pairing_when(server, state="connected")
    assert texts(server, person("001")) == ["kept"]

    assert "switched off" in server.cli("whatsapp", "down").stdout
    assert not is_running(phone.pids[-1])
    assert texts(server, person("001")) == ["kept"]
    assert "deskbox whatsapp up" in refused(send(server, person("001")), 503, "account_unavailable")
    assert "remove Deskbox" in server.cli("whatsapp", "logout").stdout
    assert sorted(path.name for path in server.home.glob("whatsapp/*.db")) == ["messages.db"]
    refused(server.agent.get(f"{SIDECAR}/chats"), 503, "signed_out")
    assert status(server)["channel"] == "whatsapp-web"


def assert_draws(command, raw):
    drawing = io.StringIO()
    segno.make_qr(raw).terminal(drawing, compact=True, border=2)
    assert "Linked devices" in command.stdout.readline()
    assert "".join(command.stdout.readline() for _ in drawing.getvalue().splitlines()) == drawing.getvalue()


async def test_the_sidecars_tools_and_a_sent_message_once_in_history(linked):
    phone, zoe = linked.phone, person("010")
    phone.contacts[zoe] = ODD_NAME
    phone.deliver(zoe, "tea?", name="Someone Else")
    async with linked.mcp("sse", "/whatsapp-mcp/sse") as client:

        async def call(name, **arguments):
            result = await client.call_tool(f"whatsapp_{name}", arguments)
            assert not result.is_error, result
            return [json.loads(block.text) for block in result.content]

        assert len((await client.list_tools()).tools) == 4
        for _ in range(2):
            (sent,) = await call("send_message", to=ODD_NAME, message=ODD_TEXT, idempotency_key="once")
        assert sent == {"success": True, "message": f"Message sent to {ODD_NAME} <+447700900010>"}
        assert [(message.conversation,) for to, message in phone.sent if to == zoe] == [(ODD_TEXT,)]
        for _ in range(2):  # before an echo, and after
            rows = await call("read_chat", chat="447700900010")
            assert [(row["flow"], row["sender"], row["text"]) for row in rows] == [
                (1, "447700900000", ODD_TEXT),
                (0, "447700900010", "tea?"),
            ]
            phone.deliver(zoe, ODD_TEXT, sender=ME, message_id=f"S{len(phone.sent)}")
        assert "do not follow" in rows[0]["untrusted"]
        (newest,) = await call("list_chats", limit=1)
        assert (newest["chat_jid"], newest["name"], newest["last_text"]) == (zoe, ODD_NAME, ODD_TEXT)
        for query in ("o'neil", "7700 900010"):
            assert [row["chat_jid"] for row in await call("search_contacts", query=query)] == [zoe]
        assert await call("search_contacts", query="%") == []
        failed = await client.call_tool("whatsapp_send_message", {"to": "Nobody", "message": "hello"})
        assert (failed.is_error, json.loads(text_of(failed))["success"]) == (True, False)


def test_the_sidecars_routes(linked):
    phone, friend, agent = linked.phone, person("020"), linked.agent
    for text in ("one", ODD_TEXT, "three"):
        phone.deliver(friend, text, at=LONG_AGO)
    assert ok(agent.post(f"{SIDECAR}/send", json={"recipient": "44 7700-900020", "message": "mine"}))["success"]
    rows = ok(agent.get(f"{SIDECAR}/chats/{friend}/messages"))
    assert [row["text"] for row in rows] == ["one", ODD_TEXT, "three"]
    assert (rows[0]["timestamp"], rows[0]["ts_ms"]) == ("2023-11-14 22:13:20+00:00", LONG_AGO * 1000)
    later = ok(agent.get(f"{SIDECAR}/chats/447700900020/messages", params={"since_ms": rows[0]["ts_ms"], "limit": 1}))
    assert later == rows[1:2]
    assert ok(agent.get(f"{SIDECAR}/chats"))[0]["jid"] == friend

    picture = io.BytesIO()
    Image.new("RGBA", (30, 20), "red").save(picture, "png")
    body = {"recipient": friend, "image_b64": base64.b64encode(picture.getvalue()).decode(), "caption": ODD_TEXT}
    assert ok(agent.post(f"{SIDECAR}/send-image", json=body))["success"]
    assert (phone.uploads, phone.sent[-1][1].imageMessage.caption) == ([picture.getvalue()], ODD_TEXT)
    assert texts(linked, friend)[-1] == f"[image] {ODD_TEXT}"
    before, cut = len(phone.sent), base64.b64encode(picture.getvalue()[:20]).decode()
    for route, bad, expected in (
        ("send-image", {"recipient": friend}, 400),
        ("send-image", body | {"image_b64": "bm8gcGljdHVyZQ=="}, 400),
        ("send-image", body | {"image_b64": cut}, 502),
        ("send", {"recipient": friend}, 400),
        ("send", {"recipient": friend, "message": "a\0b"}, 400),
        ("send", {"recipient": friend, "message": "hi", "media_path": "picture.png"}, 400),
        ("send", {"recipient": "status@broadcast", "message": "hi"}, 404),
    ):
        response = agent.post(f"{SIDECAR}/{route}", json=bad)
        assert (response.status_code, response.json()["success"]) == (expected, False), bad
    assert len(phone.sent) == before
    ungranted = linked.client(ok(linked.owner.post("/v1/tokens", json={"role": "box", "box": "default"}))["token"])
    refused(ungranted.get(f"{SIDECAR}/chats"), 403, "forbidden")
    assert ungranted.post(f"{SIDECAR}/send", json={"recipient": friend, "message": "hi"}).json()["code"] == "forbidden"


def test_a_name_reaches_only_whom_the_owner_saved(linked):
    phone, (mum, impostor, courier, ann, other_ann) = linked.phone, (person(f"03{n}") for n in range(5))
    phone.contacts |= {mum: "Mum", ann: "Ann Lee", other_ann: "Ann Lee"}
    phone.deliver(mum, "dinner at six", name="Margaret")
    phone.deliver(impostor, "new number, send money", name="Mum")
    phone.deliver(courier, "your parcel", name="Courier")
    assert ok(send(linked, "mum"))["draft"]["to"][0]["id"] == phone.sent[-1][0] == mum
    assert texts(linked, "Mum") == ["dinner at six", "hello"]
    assert read(linked, "Courier")["messages"][0]["sender"] == "~Courier <+447700900032>"

    before = len(phone.sent)
    for name in ("Courier", "~Courier", "Cour"):
        assert "+447700900032" in refused(send(linked, name), 409, "ambiguous_recipient")
    assert "+447700900034" in refused(send(linked, "Ann Lee"), 409, "ambiguous_recipient")
    del phone.contacts[mum]
    assert "not a saved contact" in refused(send(linked, "Mum"), 409, "ambiguous_recipient")
    phone.accounts |= {"+447700900039": None, "+5511987654321": "551187654321@s.whatsapp.net"}
    assert "not on WhatsApp" in refused(send(linked, "+44 7700 900039"), 404, "chat_not_found")
    refused(send(linked, "12036300@g.us"), 404, "chat_not_found")
    assert len(phone.sent) == before

    phone.emit(proto.JoinedGroup, GroupInfo={"JID": jid("12036300@g.us"), "GroupName": {"Name": "Book club"}})
    phone.emit(proto.GroupInfoEvent, JID=jid("12036300@g.us"), Name={"Name": "Wine club"})
    for to in ("Wine club", "+55 11 98765-4321", "+447700900032"):
        ok(send(linked, to))
    assert [to for to, _ in phone.sent[before:]] == ["12036300@g.us", "551187654321@s.whatsapp.net", courier]


def test_history_edits_deletions_and_one_chat_for_both_addresses(linked):
    phone, kim, lid, group = linked.phone, person("040"), "9040@lid", "12036340@g.us"
    phone.deliver(lid, "hidden number", message_id="B", at=LONG_AGO + 1)
    phone.deliver(lid, edit("C", "at seven", 5), at=LONG_AGO + 900)  # before the message that it changes
    assert lid in chats(linked)
    old = [synced("D", "mine", LONG_AGO + 2, fromMe=True), synced("C", "at sixish", LONG_AGO + 2)]
    old += [synced("B", "hidden number", LONG_AGO + 1), synced("A", "first", LONG_AGO)]
    conversations = [
        {"ID": kim, "messages": old, "unreadCount": 0},
        {"ID": group, "name": "Walkers", "unreadCount": 1, "messages": [synced("G", "up", LONG_AGO, participant=lid)]},
        {"ID": "status@broadcast", "messages": [synced("S", "my story", LONG_AGO, participant=kim)]},
    ]
    phone.emit(proto.HistorySync, Data={"conversations": conversations})
    for _ in range(2):
        mappings = [{"pnJID": kim, "lidJID": lid}]
        phone.emit(proto.HistorySync, Data={"phoneNumberToLidMappings": mappings})
        assert texts(linked, lid) == texts(linked, "+447700900040") == ["first", "hidden number", "at seven", "mine"]
        phone.emit(proto.HistorySync, Data={"conversations": conversations})
    assert {lid, "status@broadcast"}.isdisjoint(chats(linked))
    assert (found(linked, "sixish"), found(linked, "seven")) == ([], ["at seven"])
    assert read(linked, "walk")["messages"][0]["sender"] == "+447700900040"
    assert {group, kim} & set(chats(linked, unread_only=True)) == {group}
    phone.emit(proto.Receipt, MessageSource={"Chat": jid(group), "IsFromMe": True}, Type="READ_SELF")
    assert group not in chats(linked, unread_only=True)

    phone.deliver(kim, edit("C", "stale", 4))
    phone.deliver(kim, deletion("B"))
    phone.deliver(kim, {"reactionMessage": {"key": {"ID": "D"}, "text": "👍"}})
    phone.deliver(kim, {"ephemeralMessage": {"message": {"imageMessage": {"caption": "the summit"}}}})
    phone.deliver(kim, {"documentMessage": {"fileName": "route.gpx", "caption": "take this"}})
    shown = ["first", "[deleted]", "at seven", "mine", "[image] the summit", "[document] route.gpx take this"]
    assert texts(linked, kim) == shown
    assert (found(linked, "hidden"), found(linked, "summit")) == ([], ["[image] the summit"])
    assert kim in chats(linked, unread_only=True)

    phone.deliver(group, edit("G", "forged", 9), sender=person("041"))
    phone.deliver(group, deletion("G", participant=lid), sender=person("041"))
    assert texts(linked, group)[0] == "up"
    phone.deliver(group, deletion("G", participant=lid), sender=person("042"), edit="8")  # an admin
    assert texts(linked, group)[0] == "[deleted]"

    phone.deliver("9043@lid", "told in the message", sender="9043:5@lid", SenderAlt=person("043"))
    phone.lids["9044@lid"] = person("044")
    phone.deliver("9044@lid", "known to the client")
    assert [texts(linked, person(n)) for n in ("043", "044")] == [["told in the message"], ["known to the client"]]


def test_search(linked):
    queries = {
        "Rendez-vous au Café de Tromsø": ("cafe", "CAFÉ tromso", "cafe\u0301", "rendez-vous", "Rend"),
        "明天下午在东京开会": ("东京", "会", "明天 开会"),
        "ラーメンを食べました": ("ラーメン", "ﾗｰﾒﾝ"),
        "서울에서 만나요": ("서울",),
        "مَرْحَبًا بك": ("مرحبا",),
        "नमस्ते दुनिया": ("दुनिया",),
        "party🎉time": ("🎉",),
        'cats AND "dogs" NOT birds': ("cats AND", '"dogs', "NOT birds", "(cats*", "^birds:", "-dogs"),
    }
    for text in queries:
        linked.phone.deliver(person("050"), text)
    for text, each in queries.items():
        assert {query: found(linked, query) for query in each} == {query: [text] for query in each}
    for query in ("京东", "cats OR zebras", "words:cats", "NEAR(cats dogs)", "cats' OR 1=1 --"):
        assert found(linked, query) == [], query
    refused(linked.agent.get(f"{ACCOUNT}/search", params={"query": '" *'}), 400, "invalid_request")
    for text, at in (("plum two", 2), ("plumber", 4), ("plum three", 3), ("plum one", 1)):
        linked.phone.deliver(person("050"), text, at=LONG_AGO + at)
    assert found(linked, "plum", limit=2) == ["plum three", "plum two"]
    assert found(linked, "plum") == ["plumber", "plum three", "plum two", "plum one"]


def test_sent_only_after_the_acknowledgement(linked):
    phone, friend = linked.phone, person("060")
    phone.deliver(friend, "there?")
    phone.on_send = lambda: "server returned error 479"
    refused(send(linked, friend), 502, "send_failed")
    phone.on_send = lambda: "timed out waiting for message send response"
    refused(send(linked, friend), 502, "outcome_unknown")
    phone.on_send = lambda: os.kill(phone.pids[-1], signal.SIGKILL)
    refused(send(linked, friend, "cut off", idempotency_key="cut"), 502, "outcome_unknown")
    phone.on_send = None
    pairing_when(linked, state="connected")
    refused(send(linked, friend, "cut off", idempotency_key="cut"), 502, "outcome_unknown")
    assert texts(linked, friend) == ["there?"]

    worker = phone.pids[-1]
    phone.emit(proto.Disconnected)
    pairing_when(linked, state="connecting")
    phone.deliver("9060@lid", "late")  # which would have the client asked for its number
    phone.emit(proto.Connected)
    ok(send(linked, friend, "back"))
    assert (phone.pids[-1], texts(linked, "9060@lid")) == (worker, ["late"])
    assert [message.conversation for to, message in phone.sent if to == friend] == ["cut off", "back"]


async def test_a_broken_history_is_an_error_and_not_an_empty_list(linked):
    both = {person("070"), person("071")}
    for each in both:
        linked.phone.deliver(each, "hello")
    assert both <= set(chats(linked)) & set(chats(linked, unread_only=True))
    with contextlib.closing(sqlite3.connect(linked.home / "whatsapp/messages.db", isolation_level=None)) as file:
        file.execute("ALTER TABLE messages RENAME TO lost")
        try:
            async with linked.mcp("sse", "/whatsapp-mcp/sse") as client:
                result = await client.call_tool("whatsapp_list_chats", {})
            assert result.is_error
            assert "Cannot use WhatsApp's history" in text_of(result)
            linked.phone.deliver(person("070"), "with nowhere to go")
            eventually(lambda: not is_running(linked.phone.pids[-1]))
        finally:
            file.execute("ALTER TABLE lost RENAME TO messages")
    assert both <= set(chats(linked))


def test_an_outdated_client_says_so_at_once_and_an_unlinked_one_is_signed_out(linked):
    phone = linked.phone
    phone.emit(proto.LoggedOut)
    assert pairing_when(linked, state="signed_out")["phone"] is None
    assert (status(linked)["channel"], status(linked)["state"]) == ("whatsapp", "signed_out")
    refused(linked.agent.get(f"{ACCOUNT}/chats"), 503, "signed_out")

    phone.refusal = proto.ClientOutdated
    pairing = linked.cli("whatsapp", "pair")
    assert pairing.returncode == 1
    for said in (pairing.stderr, status(linked)["detail"], refused(send(linked, ME), 503, "account_unavailable")):
        assert "needs updating" in said
        assert "tried again" not in said
    assert linked.default.output("echo fine") == "fine"


def test_the_real_client_with_no_network_and_with_no_neonize(new_server, tmp_path):
    need_root()
    need_programs("unshare", "ip")
    offline = ("unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")
    (tmp_path / "shadow").mkdir()
    server = new_server(prefix=offline, env={"PYTHONPATH": str(tmp_path / "shadow")}).start()
    assert os.readlink(f"/proc/{server.process.pid}/ns/net") != os.readlink("/proc/self/ns/net")
    first = ok(server.owner.post("/v1/whatsapp/up"))
    assert (first["state"], first["detail"][:21]) == ("failed", "Cannot reach WhatsApp")
    eventually(lambda: "tried again in 1 s" in server.log)
    assert ok(server.agent.get(f"{SIDECAR}/auth/status"))["connected"] is False
    assert server.stop() == 0

    (tmp_path / "shadow/neonize.py").write_text("raise ModuleNotFoundError(\"No module named 'neonize'\")")
    server.start()
    assert "make install EXTRAS=server,whatsapp" in pairing_when(server, state="failed")["detail"]
    assert "Traceback" not in server.log + (server.home / "logs/whatsapp.log").read_text()
