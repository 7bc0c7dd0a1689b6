"""One person's attachment: keys up, frames down, and F12's commands."""

import asyncio
import contextlib
import json
import os
import signal
import sys
import threading
from argparse import Namespace
from typing import Any
from urllib.parse import quote

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from ...abilities.terminal.emulator.limits import fitted
from ...abilities.terminal.emulator.modes import RESET
from ...base.errors import DeskboxError
from ...client.http import Client, box_path
from ...client.websocket import open_websocket
from .. import console
from ..session import client_of, person
from ..show import printable
from . import status_bar
from .keyboard import Command, Keyboard
from .status_bar import StatusBar

COMMANDS = "HELP STATUS TAKE RELEASE [note] MORE CLEAR STOP DETACH"

_ORDERS = {"STATUS": "describe", "TAKE": "take", "RELEASE": "release", "CLEAR": "clear", "STOP": "stop"}
_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)


def run(args: Namespace) -> int:
    if not (os.isatty(0) and os.isatty(1)):
        raise DeskboxError("invalid_request", "attach needs a terminal. In a script, use `deskbox exec`.")
    client = client_of(args)
    if args.terminal is None:
        control = client.call("GET", box_path(args.box, "/control"))
        args.terminal = (control["state"] != "agent" and not args.start_command and control["terminal"]) or "main"
    if args.start_command:
        spec = {"name": args.terminal, "command": args.start_command, **_area()}
        client.call("POST", box_path(args.box, "/terminals"), spec)
    status, farewell = asyncio.run(Session(client, args).run())
    with contextlib.suppress(OSError):
        print(f"deskbox: {printable(farewell)}", file=sys.stderr)
    return status


def _area() -> dict[str, int]:
    cols, rows = console.size()
    cols, rows = fitted(cols, rows - status_bar.HEIGHT)
    return {"cols": cols, "rows": rows}


