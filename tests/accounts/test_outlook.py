"""Outlook on the web, in a real Chromium, against a stand-in page."""

import json

import pytest

from ..support.accounts import override_markers, signed_in_server
from ..support.outlook import HOST, LOOK_ALIKE, ME, StandInOutlook
from ..support.server import ok, refused, text_of

pytestmark = [pytest.mark.anyio, pytest.mark.xdist_group("outlook")]

ODD_NAME = 'Zoë "Z" O\'Neil 👩\u200d💻 שלום'
ODD_TEXT = "Dear 'you' & \"yours\",\n\n  $(id) `ls` <b>a</b>  \\n;\n👩\u200d💻 مرحبا"
BOB, CY = ["Bob", "bob@example.com"], ["Cy", "cy@example.org"]


def shorten_timeouts(server, more="", **seconds):
    lines = [f"{name} = {value}" for name, value in ({"settle": 0.05} | seconds).items()]
    override_markers(server, "outlook", "\n".join(["[seconds]", *lines, more]))


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    outlook = StandInOutlook()
    with signed_in_server(tmp_path_factory.mktemp("outlook"), [outlook], "--send-without-approval=all") as server:
        yield server, outlook


@pytest.fixture
def outlook(running):
    running[1].reset()
    return running[1]


@pytest.fixture
def server(running, outlook):
    """Its agent has a new token, which has been shown nothing."""
    server = running[0]
    shorten_timeouts(server)
    server.agent_token = ok(server.owner.post("/v1/tokens", json={}))["token"]
    server.agent = server.client(server.agent_token)
    return server


def post(server, route, **body):
    return server.agent.post(f"/v1/outlook/{route}", json=body)


def send(server, **body):
    return server.agent.post("/v1/accounts/outlook/send", json=body)


def act(server, action, **more):
    return ok(server.accounts_box.post("/browser/act", action=action, **more))


def subjects(found, key="emails"):
    return [each["subject"] for each in found[key]]


async def call(client, name, **arguments):
    return json.loads(text_of(await client.call_tool(f"outlook_{name}", arguments)))


def test_it_lists_a_virtual_list_in_its_own_tab(server, outlook):
    for number in range(30):
        outlook.arrive(f"Mail {number}", unread=number == 2, hides_address=True)
    top = outlook.arrive("10:30", [ODD_NAME, "zoe@example.com"], "At 11:00", unread=True, earlier=[{}])
    act(server, "navigate", url=f"https://{LOOK_ALIKE}/mail/{HOST}")
    outlook.quirks["arrives_while_scrolling"] = "Late"

    found = ok(post(server, "list", limit=100))
    assert subjects(found) == ["10:30", *(f"Mail {number}" for number in reversed(range(30)))]
    assert found["emails"][0] == {
        "index": 0,
        "convId": top["id"],
        "unread": True,
        "sender": ODD_NAME,
        "senderEmail": "zoe@example.com",
        "subject": "10:30",
        "time": top["date"][14:],
        "timeFull": top["date"],
        "preview": "At 11:00",
    }
    assert (found["count"], found["emails"][1]["senderEmail"], bool(found["untrusted"])) == (31, "", True)
    assert [(each["index"], each["subject"]) for each in ok(post(server, "list", unread_only=True))["emails"]] == [
        (1, "10:30")
    ]
    folders = ok(server.agent.post("/v1/outlook/list-folders"))["folders"]
    assert [folders[1], folders[7]] == [{"name": "Inbox", "level": 2}, {"name": "2026", "level": 3}]

    tabs = ok(server.accounts_box.get("/browser/tabs"))["tabs"]
    assert [(tab["url"].split("/")[2], tab["current"]) for tab in tabs[:1]] == [(LOOK_ALIKE, True)]
    assert (len(tabs), outlook.touched) == (2, [])


