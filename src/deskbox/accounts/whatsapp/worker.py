"""The WhatsApp worker's process. It answers the server, tells it of each change of state, and ends when it does.

Its arguments are the number of its socket, its folder, and a phone number to pair by code, or nothing.
"""

import fcntl
import logging
import os
import socket
import sqlite3
import sys
import threading
from pathlib import Path
from typing import NoReturn

from ...base.errors import DeskboxError
from . import database
from .recorder import Recorder
from .server_connection import ServerConnection

_INSTALL = (
    "Install it with `pip install 'deskbox[whatsapp]'`, and the system's libmagic. Then run `deskbox whatsapp up`."
)


def _run(server: ServerConnection, folder: Path, phone: str) -> NoReturn:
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
        "look_up": connection.look_up,
        "send": connection.send,
        "refresh": connection.refresh,
        "log_out": connection.log_out,
    }
    connection.run()


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s", level=logging.INFO)
    logging.getLogger("neonize.utils.ffmpeg").setLevel(logging.ERROR)  # nothing here needs it
    server, folder = ServerConnection(socket.socket(fileno=int(sys.argv[1]))), Path(sys.argv[2])
    threading.Thread(target=server.serve, daemon=True).start()
    os.umask(0o077)
    os.chdir(folder)  # neonize puts the pairing's path into a URL unescaped, so it is given a bare name
    with open("worker.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # a killed server's worker may still be writing
        _run(server, folder, sys.argv[3])


if __name__ == "__main__":
    main()
