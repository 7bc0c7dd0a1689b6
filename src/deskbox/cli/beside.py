"""`serve --attach`: an attached terminal in the server's own window."""

import contextlib
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator

from ..base.errors import DeskboxError
from ..base.home import Home


@contextlib.contextmanager
def attachment(home: Home) -> Iterator[Callable[[], None]]:
    """Yields what starts it. It is a process of its own, so that a stalled window cannot stall the server."""
    if not (os.isatty(0) and os.isatty(1)):
        raise DeskboxError(
            "invalid_request", "--attach needs a terminal. Leave it out, and run `deskbox attach` in one."
        )
    started: list[subprocess.Popen[bytes]] = []
    root = logging.getLogger()
    on_screen = root.handlers

    def start() -> None:
        in_file = logging.FileHandler(home.logs / "server.log")
        in_file.setFormatter(on_screen[0].formatter)
        root.handlers = [in_file]
        started.append(
            subprocess.Popen([sys.executable, "-P", "-m", "deskbox", "attach", "--follow", "--home", home.path])
        )
        threading.Thread(target=afterwards, daemon=True).start()

    def afterwards() -> None:
        status = started[0].wait()
        root.handlers = on_screen
        if status == 0:
            print("The server is still running. Ctrl+C stops it.", flush=True)

    try:
        yield start
    finally:
        for process in started:
            process.terminate()
            process.wait()
