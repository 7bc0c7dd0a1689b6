"""Starting a server that belongs to no terminal and no client."""

import fcntl
import os
import subprocess
import sys
import time
from collections.abc import Mapping
from typing import IO

from ..base.errors import DeskboxError
from ..base.home import Home
from .http import Client

_TIMEOUT = 120

_held: dict[str, IO[str]] = {}


def is_up(home: Home) -> bool:
    try:
        Client(home, timeout=_TIMEOUT).call("GET", "/healthz")
    except DeskboxError:
        return False
    return True


def ensure_server(home: Home, search_path: str, defaults: Mapping[str, str] | None = None) -> None:
    """Of several clients that come at once, one starts the server and the others wait for it.

    `defaults` are variables for a server that this starts, where the environment does not set them.
    """
    _count_as_client(home)
    if is_up(home):
        return
    with (home.run / "start.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        deadline = time.monotonic() + _TIMEOUT
        while not is_up(home):
            # One that is shutting down holds the home until its boxes have stopped.
            if not home.is_claimed():
                _start(home, search_path, defaults or {})
                return
            if time.monotonic() > deadline:
                raise _silent(home)
            time.sleep(0.05)


def _silent(home: Home) -> DeskboxError:
    return DeskboxError("server_unavailable", f"The server on {home.path} does not answer. End it, and try again.")


def _count_as_client(home: Home) -> None:
    """An idle server ends only once it has this lock to itself. The kernel lets go of ours however we end."""
    home.create()
    path = home.clients_lock
    lock = path.open("a")
    deadline = time.monotonic() + _TIMEOUT
    while True:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            break
        except BlockingIOError:  # one is ending
            if time.monotonic() > deadline:
                lock.close()
                raise _silent(home) from None
            time.sleep(0.05)
    earlier, _held[str(path)] = _held.get(str(path)), lock
    if earlier:
        earlier.close()


def _start(home: Home, search_path: str, defaults: Mapping[str, str]) -> None:
    log_path = home.logs / "server.log"
    # It serves every project, so it takes no workspace from the one that happened to start it.
    env = {name: value for name, value in {**defaults, **os.environ}.items() if name != "SANDBOX_ROOT"}
    env["PATH"] = search_path
    ready, tell = os.pipe()
    with log_path.open("ab") as log, open(ready, "rb") as news:
        start = log.tell()
        argv = [sys.executable, "-P", "-m", "deskbox", "serve", "--home", str(home.path), "--detached", str(tell)]
        try:
            # The shell exits at once, so a client that ends its whole process tree does not find the server in it.
            subprocess.run(
                ["/bin/sh", "-c", '"$@" &', "sh", *argv],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                env=env,
                pass_fds=[tell],
                start_new_session=True,
                check=True,
            )
        finally:
            os.close(tell)
        if not news.read(1) and not is_up(home):
            said = log_path.read_bytes()[start:].decode(errors="replace").strip().rpartition("\n")[2]
            raise DeskboxError("server_unavailable", f"The server did not start. {said.removeprefix('deskbox: ')}")
