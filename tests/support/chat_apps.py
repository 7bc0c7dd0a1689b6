"""Stand-ins for WhatsApp Web and Google Messages, built from their markers. Neither has met the live service.

    app = GoogleMessagesStandIn()
    app.reset([chat("1", "Ada", "hello", ">hello to you")])
    with signed_in_server(folder, [app]) as server:
        override_markers(server, app.name, QUICK)

`app.sent` then holds (chat id, text) for all that the page tried to send. The faults are listed in chat_apps.js.
"""

from pathlib import Path

QUICK = "[seconds]\nsettle = 0.12\nround = 0.3\n"

_SCRIPT = Path(__file__).with_name("chat_apps.js").read_text()


def chat(chat_id, name, *texts, **more):
    """Builds a chat. A text that starts with > is outgoing. `more`: number, unread, draft, is_group, is_listed."""
    messages = [
        {"id": f"{chat_id}x{at}", "text": text.removeprefix(">"), "out": text.startswith(">"), "state": "sent"}
        for at, text in enumerate(texts)
    ]
    return {"id": chat_id, "name": name, "messages": messages, "number": "", "is_listed": True, **more}


class _StandIn:
    def __init__(self):
        self.loads = []
        self.reset([])

    def reset(self, chats, **faults):
        """Sets the chats for the next page load. An open page gets them from `restart(state)`."""
        self.state, self.sent, self.opened = {"app": self.name, "chats": chats, "faults": faults}, [], []

    def answer(self, host, path, body):
        if path == "/sent":
            self.sent.append(tuple(body))
        elif path == "/opened":
            self.opened.append(body)
        elif path == "/state":
            return self.state
        elif path != "/favicon.ico":
            self.loads.append(host + path)
            return f"<!doctype html><body><script>{_SCRIPT}</script>"
        return {}


class WhatsAppStandIn(_StandIn):
    name, hosts = "whatsapp-web", ("web.whatsapp.com", "web.whatsapp.com.example.net")


class GoogleMessagesStandIn(_StandIn):
    name, hosts = "google-messages-web", ("messages.google.com", "messages.google.com.example.net")
