"""The WhatsApp worker's process. It answers the server, reports each change of state, and exits with the server.

Its arguments are its directory, a phone number to pair by code (or an empty string), and its socket's descriptor.
"""

import fcntl
import logging
import os
import sqlite3
import sys
import threading
from pathlib import Path
from typing import NoReturn

from ...base import rpc
from ...base.errors import DeskboxError, install_hint
from . import database
from .recorder import Recorder
from .server_connection import ServerConnection

_INSTALL = f"{install_hint('whatsapp')} It needs the system's libmagic too. Then run `deskbox whatsapp up`."


def _run(server: ServerConnection, directory: Path, phone: str) -> NoReturn:
    try:
        from .connection import Connection
    except (ImportError, OSError) as error:
        server.report_and_exit("failed", f"Cannot load neonize ({error}). {_INSTALL}", retry=False)
    try:
        server.recorder = Recorder(directory / database.FILE)
    except sqlite3.Error as error:
        server.report_and_exit("failed", database.unusable(directory / database.FILE, error).message, retry=True)
    except DeskboxError as error:
        server.report_and_exit("failed", error.message, retry=False)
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
    server, directory = ServerConnection(rpc.server_socket()), Path(sys.argv[1])
    threading.Thread(target=server.serve, daemon=True).start()
    os.umask(0o077)
    os.chdir(directory)  # neonize puts the pairing's path into a URL unescaped, so it is given a bare name
    with open("worker.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # a killed server's worker may still be writing
        _run(server, directory, sys.argv[2])


if __name__ == "__main__":
    main()