class Session:
    def __init__(self, client: Client, args: Namespace) -> None:
        self._client = client
        self._args = args
        self._keyboard, self._bar = Keyboard(), StatusBar()
        self._outbox: asyncio.Queue[bytes | str] = asyncio.Queue()
        self._showing: asyncio.Task[None] | None = None

    async def run(self) -> tuple[int, str]:
        """The exit status, and a last word."""
        self._loop = loop = asyncio.get_running_loop()
        self._over: asyncio.Future[tuple[int, str]] = loop.create_future()
        for number in _SIGNALS:
            loop.add_signal_handler(number, self._leave, 128 + number)
        # A box that cannot be reached is reported before the screen is touched.
        socket = await self._connect(self._args.box, self._args.terminal)
        first = await socket.recv()
        if isinstance(first, str) and (message := json.loads(first))["type"] == "error":
            raise DeskboxError(message["code"], message["detail"])
        with console.taken_over():
            console.write("\x1b7")
            self._receive(first)
            self._showing = asyncio.create_task(self._show(socket))
            loop.add_reader(0, self._read_keys)
            loop.add_signal_handler(signal.SIGWINCH, self._resized)
            if self._args.follow:
                threading.Thread(target=self._follow_spawns, daemon=True).start()
            try:
                return await self._over
            finally:
                loop.remove_reader(0)
                loop.remove_signal_handler(signal.SIGWINCH)
                self._showing.cancel()
                self._keyboard.line = None
                with contextlib.suppress(OSError):
                    console.write(f"\x1b[{console.size()[1] - 1}H\x1b[0m\x1b[J\x1b8")

    async def _connect(self, box: str, terminal: str) -> ClientConnection:
        query = {**_area(), "read_only": self._args.read_only, "person": self._args.name or person()}
        return await open_websocket(self._client, box_path(box, f"/terminals/{quote(terminal, safe='')}/attach"), query)

    async def _show(self, socket: ClientConnection) -> None:
        async def send() -> None:
            with contextlib.suppress(ConnectionClosed):
                while True:
                    await socket.send(await self._outbox.get())

        sending = asyncio.create_task(send())
        try:
            while self._receive(await socket.recv()):
                pass
        except (ConnectionClosed, OSError):
            self._finish(1, "The connection to the server broke. The terminal lives on if its box does: attach again.")
        finally:
            sending.cancel()
            socket.transport.abort()

    def _receive(self, received: bytes | str) -> bool:
        """Whether there is more to come."""
        if isinstance(received, bytes):
            console.write(received + b"\x1b7")
            if self._keyboard.line is not None:
                self._draw_bar()
            return True
        message = json.loads(received)
        if message["type"] == "status":
            was_asked = self._bar.status.get("control", {}).get("state") == "asked"
            console.write("\a" * (message["control"]["state"] == "asked" and not was_asked))
            self._bar.update(message)
        elif message["type"] == "notice":
            self._bar.notice = message["text"]
        elif message["type"] in ("ended", "error"):
            self._ended(message)
            return False
        self._draw_bar()
        return True

    def _ended(self, message: dict[str, Any]) -> None:
        if self._args.follow:
            self._bar.status = {}
            console.write(RESET)
            self._tell(f"{message['detail']} Enter opens {self._args.box}; Ctrl+C detaches.")
        else:
            code = 1 if message["type"] == "error" else message["exit_code"] or 0
            self._finish(code if code >= 0 else 128 - code, message["detail"])

    def _read_keys(self) -> None:
        try:
            data = os.read(0, 1 << 16)
        except OSError:
            data = b""
        if not data:
            self._leave(128 + signal.SIGHUP)
            return
        was_commanding = self._keyboard.line is not None
        for event in self._keyboard.feed(data):
            if isinstance(event, Command):
                self._obey(event.line)
            else:
                self._pass_on(event)
        if was_commanding or self._keyboard.line is not None:
            self._draw_bar()

    def _pass_on(self, keys: bytes) -> None:
        if keys == b"\x03" and (self._args.read_only or not self._is_attached):
            self._leave(0)
        elif self._is_attached:
            self._outbox.put_nowait(keys)
            if self._bar.notice:
                self._tell("")
        elif b"\r" in keys:
            self._switch(self._args.box, self._args.terminal)

    @property
    def _is_attached(self) -> bool:
        return self._showing is not None and not self._showing.done()

    def _obey(self, line: str) -> None:
        word, _, note = line.partition(" ")
        word = word.upper()
        if word in ("EXIT", "QUIT"):  # to Smyth's users they destroy the container; anyone else means to leave
            word = "STOP" if self._bar.status.get("disposable") else "DETACH"
        if word == "DETACH":
            self._leave(0)
        elif word == "MORE":
            self._tell(self._bar.next_page())
        elif word in _ORDERS and self._is_attached:
            self._outbox.put_nowait(json.dumps({"type": _ORDERS[word], "note": note.strip() or None}))
            self._tell("Stopping the box." if word == "STOP" else "")
        elif word in _ORDERS:
            self._tell(f"No terminal is attached. Enter opens {self._args.box}.")
        else:
            self._tell(
                {"": "Cancelled.", "HELP": COMMANDS, "?": COMMANDS}.get(word, f"Unknown command. Use {COMMANDS}")
            )

    def _resized(self) -> None:
        self._outbox.put_nowait(json.dumps({"type": "resize", **_area()}))
        self._draw_bar()

    def _follow_spawns(self) -> None:
        """Runs in a thread."""
        count = 0
        with contextlib.suppress(RuntimeError):  # the event loop has ended
            try:
                while True:
                    spawns = self._client.call("GET", "/v1/smyth/spawns", after=count, wait=600)
                    if count != (count := spawns["count"]):
                        self._loop.call_soon_threadsafe(self._switch, spawns["box"], "main")
            except DeskboxError as error:
                self._loop.call_soon_threadsafe(self._finish, 1, error.message)

    def _switch(self, box: str, terminal: str) -> None:
        async def show() -> None:
            try:
                await self._show(await self._connect(box, terminal))
            except DeskboxError as error:
                self._finish(1, error.message)

        if self._showing and not self._over.done():
            self._showing.cancel()
            self._outbox, self._bar = asyncio.Queue(), StatusBar()
            self._showing = asyncio.create_task(show())

    def _tell(self, notice: str) -> None:
        self._bar.notice = notice
        self._draw_bar()

    def _draw_bar(self) -> None:
        if not self._over.done():
            console.write(self._bar.drawing(self._keyboard.line))

    def _leave(self, status: int) -> None:
        box, is_held = self._bar.status.get("box"), self._bar.status.get("control", {}).get("state") == "person"
        self._finish(
            status, "Detached." + f" The agent is still locked out: `deskbox release {box}` ends that." * is_held
        )

    def _finish(self, status: int, farewell: str) -> None:
        if not self._over.done():
            self._over.set_result((status, farewell))
