"""One user's attachment to a terminal: sending keys, drawing frames, and running F12's commands."""

import asyncio
import contextlib
import json
import os
import shlex
import signal
import sys
import threading
from argparse import Namespace
from typing import Any

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from ...abilities.terminal.emulator.limits import clamp_size
from ...abilities.terminal.emulator.modes import RESET
from ...base.errors import DeskboxError
from ...client.rest import RestClient, box_path, quote_segment
from ...client.websocket import open_websocket
from .. import console
from ..connection import client_of, user_name
from ..output import printable
from . import status_bar
from .keyboard import Command, Keyboard
from .status_bar import StatusBar

_HELP = "HELP STATUS TAKE RELEASE [note] MORE CLEAR STOP DETACH"

_SERVER_COMMANDS = {"STATUS": "describe", "TAKE": "take", "RELEASE": "release", "CLEAR": "clear", "STOP": "stop"}
_EXIT_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)


def run(args: Namespace) -> int:
    if not (os.isatty(0) and os.isatty(1)):
        raise DeskboxError("invalid_request", "attach needs a terminal. In a script, use `deskbox exec`.")
    client = client_of(args)
    if args.terminal is None:
        control = client.call("GET", box_path(args.box, "/control"))
        args.terminal = (control["state"] != "agent" and not args.start_command and control["terminal"]) or "main"
    if args.start_command:
        _start_command(client, args)
    exit_code, closing_message = asyncio.run(Session(client, args).run())
    with contextlib.suppress(OSError):
        print(f"deskbox: {printable(closing_message)}", file=sys.stderr)
    return exit_code


def _start_command(client: RestClient, args: Namespace) -> None:
    spec = {"name": args.terminal, "command": args.start_command, "shared": args.shared, **_terminal_size()}
    try:
        client.call("POST", box_path(args.box, "/terminals"), spec)
    except DeskboxError as error:
        if error.code != "already_exists":
            raise
        command = shlex.join(["deskbox", "attach", args.box, "-t", "NAME", "-c", args.start_command])
        message = f"Terminal {args.terminal!r} is open. Leave out -c to join it, or name a new one: {command}"
        raise DeskboxError(error.code, message) from None


def _terminal_size() -> dict[str, int]:
    """Returns the size that is left for the box's terminal above the status bar."""
    cols, rows = console.size()
    cols, rows = clamp_size(cols, rows - status_bar.HEIGHT)
    return {"cols": cols, "rows": rows}


