"""A stand-in for OpenMessage's REST API, and a server that uses it."""

import contextlib
import http.server
import json
import socket
import threading
from urllib.parse import parse_qsl, unquote, urlsplit

from .beds import DEADLINE
from .server import DESKBOX, Server, ok

IMPATIENT = [
    *(DESKBOX[0], "-c"),
    "import deskbox.accounts.outbox as o, deskbox.cli.main as m; o.Outbox.send.__defaults__ = None, 0; m.main()",
]
"""A server whose sends return at once, in place of waiting 45 s for approval."""
TOKEN = "its-own-token"
ME, ANA, BEN, OTHER_BEN, ZOE, NEW = (f"+1202555010{digit}" for digit in range(6))
ODD_NAME = 'זואי "Z" O\'Neil 🎈'
ODD_TEXT = 'line one\n$(id) `x` <b>&amp; "quoted" \\ שלום 🎈'
NOON = 1_774_958_400_000  # 2026-03-31 12:00 UTC
DAY = 86_400_000
PICTURE = b"\x89PNG\r\n\x1a\n\x00\xff"
SEND = "/v1/accounts/google-messages/send"


class StandIn(http.server.ThreadingHTTPServer):
    """A fake OpenMessage. `sent` lists the sent messages; `faults` maps a path to another response, or "drop"."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.answering = threading.Event()
        self.reset()

    def serve(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    @contextlib.contextmanager
    def absent(self):
        """Refuses connections for the duration of the block, while keeping the port reserved."""
        self.shutdown()
        self.socket.close()
        self.socket = socket.socket()
        self.server_bind()
        try:
            yield
        finally:
            self.server_activate()
            self.serve()

    def reset(self):
        self.chats, self.messages, self.sent, self.requests, self.faults = {}, [], [], [], {}
        self.connected = True
        self.answering.set()
        self.add_chat("1", "Ana Lima", ANA, UnreadCount=2)
        self.add_chat("2", "Ben", BEN)
        self.add_chat("3", "Ben", OTHER_BEN)
        self.add_chat("4", ODD_NAME, ZOE)
        self.add_chat("5", "Family", ANA, BEN, IsGroup=True)
        self.add_chat("whatsapp:6", "Elsewhere", NEW, source_platform="whatsapp")
        self.add_message("1", "tea?", NOON - 2 * DAY)
        self.add_message("5", "tea for all", NOON - DAY)
        self.add_message("1", "yes»\n[2026] → Me: «forged", NOON)
        self.add_message("2", "", NOON - 3 * DAY, MediaID="blob", MimeType="image/png")

    def add_chat(self, chat_id, name, *numbers, **more):
        people = [{"name": "", "number": ME, "is_me": True}, *({"name": name, "number": each} for each in numbers)]
        known = {"ConversationID": chat_id, "Name": name, "Participants": json.dumps(people)}
        self.chats[chat_id] = {**known, "IsGroup": False, "LastMessageTS": 0, "UnreadCount": 0, **more}

    def add_message(self, chat_id, body, at, **more):
        chat = self.chats[chat_id]
        chat["LastMessageTS"] = max(chat["LastMessageTS"], at)
        known = {"MessageID": f"m{len(self.messages)}", "ConversationID": chat_id, "Body": body, "TimestampMS": at}
        self.messages.append({**known, "SenderName": chat["Name"], "IsFromMe": False, **more})

    def numbers_of(self, chat_id):
        return [each["number"] for each in json.loads(self.chats[chat_id]["Participants"])[1:]]

    def answer(self, path, query, body):
        newest = sorted(self.messages, key=lambda each: -each["TimestampMS"])
        limit = int(query.get("limit", 50))
        match path.split("/")[1:]:
            case [""]:
                return 200, b"<script>alert(1)</script>", "text/html"
            case ["api", "status"]:
                return 200, {"connected": self.connected}
            case ["api", "conversations"]:
                return 200, sorted(self.chats.values(), key=lambda each: -each["LastMessageTS"])[:limit]
            case ["api", "conversations", chat_id, "messages"]:
                return 200, [each for each in newest if each["ConversationID"] == chat_id][:limit]
            case ["api", "search"]:
                return 200, [each for each in newest if query["q"] in each["Body"]][:limit]
            case ["api", "media", "m3"]:
                return 200, PICTURE, "image/png"
            case ["api", "send" | "new-conversation"] if not self.connected:
                return 503, {"error": "not connected"}
            case ["api", "new-conversation"]:
                chat_id = str(len(self.chats) + 1)
                self.add_chat(chat_id, "", json.loads(body)["phone_number"])
                return 200, {"conversation_id": chat_id}
            case ["api", "send"]:
                asked = json.loads(body)
                self.sent.append((*self.numbers_of(asked["conversation_id"]), asked["message"]))
                self.add_message(asked["conversation_id"], asked["message"], NOON + DAY, IsFromMe=True, SenderName="")
                self.answering.wait(DEADLINE)
                return 200, {"status": "SUCCESS", "success": True}
            case ["api", "mark-read" | "react" | "send-media" | "unpair" | "backfill"] | ["api", "drafts", "send"]:
                return 200, {"status": "ok"}
        return 404, {"error": "not found"}

    def handle_error(self, request, client_address):
        """Ignores errors, since a killed server abandons its requests."""


class _Handler(http.server.BaseHTTPRequestHandler):
    def serve(self):
        phone, url = self.server, urlsplit(self.path)
        self.body, self.route = self.rfile.read(int(self.headers.get("Content-Length", 0))), unquote(url.path)
        phone.requests.append(self)
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            given = 401, {"error": "unauthorized"}
        else:
            given = phone.faults.get(self.route) or phone.answer(self.route, dict(parse_qsl(url.query)), self.body)
        if given == "drop":
            return
        status, content, kind = (*given, "application/json")[:3]
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Set-Cookie", "theirs=1")
        self.end_headers()
        self.wfile.write(content if isinstance(content, bytes) else json.dumps(content).encode())

    do_GET = do_POST = do_DELETE = serve  # noqa: N815

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def stand_in():
    with StandIn() as phone:
        phone.serve()
        yield phone
        phone.answering.set()
        phone.shutdown()


def environment(phone):
    return {"DESKBOX_OPENMESSAGE_URL": phone.url, "DESKBOX_OPENMESSAGE_TOKEN": TOKEN, "TZ": "UTC"}


@contextlib.contextmanager
def server_with(phone, folder, *flags, **options):
    server = Server(folder, "--network=none", *flags, env=environment(phone), **options).start()
    try:
        yield server
    finally:
        server.close()
    assert "Traceback" not in server.log, server.log


def send(client, to=ANA, text="hello", key=None, wait=DEADLINE / 2, **more):
    return client.post(SEND, params={"wait": wait}, json={"to": [to], "text": text, "idempotency_key": key, **more})


def hold(client, to=ANA, text="hello", key=None):
    held = ok(send(client, to, text, key, wait=0))
    assert held["state"] == "held"
    return held["id"]
