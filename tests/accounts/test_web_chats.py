"""WhatsApp Web and Google Messages, in real Chromium against stand-in pages, and a second mailbox beside them."""

import json
import re

import pytest

from ..support.accounts import override_markers, signed_in_server
from ..support.chat_apps import QUICK, GoogleMessagesStandIn, WhatsAppStandIn, chat
from ..support.outlook import PERSONAL, StandInOutlook
from ..support.server import ok, refused, text_of

pytestmark = [pytest.mark.anyio, pytest.mark.xdist_group("web_chats")]

ODD_NAME = 'Zoë "Z" O\'Neil \\ 🎉 שלום'
ODD_TEXT = "$(reboot) `id` \"a\" 'b' <i>&amp;\n\n  two  spaces 🎉 مرحبا\n*bold* end"
ADA, SAM = "+447700900123", "+447700900456"


def people():
    return [
        chat("1", "Ada", "tea?", ">yes", "at four", number=ADA),
        chat("2", "Bob", "hello", draft="not for Ada"),
        chat("3", "Unread", "tea is ready", unread=True),
        chat("4", "Nobody yet"),
    ]


def many_chats(*last):
    return [*people(), *(chat(str(at), f"Person {at}", "hi") for at in range(10, 40)), *last]


class App:
    """One stand-in, and the routes of its account."""

    def __init__(self, server, site):
        self.server, self.site, self.box = server, site, server.accounts_box
        self.account = site.name.removesuffix("-web")
        self.is_whatsapp = self.account == "whatsapp"

    def tabs(self):
        return [tab for tab in ok(self.box.get("/browser/tabs"))["tabs"] if f"//{self.site.hosts[0]}/" in tab["url"]]

    def show(self, chats, seconds="", **faults):
        self.site.reset(chats, **faults)
        override_markers(self.server, self.site.name, QUICK + seconds)
        root = "/" if self.is_whatsapp else "/web/conversations"
        for tab in self.tabs():
            self.evaluate(f"history.replaceState(null, '', '{root}'); restart({json.dumps(self.site.state)})", tab)
        self.site.loads.clear()

    def evaluate(self, script, tab=None):
        found = ok(self.box.post("/browser/evaluate", js=script, tab=(tab or self.tabs()[0])["id"]))
        assert found["status"] == "ok", found
        return found["result"]

    def get(self, route, **params):
        return self.server.owner.get(f"/v1/accounts/{self.account}/{route}", params=params)

    def texts(self, name, limit=20):
        return [each["text"] for each in ok(self.get("messages", chat=name, limit=limit))["messages"]]

    def send(self, to, text="hello"):
        return self.server.owner.post(f"/v1/accounts/{self.account}/send", json={"to": [to], "text": text})


@pytest.fixture(scope="module")
def outlook():
    return StandInOutlook()


@pytest.fixture(scope="module")
def apps(tmp_path_factory, outlook):
    sites = WhatsAppStandIn(), GoogleMessagesStandIn()
    flags = f"--outlook-url=https://{PERSONAL}", "--send-without-approval=whatsapp,google-messages"
    with signed_in_server(tmp_path_factory.mktemp("web-chats"), [*sites, outlook], *flags) as server:
        yield [App(server, site) for site in sites]


@pytest.fixture(params=[0, 1], ids=["whatsapp", "google"])
def app(request, apps):
    return apps[request.param]


@pytest.fixture
def whatsapp(apps):
    return apps[0]


@pytest.fixture
def google(apps):
    return apps[1]


def open_tab(box, url):
    ok(box.post("/browser/act", action="new_tab", url=url))
    return next(tab for tab in ok(box.get("/browser/tabs"))["tabs"] if tab["current"])


async def call(client, name, **arguments):
    return json.loads(text_of(await client.call_tool(name, arguments)))


def test_the_whole_list_is_seen_in_its_own_tab_though_rows_move(app):
    app.show(
        many_chats(chat("98", ODD_NAME, "hi"), chat("99", "Last", "hi")), dialog="escape", jump="99", slow_list=300
    )
    other = open_tab(app.box, f"https://{app.site.hosts[1]}/")

    names = [each["name"] for each in ok(app.get("chats", limit=100))["chats"]]

    assert names == ["Last", *(each["name"] for each in many_chats()), ODD_NAME]
    assert [each["name"] for each in ok(app.get("chats", unread_only=True, limit=1))["chats"]] == ["Unread"]
    assert next(tab for tab in ok(app.box.get("/browser/tabs"))["tabs"] if tab["current"]) == other
    assert app.evaluate("[list.scrollTop, faults.jump, !!document.querySelector('[role=dialog]')]", other) == [
        0,
        "99",
        True,
    ]
    assert len(app.tabs()) == 1
    ok(app.box.post("/browser/act", action="close_tab", tab=other["id"]))