class Session:
    """An attached terminal. With --follow it moves from box to box, and stays open between them."""

    def __init__(self, client: RestClient, args: Namespace) -> None:
        self._client = client
        self._args = args
        self._keyboard = Keyboard()
        self._bar = StatusBar()
        self._outgoing: asyncio.Queue[bytes | str] = asyncio.Queue()
        self._relay_task: asyncio.Task[None] | None = None

    async def run(self) -> tuple[int, str]:
        """Runs until the user detaches or the terminal ends. Returns the exit code and a closing message."""
        self._loop = loop = asyncio.get_running_loop()
        self._result: asyncio.Future[tuple[int, str]] = loop.create_future()
        for number in _EXIT_SIGNALS:
            loop.add_signal_handler(number, self._detach, 128 + number)
        # A box that cannot be reached is reported before the screen is touched.
        socket = await self._connect(self._args.box, self._args.terminal, existing=bool(self._args.start_command))
        first = await socket.recv()
        if isinstance(first, str) and (message := json.loads(first))["type"] == "error":
            raise DeskboxError(message["code"], message["detail"])
        with console.raw_screen():
            console.write("\x1b7")
            self._receive(first)
            self._relay_task = asyncio.create_task(self._relay(socket))
            loop.add_reader(0, self._read_keys)
            loop.add_signal_handler(signal.SIGWINCH, self._on_resize)
            if self._args.follow:
                threading.Thread(target=self._follow_spawns, daemon=True).start()
            try:
                return await self._result
            finally:
                loop.remove_reader(0)
                loop.remove_signal_handler(signal.SIGWINCH)
                self._relay_task.cancel()
                self._keyboard.line = None
                with contextlib.suppress(OSError):
                    console.write(f"\x1b[{console.size()[1] - 1}H\x1b[0m\x1b[J\x1b8")

    async def _connect(self, box: str, terminal: str, *, existing: bool = False) -> ClientConnection:
        query = {**_terminal_size(), "read_only": self._args.read_only, "person": self._args.name or user_name()}
        query |= {"shared": self._args.shared, "existing": existing}
        return await open_websocket(self._client, box_path(box, f"/terminals/{quote_segment(terminal)}/attach"), query)

    async def _relay(self, socket: ClientConnection) -> None:
        async def send() -> None:
            with contextlib.suppress(ConnectionClosed):
                while True:
                    await socket.send(await self._outgoing.get())

        sender = asyncio.create_task(send())
        try:
            while self._receive(await socket.recv()):
                pass
        except (ConnectionClosed, OSError):
            self._finish(1, "The connection to the server broke. The terminal lives on if its box does: attach again.")
        finally:
            sender.cancel()
            socket.transport.abort()

    def _receive(self, received: bytes | str) -> bool:
        """Handles one message from the server. Returns whether more will come."""
        if isinstance(received, bytes):
            console.write(received + b"\x1b7")
            if self._keyboard.line is not None:
                self._draw_bar()
            return True
        message = json.loads(received)
        if message["type"] == "status":
            was_asked = self._bar.control_state == "asked"
            if message["control"]["state"] == "asked" and not was_asked:
                console.write("\a")
            self._bar.update(message)
        elif message["type"] == "notice":
            self._bar.notice = message["text"]
        elif message["type"] in ("ended", "error"):
            self._on_end(message)
            return False
        self._draw_bar()
        return True

    def _on_end(self, message: dict[str, Any]) -> None:
        if self._args.follow:
            self._bar.status = {}
            console.write(RESET)
            self._set_notice(f"{message['detail']} Enter opens {self._args.box}; Ctrl+C detaches.")
        else:
            code = 1 if message["type"] == "error" else message["exit_code"] or 0
            self._finish(console.shell_exit_code(code), message["detail"])

    def _read_keys(self) -> None:
        try:
            data = os.read(0, 1 << 16)
        except OSError:
            data = b""
        if not data:
            self._detach(128 + signal.SIGHUP)
            return
        was_line_open = self._keyboard.line is not None
        for event in self._keyboard.feed(data):
            if isinstance(event, Command):
                self._run_command(event.line)
            else:
                self._send_keys(event)
        if was_line_open or self._keyboard.line is not None:
            self._draw_bar()

    def _send_keys(self, keys: bytes) -> None:
        if keys == b"\x03" and (self._args.read_only or not self._is_attached):
            self._detach(0)
        elif self._is_attached:
            self._outgoing.put_nowait(keys)
            if self._bar.notice:
                self._set_notice("")
        elif b"\r" in keys:
            self._switch(self._args.box, self._args.terminal)

    @property
    def _is_attached(self) -> bool:
        return self._relay_task is not None and not self._relay_task.done()

    def _run_command(self, line: str) -> None:
        word, _, note = line.partition(" ")
        word = word.upper()
        if word in ("EXIT", "QUIT"):  # to Smyth's users they destroy the container; anyone else means to leave
            word = "STOP" if self._bar.status.get("disposable") else "DETACH"
        if word == "DETACH":
            self._detach(0)
        elif word == "MORE":
            self._set_notice(self._bar.next_page())
        elif word in _SERVER_COMMANDS and self._is_attached:
            self._outgoing.put_nowait(json.dumps({"type": _SERVER_COMMANDS[word], "note": note.strip() or None}))
            self._set_notice("Stopping the box." if word == "STOP" else "")
        elif word in _SERVER_COMMANDS:
            self._set_notice(f"No terminal is attached. Enter opens {self._args.box}.")
        elif word in ("HELP", "?"):
            self._set_notice(_HELP)
        else:
            self._set_notice(f"Unknown command. Use {_HELP}" if word else "Cancelled.")

    def _on_resize(self) -> None:
        self._outgoing.put_nowait(json.dumps({"type": "resize", **_terminal_size()}))
        self._draw_bar()

    def _follow_spawns(self) -> None:
        """Switches to each box that SpawnContainer creates. It runs in a thread."""
        count = 0
        with contextlib.suppress(RuntimeError):  # the event loop has ended
            try:
                while True:
                    spawns = self._client.call("GET", "/v1/smyth/spawns", after=count, wait=600)
                    if spawns["count"] != count:
                        count = spawns["count"]
                        self._loop.call_soon_threadsafe(self._switch, spawns["box"], "main")
            except DeskboxError as error:
                self._loop.call_soon_threadsafe(self._finish, 1, error.message)

    def _switch(self, box: str, terminal: str) -> None:
        async def reconnect() -> None:
            try:
                await self._relay(await self._connect(box, terminal))
            except DeskboxError as error:
                self._finish(1, error.message)

        if self._relay_task and not self._result.done():
            self._relay_task.cancel()
            self._outgoing = asyncio.Queue()
            self._bar = StatusBar()
            self._relay_task = asyncio.create_task(reconnect())

    def _set_notice(self, notice: str) -> None:
        self._bar.notice = notice
        self._draw_bar()

    def _draw_bar(self) -> None:
        if not self._result.done():
            console.write(self._bar.render(self._keyboard.line))

    def _detach(self, exit_code: int) -> None:
        message = "Detached."
        if self._bar.control_state == "person":
            message += f" The agent is still locked out: `deskbox release {self._bar.status['box']}` ends that."
        self._finish(exit_code, message)

    def _finish(self, exit_code: int, closing_message: str) -> None:
        if not self._result.done():
            self._result.set_result((exit_code, closing_message))
