"""The WhatsApp worker's process. It answers the server, tells it of each change of state, and ends when it does.

Its arguments are the number of its socket, its folder, and a phone number to pair by code, or nothing.
"""

import contextlib
import fcntl
import logging
import os
import socket
import sqlite3
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NoReturn

from ...base import workers
from ...base.errors import DeskboxError
from . import database
from .recorder import Recorder

_WRITE_TIMEOUT = 20
_INSTALL = (
    "Install it with `pip install 'deskbox[whatsapp]'`, and the system's libmagic. Then run `deskbox whatsapp up`."
)

log = logging.getLogger("deskbox.whatsapp")


class Server:
    """The way to it, for any thread."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel, self._sending = channel, threading.Lock()
        self.recorder: Recorder | None = None
        self.handlers: dict[str, Callable[..., object]] = {}

    def tell(self, state: str, detail: str = "", **facts: object) -> None:
        log.info("%s", f"{state}. {detail}".strip())  # not the facts: a code in the log would link a phone
        self._send({"state": state, "detail": detail, **facts})

    def give_up(self, state: str, detail: str, *, retry: bool) -> NoReturn:
        self.tell(state, detail, is_final=not retry)
        self.end()

    def end(self) -> NoReturn:
        """Go's threads cannot be joined."""
        if self.recorder:
            self.recorder.lock.acquire(timeout=_WRITE_TIMEOUT)  # WhatsApp will not deliver those messages again
        os._exit(0)

    def serve(self) -> NoReturn:
        threads = ThreadPoolExecutor(8)
        with contextlib.suppress(EOFError, OSError):
            while True:
                threads.submit(self._answer, workers.receive_message(self._channel)[0])
        self.end()

    def _answer(self, request: dict[str, Any]) -> None:
        try:
            reply = {"result": self.handlers[request["op"]](**request["args"])}
        except DeskboxError as error:
            reply = {"code": error.code, "detail": error.message}
        except Exception as error:
            log.exception("%s failed.", request["op"])
            reply = {"detail": f"WhatsApp's client failed: {str(error)[:300]}."}
        self._send({"id": request["id"], **reply})

    def _send(self, message: dict[str, object]) -> None:
        with self._sending, contextlib.suppress(OSError):
            workers.send_message(self._channel, message)


def _run(server: Server, folder: Path, phone: str) -> NoReturn:
    try:
        from .connection import Connection
    except (ImportError, OSError) as error:
        server.give_up("failed", f"Cannot load neonize ({error}). {_INSTALL}", retry=False)
    try:
        server.recorder = Recorder(folder / database.FILE)
    except sqlite3.Error as error:
        server.give_up("failed", database.unusable(folder / database.FILE, error).message, retry=True)
    except DeskboxError as error:
        server.give_up("failed", error.message, retry=False)
    connection = Connection(server, server.recorder, phone)
    server.handlers = {
        each.__name__: each for each in (connection.look_up, connection.send, connection.refresh, connection.log_out)
    }
    connection.run()


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s", level=logging.INFO)
    logging.getLogger("neonize.utils.ffmpeg").setLevel(logging.ERROR)  # nothing here needs it
    server, folder = Server(socket.socket(fileno=int(sys.argv[1]))), Path(sys.argv[2])
    threading.Thread(target=server.serve, daemon=True).start()
    os.umask(0o077)
    os.chdir(folder)  # neonize puts the pairing's path into a URL unescaped, so it is given a bare name
    with open("worker.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # a killed server's worker may still be writing
        _run(server, folder, sys.argv[3])


if __name__ == "__main__":
    main()