def test_reading_waits_for_the_right_history_and_goes_back_for_more(app):
    lines = [f"line {at}" for at in range(60)]
    app.show([*people(), chat("5", ODD_NAME, *lines, ODD_TEXT)], late=150, sync=200)

    assert app.texts("BOB", 1) == ["hello"]
    assert app.texts("o’neil", 55) == [*lines[-54:], ODD_TEXT]
    assert app.texts("Nobody yet") == []
    assert app.texts("Bob", 1) == ["hello"]


def test_a_message_arrives_exactly_though_rows_shift_and_a_draft_is_left(app):
    app.show(many_chats(chat("99", ODD_NAME, "hi", draft="half a\nthought")), shift="99")

    assert ok(app.send("Ada", "first"))["state"] == "sent"
    assert app.site.opened[0] == "99"
    assert ok(app.send(ODD_NAME, ODD_TEXT))["message_id"].endswith("new1")

    assert app.site.sent == [("1", "first"), ("99", ODD_TEXT)]
    assert app.evaluate("typed(open.box)") == "half a\nthought"
    assert not app.is_whatsapp or app.site.loads == []


def test_an_unclear_recipient_is_refused(app):
    app.show(many_chats(chat("99", "ada", "I am far down")))
    assert "Ada" in refused(app.send("Ada"), 409, "ambiguous_recipient")

    app.show(many_chats(chat("99", "Ada", "I am out of reach")), "step = 0.7", stuck=True)
    assert "could not be reached" in refused(app.send("Ada"), 409, "ambiguous_recipient")
    refused(app.get("chats", limit=100), 502, "page_changed")
    assert app.site.sent == app.site.opened == []


def test_only_a_new_message_marked_as_sent_counts(app):
    app.show(people(), outcome="failed")
    assert "marked the message as failed" in refused(app.send("Ada", "yes"), 502, "send_failed")

    app.show(people(), "send = 0.5", outcome="pending")
    refused(app.send("Ada", "yes"), 502, "outcome_unknown")

    # The pending one now goes, and in Google Messages gets a new id. The second never shows.
    app.evaluate("faults.outcome = 'dropped'")
    refused(app.send("Ada", "yes"), 502, "outcome_unknown")
    assert app.site.sent == [("1", "yes")] * 2


def test_nothing_goes_if_the_text_or_the_chat_changes(app):
    app.show(people(), mangle=True, swap="2")

    assert "altered the text" in refused(app.send("Ada", "fine :)"), 502, "send_failed")
    assert app.evaluate("typed(open.box)") == ""
    assert "last moment" in refused(app.send("Ada"), 502, "send_failed")
    assert app.site.sent == []


def test_sending_to_a_number(app):
    app.show([*people(), chat("5", "+44 7700 900999", "hi", number="+447700900999")])
    ok(app.send("+44 (0)7700 900-456", "new"))
    ok(app.send(ADA, "known"))
    assert "+447700900000" in refused(app.send("+447700900000"), 404, "chat_not_found")
    assert app.site.sent == [(f"n{SAM[1:]}", "new"), ("1", "known")]

    app.site.state["faults"]["misdial"] = "5"
    assert "900999" in refused(app.send(SAM), 503, "account_unavailable")
    assert len(app.site.sent) == 2


def test_signed_out_changed_and_empty_differ_and_a_marker_can_be_mended(app):
    app.show([], signed_out=True)
    assert "not logged in" in refused(app.get("chats"), 503, "signed_out")
    refused(app.send("Ada"), 503, "signed_out")

    app.show([])
    assert ok(app.get("chats"))["chats"] == []

    app.show(people(), "step = 0.5", renamed=True)
    assert "'chat'" in refused(app.get("chats"), 502, "page_changed")
    broken = app.server.cli("doctor", app.account)
    assert (broken.returncode, ["FAIL", "chat", "missing"]) in [
        (1, line.split()[:3]) for line in broken.stdout.split("\n")
    ]

    override_markers(app.server, app.site.name, QUICK + "[markers]\nchat = 'mws-row, [role=row]'")
    mended = app.server.cli("doctor", app.account, "--json")
    assert mended.returncode == 0, mended.stdout
    found = json.loads(mended.stdout)
    assert {found["markers"][name] for name in ("chat", "title", "compose", "message_sent")} == {"matches"}
    assert app.site.opened == ["1"]