def test_it_reads_the_mail_that_was_meant(server, outlook):
    deep = outlook.arrive("Deep", CY, "Far down", has_look_alikes=True)
    for number in range(14):
        outlook.arrive(f"Mail {number}")
    before = {"sender": BOB, "date": "Sun 3/29/2026 9:00 AM", "body": "First"}
    thread = outlook.arrive("Report", body=ODD_TEXT, to=[ME, BOB], cc=[CY], earlier=[before])
    outlook.arrive("Report", body="Another")
    outlook.quirks["pane_lateness"] = 10

    assert ok(post(server, "read", index=0))["body_text"] == "Another"
    ok(post(server, "list", limit=2))
    outlook.arrive("Newer")
    read = ok(post(server, "read", index=1))
    assert read.pop("untrusted")
    assert read == {
        "index": 1,
        "convId": thread["id"],
        "subject": "Report",
        "from": "Ann <ann@example.com>",
        "to": "To: Me; Bob",
        "cc": "Cc: Cy",
        "date": thread["date"],
        "body_text": ODD_TEXT,
    }
    history = ok(server.agent.get("/v1/accounts/outlook/messages", params={"chat": thread["id"]}))
    assert [message["text"] for message in history["messages"]] == ["First", ODD_TEXT]
    read = ok(post(server, "read", conv_id=deep["id"]))
    assert (read["index"], read["to"], read["body_text"][:8]) == (17, "To: Me", "Far down")
    assert refused(post(server, "read", index=18), 404, "chat_not_found").startswith("No email at index 18")
    assert post(server, "read").status_code == post(server, "read", index=-1).status_code == 422


async def test_a_search_or_a_filter_lasts_only_as_asked(server, outlook):
    filed = outlook.arrive("Old 'invoice'", BOB, "Pay", folder="Archive")
    outlook.arrive("Unseen", unread=True)
    outlook.arrive("Seen", CY, ODD_TEXT)

    def chats(**params):
        return subjects(ok(server.agent.get("/v1/accounts/outlook/chats", params=params)), "chats")

    async with server.mcp("sse", "/mcp/sse") as client:
        found = await call(client, "search_emails", query="'invoice'")
        assert (found["query"], subjects(found)) == ("'invoice'", [filed["subject"]])
        assert chats(unread_only=True) == ["Unseen"]
        assert (await call(client, "read_email", index=0))["body_text"] == "Pay"
        assert subjects(await call(client, "list_emails")) == ["Seen", "Unseen"]
        unread = await call(client, "list_unread")
        assert (unread["unread_count"], unread["emails"][0]["index"]) == (1, 1)
    assert ok(post(server, "filter", active=True)) == {"active": True, "status": "ok"}
    assert chats() == ["Seen", "Unseen"]
    found = ok(post(server, "list"))
    assert (subjects(found), found["filtered"]) == (["Unseen"], True)
    ok(post(server, "filter", active=False))
    assert subjects(ok(post(server, "list"))) == ["Seen", "Unseen"]

    async with server.mcp(path="/mcp?tools=messaging") as client:

        async def received(name, **arguments):
            said = text_of(await client.call_tool(name, {"account": "outlook", **arguments}))
            return [json.loads(line) for line in said.splitlines()[1:]]

        message, about = await received("ReadChat", chat="cy")
        assert (message["text"], about["chat"]["subject"]) == (ODD_TEXT, "Seen")
        (hit,) = await received("SearchMessages", query="pay")
        assert (hit["chat_id"], hit["sender"], hit["text"]) == (filed["id"], f"Bob <{BOB[1]}>", "Old 'invoice'\nPay")


