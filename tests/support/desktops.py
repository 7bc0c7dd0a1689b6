"""Clients for a box's desktop over REST and VNC, and a recorder of the input that reaches it."""

import contextlib
import io
import re
import struct

from PIL import Image
from websockets.sync.client import connect

from .beds import DEADLINE, eventually, need_programs
from .server import QUIET_CHROMIUM, ok

PACKAGES = (
    *("tigervnc-standalone-server", "xfwm4", "xfce4-panel", "xfdesktop4", "xfce4-settings", "xfce4-terminal"),
    *("dbus-x11", "xclip", "fonts-dejavu-core"),
)
_EVENT = re.compile(r"(Key|Button)(Press|Release) event.*?root:\((\d+),(\d+)\).*?(?:keysym \w+, |button )(\w+)", re.S)


def need_desktop():
    need_programs("Xtigervnc", "xfwm4", "xfce4-panel", "xfdesktop", "xfsettingsd", "xfce4-terminal", "xclip", "xev")


class Desktop:
    def __init__(self, box):
        self.box, self.server = box, box.server

    def request(self, method, route="", **body):
        """Calls a desktop route with the agent's token."""
        return self.server.agent.request(method, f"{self.box.path}/desktop{route}", json=body or None)

    def do(self, route="", **body):
        return ok(self.request("POST", route, **body))

    def launch(self, cmd):
        launched = self.do("/launch", cmd=cmd)
        assert launched["window"], launched
        return launched["window"]

    def windows(self):
        return ok(self.request("GET", "/windows"))["windows"]

    def clipboard(self):
        return ok(self.request("GET", "/clipboard"))["text"]

    def picture(self, **params):
        return Image.open(io.BytesIO(self.box.get("/desktop/screenshot", **params).raise_for_status().content))

    def file(self, name):
        """Waits until a program has written a line to the file, and returns its content."""
        return eventually(lambda: self.box.run(f"cat {name}")["stdout"])

    def browse(self, html):
        need_programs("chromium")
        self.box.upload("/tmp/page.html", html.encode())
        flags = "--no-sandbox --test-type --no-first-run --disable-gpu --user-data-dir=$(mktemp -d)"
        return self.launch(f"chromium {' '.join(QUIET_CHROMIUM)} {flags} --app=file:///tmp/page.html")

    def wait_for_title(self, title):
        eventually(lambda: title in [window["title"] for window in self.windows()])

    def socket(self, token, path=None, **options):
        url = self.server.url.replace("http", "ws", 1) + (path or f"{self.box.path}/desktop/vnc")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return connect(url, additional_headers=headers, proxy=None, max_size=None, open_timeout=DEADLINE, **options)

    @contextlib.contextmanager
    def viewer(self, token, query=""):
        with self.socket(token, f"{self.box.path}/desktop/vnc{query}") as socket:
            yield Viewer(socket)


class InputRecorder:
    """Records keyboard and mouse events with a full-screen xev."""

    def __init__(self, desktop):
        self._desktop = desktop
        self.window = desktop.launch("exec stdbuf -oL xev -geometry 1900x1000 -event keyboard -event button >/tmp/xev")

    def events(self):
        """Returns the events, such as `+a` for a key press and `-1@10,20` for a button release."""
        found = _EVENT.findall(self._desktop.box.output("cat /tmp/xev"))
        return ["+-"[way == "Release"] + name + f"@{x},{y}" * (kind == "Button") for kind, way, x, y, name in found]

    def flush_events(self):
        """Sends F9 as an end marker and returns the events before it."""
        marks = self.events().count("-F9")
        ok(self._desktop.box.post("/desktop/keys", keys=["F9"]))
        eventually(lambda: self.events().count("-F9") > marks)
        return [event for event in self.events() if event[1:] != "F9"]


class Viewer:
    """A minimal VNC (RFB) client."""

    def __init__(self, socket):
        self.socket, self._unread = socket, b""
        assert self._read(12) == b"RFB 003.008\n"
        socket.send(b"RFB 003.008\n")
        assert self._read(2) == b"\1\1"  # one kind of security: none
        socket.send(b"\1")
        assert self._read(4) == bytes(4)
        socket.send(b"\1")
        *self.size, name = struct.unpack(">HH16xI", self._read(24))
        self._read(name)

    def key(self, character, down=True, up=True):
        for state in [1] * down + [0] * up:
            message = struct.pack(">BBxxI", 4, state, ord(character) + 0x1000000 * (ord(character) > 255))
            self.socket.send([message[:3]])  # a WebSocket's messages need not be RFB's
            self.socket.send(message[3:])

    def pointer(self, buttons, x, y):
        self.socket.send(struct.pack(">BBHH", 5, buttons, x, y))

    def look(self):
        """Requests one pixel. The reply shows that the server has handled all earlier messages."""
        self.socket.send(struct.pack(">BBHHHH", 3, 0, 0, 0, 1, 1))
        kind, count = struct.unpack(">BxH", self._read(4))
        assert (kind, count) == (0, 1)
        return self._read(16)[12:]

    def _read(self, size):
        while len(self._unread) < size:
            self._unread += self.socket.recv(DEADLINE)
        data, self._unread = self._unread[:size], self._unread[size:]
        return data
