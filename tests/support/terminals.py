"""Clients for a box's terminal: REST, a WebSocket viewer, and a tmux window that acts as a person."""

import contextlib
import json
import shlex
import subprocess

import avt
from websockets.sync.client import connect

from .beds import DEADLINE, eventually
from .processes import children_with_argument
from .server import ok


class Terminal:
    def __init__(self, box, name="main", *, is_open=False, **spec):
        self.box, self.route = box, f"/terminals/{name}"
        self.info = ok(box.get(self.route) if is_open else box.post("/terminals", name=name, **spec))

    def send(self, text="", **options):
        return ok(self.box.post(f"{self.route}/input", text=text, **{"timeout": DEADLINE - 10, **options}))

    def wait(self, **options):
        return ok(self.box.post(f"{self.route}/wait", **{"timeout": DEADLINE - 10, **options}))

    def read(self, view="screen", **query):
        return ok(self.box.get(f"{self.route}/{view}", **query))

    @contextlib.contextmanager
    def viewer(self, token=None, options=None, **query):
        server, query = self.box.server, {"cols": 80, "rows": 24, **query}
        url = f"ws{server.url[4:]}{self.box.path}{self.route}/attach?" + "&".join(
            f"{key}={value}" for key, value in query.items()
        )
        headers = {"Authorization": f"Bearer {token or server.owner_token}"}
        with connect(
            url, additional_headers=headers, proxy=None, max_size=None, close_timeout=0.1, **(options or {})
        ) as socket:
            yield Viewer(socket, query["cols"], query["rows"])


class Viewer:
    """A WebSocket viewer. `text` is its emulated screen, and `messages` are the JSON messages received."""

    def __init__(self, socket, cols, rows):
        self.socket, self.messages, self.received = socket, [], b""
        self._screen = avt.Vt(min(max(cols, 2), 500), min(max(rows, 2), 200), 0)

    @property
    def text(self):
        return "\n".join(line.text.rstrip() for line in self._screen.view()).rstrip("\n")

    def until(self, condition):
        while not condition():
            message = self.socket.recv(DEADLINE)
            if isinstance(message, bytes):
                self.received += message
                self._screen.feed_str(message.decode())
            else:
                self.messages.append(json.loads(message))

    def wait_for_text(self, text):
        self.until(lambda: text in self.text)

    def wait_for_message(self, text):
        self.until(lambda: text in json.dumps(self.messages))

    def send_message(self, kind, **fields):
        self.socket.send(json.dumps({"type": kind, **fields}))


class Window:
    """A person's terminal window, with a shell in it."""

    def __init__(self, server, name, cols=100, rows=30):
        self.deskbox = shlex.join(server.program)
        self._tmux, self._env = ["tmux", "-u", "-f", "/dev/null", "-S", str(server.folder / f"tmux-{name}")], server.env
        self.tmux("new-session", "-d", "-x", cols, "-y", rows, "-c", server.workspace, "PS1='outside$ ' bash --norc")
        self.shows("outside$")

    def tmux(self, *args):
        done = subprocess.run([*self._tmux, *map(str, args)], env=self._env, capture_output=True, text=True, check=True)
        return done.stdout

    @property
    def lines(self):
        return self.tmux("capture-pane", "-p").splitlines()

    def shows(self, text, line=None):
        try:
            eventually(lambda: text in ("\n".join(self.lines) if line is None else self.lines[line]))
        except AssertionError:
            raise AssertionError("\n".join([f"no {text!r} in:", *self.lines])) from None

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def enter(self, line):
        self.tmux("send-keys", "-l", line + "\r")

    def attach(self, flags=""):
        self.enter(f"clear; {self.deskbox} attach {flags}; echo status-$?")
        self.shows("Status:", -1)

    def command(self, line):
        self.press("F12")
        self.shows("Command:", -1)
        self.enter(line)

    def close(self):
        self.tmux("kill-server")


def emulators(server):
    return children_with_argument(server.process.pid, "deskbox.abilities.terminal.emulator.worker")