async def test_it_moves_by_the_keyboard_while_rows_shift(server, outlook):
    third, second, first = (outlook.arrive(subject) for subject in ("Third", "Second", "First"))
    ok(post(server, "list"))
    newer = outlook.arrive("Newer")
    moved = ok(post(server, "move", index=0, folder="archive"))
    assert moved == {"status": "moved", "index": 0, "folder": "Archive", "convId": first["id"]}
    outlook.quirks["account_comes_first"] = True
    async with server.mcp(path="/mcp?tools=agent-sandbox,messaging") as client:
        assert (await call(client, "move_email", index=0, folder="ZOË's \""))["convId"] == second["id"]
        unknown = await call(client, "move_email", index=0, folder="Nowhere")
        assert (unknown["index"], unknown["available"][:2], "error" in unknown) == (0, ["Inbox", "Sent Items"], True)
        unclear = await client.call_tool("MoveEmail", {"chat": third["id"], "folder": "Rec"})
        assert "'Receipts', 'Recipes'" in text_of(unclear)
        assert "\n  Recipes\n    2026\n" in text_of(await client.call_tool("ListFolders", {}))
    outlook.quirks["move_fails"] = True
    shorten_timeouts(server, step=1.5)
    assert "not seen to move" in refused(post(server, "move", index=0, folder="2026"), 502, "browser_failed")
    folders = [mail["folder"] for mail in (newer, first, second, third)]
    assert folders == ["Inbox", "Archive", 'Zoë\'s "best" 📁', "Inbox"]


async def test_a_mail_arrives_exactly_and_once_past_a_leftover_draft_and_dialog(server, outlook):
    outlook.arrive("Hello")
    ok(post(server, "list"))
    tab = next(tab["id"] for tab in ok(server.accounts_box.get("/browser/tabs"))["tabs"] if f"{HOST}/m" in tab["url"])
    act(server, "click", selector="[aria-label='New mail']", tab=tab)
    act(server, "type", selector="[aria-label=To]", text="left@example.com\n", tab=tab)
    act(server, "click", selector="[aria-label=Discard]", tab=tab)
    to = "\"O'Neil, Zoë\" <o'neil@example.com>, bob@example.com"
    mail = {"to": to, "cc": CY[1], "subject": ODD_NAME, "body": ODD_TEXT, "idempotency_key": "once"}
    async with server.mcp("sse", "/mcp/sse") as client:
        for _ in range(2):
            assert await call(client, "send_email", **mail) == {"status": "sent", "to": to, "subject": ODD_NAME}
    people = {"to": ["o'neil@example.com", BOB[1]], "cc": [CY[1]]}
    assert outlook.sent == [{"action": "New mail", **people, "subject": ODD_NAME, "body": ODD_TEXT}]
    assert outlook.discarded == []


async def test_replies_and_forwards_go_to_whom_outlook_says(server, outlook):
    other = outlook.arrive("Other", CY, "Aside")
    reply_to = [["boss@example.com", "list@example.net"]]
    outlook.arrive("Plan", body="Well?", to=[ME, BOB], cc=[[ODD_NAME, "zoe@example.com"]], reply_to=reply_to)
    async with server.mcp("sse", "/mcp/sse") as client:
        assert "No email is open" in (await call(client, "reply_email", body="Yes"))["error"]
        await call(client, "read_email", index=0)
        ok(server.owner.post("/v1/outlook/read", json={"conv_id": other["id"]}))
        answered = await call(client, "reply_email", body=ODD_TEXT, reply_all=True)
        assert answered == {"status": "sent", "action": "reply_all"}
        draft = ok(server.agent.get("/v1/sends"))["sends"][0]["draft"]
        forwarded = await call(client, "forward_email", to=BOB[1], index=1)
        assert forwarded == {"status": "sent", "action": "forward", "to": BOB[1]}
        assert await call(client, "reply_email", body="Only you") == {"status": "sent", "action": "reply"}
    assert [[each["name"], each["address"]] for each in draft["to"] + draft["cc"]] == [
        *(*reply_to, BOB, [ODD_NAME, "zoe@example.com"])
    ]
    assert [list(mail.values()) for mail in outlook.sent] == [
        ["Reply all", ["list@example.net", BOB[1]], ["zoe@example.com"], "RE: Plan", f"{ODD_TEXT}\n> Well?"],
        ["Forward", [BOB[1]], [], "FW: Other", "\n> Aside"],
        ["Reply", ["list@example.net"], [], "RE: Plan", "Only you\n> Well?"],
    ]
    assert len(outlook.discarded) == 3