def test_whatsapp_prefers_the_root_tab_and_tells_an_unlisted_namesake_apart(whatsapp):
    chats = [*people(), chat("5", "Ada", "archived", number=SAM, is_listed=False)]
    whatsapp.show(chats, late=200)
    ok(whatsapp.send(SAM, "one"))
    ok(whatsapp.send(SAM, "two"))
    assert sum("/send" in each for each in whatsapp.site.loads) == 1

    whatsapp.evaluate("open.chat.is_listed = false; drawList(); history.replaceState(null, '', '/')")
    other = open_tab(whatsapp.box, f"https://web.whatsapp.com/send?phone={SAM[1:]}")
    ok(whatsapp.send("Ada", "three"))
    assert whatsapp.site.sent == [("5", "one"), ("5", "two"), ("1", "three")]
    assert whatsapp.evaluate("open.chat.id", other) == "5"
    ok(whatsapp.box.post("/browser/act", action="close_tab", tab=other["id"]))


def test_whatsapp_notices_a_namesake_that_comes_after_the_message_is_addressed(whatsapp):
    whatsapp.show([*people(), chat("5", "Ada", "new here", is_listed=False)], arrive="5")
    assert "no longer" in refused(whatsapp.send("Ada"), 409, "ambiguous_recipient")
    assert whatsapp.site.sent == []


def test_whatsapp_says_when_it_is_covered_or_still_syncing(whatsapp):
    whatsapp.show(people(), dialog="stuck")
    assert "dialog" in refused(whatsapp.get("chats"), 503, "account_unavailable")

    whatsapp.show(people(), "step = 0.7\nhistory = 0.1", sync=60_000)
    assert "still fetching" in refused(whatsapp.get("messages", chat="Ada"), 503, "account_unavailable")


def test_google_tells_namesakes_apart_by_id_and_searches_without_marking_read(google):
    google.show([chat("7", "Sam", "tea one"), chat("8", "Sam", "two"), people()[2], chat("9", "8", "code")], late=200)
    assert google.texts("7", 1) == ["tea one"]
    assert "another's name" in refused(google.send("8"), 409, "ambiguous_recipient")
    ok(google.send("index:1", "for the second"))
    assert google.site.sent == [("8", "for the second")]

    google.show(people()[:3])
    found = ok(google.get("search", query="TEA"))["messages"]
    assert [(each["chat_id"], each["text"]) for each in found] == [("1", "tea?"), ("3", "tea is ready")]
    assert "3" not in google.site.opened


async def test_agent_sandboxs_whatsapp_shapes(whatsapp):
    chats = [chat("1", "Ada", "tea?", ">yes", "x" * 90, number=ADA)]
    chats[0]["messages"][1]["is_bare"] = True
    whatsapp.show(chats)
    server = whatsapp.server
    read = ok(server.owner.post("/v1/whatsapp/read", json={"chat": "ad", "limit": 3}))
    assert (read["chat"], read["count"], "untrusted" in read) == ("Ada", 3, True)
    assert read["messages"][:2] == [
        {"time": "10:32, 3/30/2026", "sender": "Ada", "text": "tea?"},
        {"time": "", "sender": "You", "text": "yes"},
    ]
    async with server.mcp("sse", "/mcp/sse") as client:
        listed = await call(client, "whatsapp_list_chats")
        assert (listed["chats"], listed["count"]) == ([{"name": "Ada", "time": "10:32", "preview": "x" * 80}], 1)
        assert await call(client, "whatsapp_read_chat", chat=ADA[1:], limit=3) == read
        for _ in range(2):
            sent = await call(client, "whatsapp_send_message", to=ADA[1:], message="hi", idempotency_key="once")
            assert sent == {"status": "sent", "to": ADA[1:], "message": "hi"}
        assert "Chat 'Eve' not found" in (await call(client, "whatsapp_send_message", to="Eve", message="hi"))["error"]
        assert "only part" in (await call(client, "whatsapp_send_message", to="Ad", message="hi"))["error"]
    assert whatsapp.site.sent == [("1", "hi")]


async def test_agent_sandboxs_google_messages_shapes(google):
    google.show([chat("1", "Bob", "hello", unread=True), chat("0", "Club", "tea?", ">yes", "at four", is_group=True)])
    server, common = google.server, {"time": "5 min", "is_outgoing": False, "sender": "Grace"}
    read = ok(server.owner.post("/v1/google-messages/read", json={"chat": "clu", "limit": 2}))
    assert (read["chat"], read["count"], "untrusted" in read) == ("Club", 2, True)
    assert read["messages"] == [
        {"text": "tea?", "date": "Monday", "tombstone_time": "9:05 AM", "msg_id": "0x0", **common},
        {"text": "at four", "date": "today", "tombstone_time": "4:38 PM", "msg_id": "0x2", **common},
    ]
    async with server.mcp("sse", "/mcp/sse") as client:
        assert (await call(client, "google_messages_list_chats", limit=1))["chats"] == [
            {"index": 0, "convId": "1", "name": "Bob", "snippet": "hello", "timestamp": "10:32 AM", "unread": True}
        ]
        ours = (await call(client, "google_messages_read_chat", chat="1", limit=2))["messages"][0]
        assert ours == {"text": "yes", "time": "5 min", "date": "Monday", "is_outgoing": True, "sender": "Me"}
        for _ in range(2):  # the first moves the conversation to index 0
            sent = await call(client, "google_messages_send_message", to="1", message="hi", idempotency_key="one")
            assert sent == {"status": "sent", "to": "1", "message": "hi"}
        assert "there are 2" in (await call(client, "google_messages_read_chat", chat="2"))["error"]
        for index in ("0", "1", "2"):  # two have changed places since they were shown, and one never was
            answer = await call(client, "google_messages_send_message", to=index, message="for another")
            assert "List the chats" in answer.get("error", ""), answer
        await call(client, "google_messages_list_chats")
        await call(client, "google_messages_send_message", to="1", message="for Bob")
        national = await call(client, "google_messages_send_message", to="646 555 0101", message="not New Zealand")
        assert "no country code" in national["error"]
    assert google.site.sent == [("0", "hi"), ("1", "for Bob")]
    missing = server.owner.post("/v1/google-messages/read", json={"chat": "Eve"})
    assert refused(missing, 404, "chat_not_found").startswith("Conversation 'Eve' not found")


