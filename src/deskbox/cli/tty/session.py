"""The loop that carries keys to a box's terminal, and its output to the user's."""

import contextlib
import os
import select
import signal
import termios
from collections.abc import Iterator
from typing import Any

from ...base.errors import DeskboxError
from ...client.blocking_websocket import BlockingWebSocket
from ...client.rest import RestClient, connection_lost_error
from .. import console, output
from ..connection import user_name
from .escape_key import Action, EscapeKey
from .output_filter import OutputFilter

_LEAVING_SIGNALS = (signal.SIGHUP, signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)
_READ_BYTES = 64 << 10

Message = dict[str, Any]


def run(client: RestClient, terminal_path: str, opening: Message) -> int | None:
    if not (os.isatty(0) and os.isatty(1)):
        raise DeskboxError(
            "invalid_request",
            "Standard input and output must be a terminal. In a script or a pipe, use `deskbox exec` without -t.",
        )
    with contextlib.closing(BlockingWebSocket(client, f"{terminal_path}/passthrough")) as socket:
        session = _Session(socket)
        last = session.run(opening)
    with contextlib.suppress(OSError):  # the window may have been closed
        for note in session.notes(last):
            output.print_note(note)
    if last["type"] == "error":
        raise DeskboxError(last["code"], last["detail"])
    return console.shell_exit_code(last["exit_code"]) if last["type"] == "ended" else None


class _Session:
    def __init__(self, socket: BlockingWebSocket) -> None:
        self._socket = socket
        self._filter = OutputFilter()
        self._escape_key = EscapeKey()
        self._size = console.size()

    def run(self, opening: Message) -> Message:
        """Returns the server's last message, or one of the type `left` or `lost`."""
        # Until the program has started, Ctrl+C still ends this process.
        try:
            self._socket.send(opening | {"cols": self._size[0], "rows": self._size[1], "person": user_name()})
            with output.working("Preparing the box"):
                while not (messages := self._socket.receive()):
                    pass
        except OSError as error:
            raise connection_lost_error(error) from None
        if isinstance(messages[0], dict) and messages[0]["type"] == "error":
            return messages[0]
        with _signals_as_bytes() as signals, console.raw_mode():
            last: Message = {"type": "lost"}
            try:
                with contextlib.suppress(OSError, termios.error):
                    last = self._show(messages) or self._relay(signals)
            finally:
                with contextlib.suppress(OSError):
                    console.write(self._filter.undo() + ("" if last["type"] == "ended" else "\r\n\x1b[J"))
        return last

    def notes(self, last: Message) -> Iterator[str]:
        if self._filter.clipboard_offer:
            yield "deskbox: a box cannot write to your clipboard unasked. After copying, press Ctrl+^ and then c."
        if last["type"] == "replaced":
            yield "deskbox: another window has taken this terminal over."
        elif last["type"] == "lost":
            yield "deskbox: the connection to the server broke."
        elif note := last.get("note"):
            yield note

    def _relay(self, signals: int) -> Message:
        server = self._socket.fileno()
        self._send_size()
        while True:
            ready = select.select([signals, 0, server], [], [])[0]
            if signals in ready:
                if set(os.read(signals, _READ_BYTES)) != {signal.SIGWINCH}:
                    return {"type": "left"}
                self._send_size()
            if 0 in ready and not self._read_keys():
                return {"type": "left"}
            if server in ready and (last := self._show(self._socket.receive())):
                return last

    def _read_keys(self) -> bool:
        """Returns whether the user is still there."""
        keys = os.read(0, _READ_BYTES)
        for event in self._escape_key.feed(keys):
            if event is Action.DETACH:
                return False
            if event is Action.COPY:
                console.write(self._filter.take_clipboard_offer() or "\a")
            else:
                self._send(event)
        return bool(keys)

    def _send_size(self) -> None:
        if (size := console.size()) != self._size:
            self._size = size
            self._send({"type": "resize", "cols": size[0], "rows": size[1]})

    def _send(self, message: bytes | Message) -> None:
        with contextlib.suppress(OSError):  # the last output and the exit code may still be waiting to be read
            self._socket.send(message)

    def _show(self, messages: list[bytes | Message]) -> Message | None:
        for message in messages:
            if isinstance(message, bytes):
                console.write(self._filter.feed(message))
            elif message["type"] == "notice":
                console.write(f"\r\ndeskbox: {output.printable(message['text'])}\r\n")
            elif message["type"] != "attached":
                return message
        return None


@contextlib.contextmanager
def _signals_as_bytes() -> Iterator[int]:
    """Yields a descriptor from which the numbers of signals can be read."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    try:
        with console.handling((signal.SIGWINCH, *_LEAVING_SIGNALS), lambda _: None):
            yield reader
    finally:
        signal.set_wakeup_fd(-1)
        os.close(reader)
        os.close(writer)