@pytest.mark.parametrize(
    ("quirks", "code", "words"),
    [
        ({"autocomplete": {BOB[1]: [BOB[1], "bob@example.net"]}}, "send_failed", "put bob@example.net in To"),
        ({"bcc": "copy@example.net"}, "send_failed", "put copy@example.net in Bcc"),
        ({"corrects": "body"}, "send_failed", "changed the text"),
        ({"corrects": "subject"}, "send_failed", "made the subject 'the plan'"),
        ({"send": "asks"}, "send_failed", "asked a question"),
        ({"send": "fails"}, "send_failed", "couldn't be sent"),
        ({"send": "fails late"}, "send_failed", "couldn't be sent"),
        ({"send": "is lost"}, "outcome_unknown", "not in Sent Items"),
    ],
)
def test_a_mail_that_is_not_right_or_does_not_go_is_never_called_sent(server, outlook, quirks, code, words):
    outlook.arrive("Hello")
    outlook.arrive("teh plan", BOB, "teh end", folder="Sent Items")
    outlook.quirks = quirks
    shorten_timeouts(server, sent=1 if code == "outcome_unknown" else 30)
    assert words in refused(send(server, to=[BOB[1]], subject="teh plan", text="teh end"), 502, code)
    has_closed = quirks.get("send") in ("fails late", "is lost")
    assert (outlook.sent, len(outlook.discarded)) == ([], int(not has_closed))


def test_unclear_recipients_are_refused(server, outlook):
    outlook.arrive("One", ["Bob", "bob@example.net"])
    mail = outlook.arrive("Two", BOB)
    said = refused(send(server, to=["Bob"], text="Hi"), 409, "ambiguous_recipient")
    assert "bob@example.net" in said
    assert BOB[1] in said
    for wrong in (
        {"to": ["bob@example.com cy@example.org"]},
        {"to": []},
        {"to": [BOB[1]], "subject": "Two\nlines"},
        {"action": "reply"},
        {"action": "reply", "chat": mail["id"], "to": [CY[1]]},
    ):
        refused(send(server, text="Hi", **wrong), 400, "invalid_request")
    outlook.quirks["names_only"] = True
    assert "no address for 'Bob'" in refused(
        send(server, action="reply", chat=mail["id"], text="Hi"), 502, "send_failed"
    )
    assert outlook.sent == []


def test_empty_changed_and_signed_out_differ_and_the_doctor_finds_the_marker(server, outlook):
    ok(post(server, "list"))  # its wheel makes the page fetch the mail
    assert ok(post(server, "list"))["emails"] == []
    outlook.arrive("Hello there")
    unseen = outlook.arrive("Unseen", unread=True)
    outlook.quirks["row_role"] = "row"
    reopen(server)
    shorten_timeouts(server, step=1)
    assert "'row'" in refused(post(server, "list"), 502, "page_changed")
    report = server.cli("doctor", "outlook")
    assert (report.returncode, failing(report)) == (1, ["row"])

    shorten_timeouts(server, "[markers]\nrow = '[role=listbox] [role=row]'")
    report = server.cli("doctor", "outlook")
    assert (report.returncode, failing(report)) == (0, []), report.stdout
    unchecked = {line.split()[1] for line in report.stdout.splitlines() if line.split()[0] == "?"}
    assert unchecked == {"signed_out", "menu", "list_empty", "list_busy", "bcc", "send_error"}
    assert (subjects(ok(post(server, "list"))), unseen["unread"], outlook.sent) == (["Unseen", "Hello there"], True, [])

    outlook.quirks["signed_out"] = True
    reopen(server)
    assert refused(post(server, "list"), 503, "signed_out").startswith("Outlook not logged in")


def reopen(server):
    for tab in ok(server.accounts_box.get("/browser/tabs"))["tabs"]:
        if tab["url"].startswith(f"https://{HOST}/"):
            act(server, "navigate", url=f"https://{HOST}/mail/", tab=tab["id"])


def failing(report):
    return [line.split()[1] for line in report.stdout.splitlines() if line.startswith("FAIL")]
