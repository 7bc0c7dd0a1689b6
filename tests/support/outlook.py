"""A stand-in for Outlook on the web. The mail is kept here, and outlook.html shows it."""

import base64
import itertools
from pathlib import Path

HOST, SIGN_IN, PERSONAL = "outlook.cloud.microsoft", "login.microsoftonline.com", "outlook.live.com"
LOOK_ALIKE = f"{HOST}.example.net"
ME = ["Me", "me@example.com"]
FOLDERS = [
    *(["me@example.com", 1], ["Inbox", 2], ["Sent Items", 2], ["Archive 2025", 2], ["Archive", 2]),
    *(["Receipts", 2], ["Recipes", 2], ["2026", 3], ['Zoë\'s "best" 📁', 2]),
]

_OTHER_PAGE = """<!doctype html><title>Another page</title><button aria-label="New mail">New mail</button><script>
for (const kind of ["pointerdown", "keydown", "wheel", "pagehide"])
  addEventListener(kind, () => navigator.sendBeacon("/touched", JSON.stringify(kind)));
</script>"""


class StandInOutlook:
    """A fake mailbox. `quirks` turns on optional faults, which the page fetches at every step."""

    hosts = (HOST, SIGN_IN, PERSONAL, LOOK_ALIKE)

    def __init__(self):
        self._numbers = itertools.count()
        self.reset()

    def reset(self):
        self.mail, self.sent, self.discarded, self.touched, self.hosts_seen, self.quirks = [], [], [], [], set(), {}

    def arrive(self, subject, sender=("Ann", "ann@example.com"), body="Hello.", **more):
        """Delivers a message. `to`, `cc` and `reply_to` list names with addresses; `earlier` is the thread."""
        number = next(self._numbers)
        mail = {
            "id": base64.b64encode(b"\xfb\xff a conversation of the stand-in %d" % number).decode(),
            "date": f"Mon 3/30/2026 {4 + number // 60 % 8}:{number % 60:02} PM",
            "subject": subject,
            "sender": sender,
            "body": body,
            "to": [ME],
            "cc": [],
            "earlier": [],
            "folder": "Inbox",
            "unread": False,
            **more,
        }
        self.mail.insert(0, mail)
        return mail

    def answer(self, host, path, body):
        if host == LOOK_ALIKE:
            self.touched += [body] if path == "/touched" else []
            return _OTHER_PAGE
        if host == SIGN_IN:
            return "<!doctype html><title>Sign in</title><input name=loginfmt>"
        if path.startswith("/api/"):
            result = getattr(self, f"_{path.removeprefix('/api/')}")(**body)
            return {"result": result, "mail": self.mail, "folders": FOLDERS, "quirks": self.quirks}
        if not path.startswith("/mail/"):
            return {}
        self.hosts_seen.add(host)
        if self.quirks.get("signed_out"):
            return f"https://{SIGN_IN}/"
        return Path(__file__).with_suffix(".html").read_text()

    def _by_id(self, conversation):
        return next((mail for mail in self.mail if mail["id"] == conversation), {})

    def _sync(self):
        pass

    def _scrolled(self):
        if subject := self.quirks.pop("arrives_while_scrolling", None):
            self.arrive(subject)

    def _read(self, conversation):
        self._by_id(conversation)["unread"] = False

    def _move(self, conversation, folder):
        if not self.quirks.get("move_fails"):
            self._by_id(conversation)["folder"] = folder

    def _discard(self, **draft):
        self.discarded.append(draft)

    def _send(self, **draft):
        if fault := self.quirks.get("send"):
            return fault
        self.sent.append(draft)
        self.arrive(draft["subject"], ["", draft["to"][0]], draft["body"], folder="Sent Items")
        return None