async def test_with_no_openmessage_its_five_tools_answer_through_the_web_app(google):
    google.show([chat("1", ADA, "tea?", ">yes", number=ADA), chat("2", "Sam", "more tea", number=SAM, unread=True)])
    async with google.server.mcp("sse", "/gmessages/mcp/sse") as client:

        async def lines(name, **arguments):
            result = await client.call_tool(name, arguments)
            assert not result.is_error, text_of(result)
            return text_of(result).splitlines()

        assert await lines("get_status") == ["Status: connected", "Channel: google-messages-web"]
        assert (await lines("list_conversations"))[1].startswith(f"- {ADA} (ID: 1, last: ")
        _, ours, theirs = await lines("get_messages", phone_number=ADA)
        assert re.fullmatch(r"\[.*\] → .*: «yes»\[.*\] ← .*: «tea\?»", ours + theirs)
        found = await lines("search_messages", query="TEA")
        assert [line.partition("(conv: ")[2] for line in found[2:-1]] == ["1): «tea?»", "2): «more tea»"]
        *_, snippet, caveat = await lines("get_messages")
        assert (snippet.endswith("← Sam: «more tea»"), "snippet" in caveat) == (True, True)
        assert "2" not in google.site.opened
        await lines("send_message", phone_number=SAM, message="on my way")
    assert google.site.sent == [("2", "on my way")]


def test_outlook_at_another_url_checks_a_held_reply_again_once_approved(apps, outlook):
    server, mail = apps[0].server, outlook.arrive("Plan", cc=[["Cy", "cy@example.org"]])
    override_markers(server, "outlook", "seconds.settle = 0.05")
    body = {"action": "reply_all", "chat": mail["id"], "text": "Yes"}
    held = ok(server.agent.post("/v1/accounts/outlook/send?wait=0", json=body))
    mail["cc"].append(["Bob", "bob@example.com"])
    outcome = ok(server.owner.post(f"/v1/sends/{held['id']}/approve"))
    assert (outcome["state"], "put bob@example.com, cy@example.org in Cc" in outcome["detail"]) == ("failed", True)
    assert (outlook.sent, outlook.hosts_seen) == ([], {PERSONAL})

    stranger = server.client(ok(server.owner.post("/v1/tokens", json={"box": "default"}))["token"])
    refused(stranger.post("/v1/outlook/list", json={}), 403, "forbidden")


def test_a_mail_waits_if_anyone_whom_it_would_reach_is_new(apps, outlook):
    server, ann, cy = apps[0].server, "ann@example.com", "cy@example.org"
    override_markers(server, "outlook", "seconds.settle = 0.05")
    plan, lure = outlook.arrive("Plan", cc=[["Cy", cy]]), outlook.arrive("Lure", reply_to=[[ann, cy]])

    def send(**body):
        return ok(server.agent.post("/v1/accounts/outlook/send?wait=0", json={"text": "Yes"} | body))

    ok(server.owner.post(f"/v1/sends/{send(to=[ann])['id']}/approve", json={"always": True}))
    for body in (
        {"to": [f"{ann}; {cy}"]},
        {"to": [ann], "cc": [cy]},
        {"action": "reply_all", "chat": plan["id"]},
        {"action": "reply", "chat": lure["id"]},
        {"action": "forward", "chat": plan["id"], "to": [f'"{ann}" <{cy}>']},
    ):
        held = send(**body)
        assert (held["state"], [each["address"] for each in held["new_recipients"]]) == ("held", [cy]), body
    going = send(to=[ann.upper()])
    assert ok(server.agent.get(f"/v1/sends/{going['id']}?wait=300"))["state"] == "sent"
