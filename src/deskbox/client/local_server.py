"""Starting this user's own server in the background, detached from every terminal and client."""

import contextlib
import fcntl
import os
import sys
import time
from collections.abc import Callable, Mapping
from typing import IO

from ..base.errors import DeskboxError
from ..base.home import Home
from ..base.settings.environment import AUTO_STARTED_ENV_VAR, setting_variables
from .rest import RestClient
from .server_settings import SettingsCheck

_TIMEOUT = 120

# The shared locks that mark this process as a client, by path. They stay open for as long as it lives.
_client_locks: dict[str, IO[str]] = {}


def poll_until(condition: Callable[[], bool], timeout: float, interval: float = 0.05) -> bool:
    """Calls `condition` until it is true, and returns False if `timeout` seconds pass first."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(interval)
    return True


def is_running(home: Home) -> bool:
    try:
        RestClient(home, timeout=_TIMEOUT).call("GET", "/healthz")
    except DeskboxError:
        return False
    return True


def ensure_server(home: Home, search_path: str, defaults: Mapping[str, str] | None = None) -> None:
    """Starts the home's server unless it is running.

    Of several clients that come at once, one starts it and the others wait. `defaults` are environment variables for a
    server that this call starts, where the environment does not set them.
    """
    _end_unused_server_with_other_settings(home)
    _register_as_client(home)
    if is_running(home):
        return

    def find_or_start() -> bool:
        if is_running(home):
            return True
        if home.is_locked():  # a server that is shutting down holds the home until its boxes have stopped
            return False
        _start(home, search_path, defaults or {})
        return True

    with (home.run / "start.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not poll_until(find_or_start, _TIMEOUT):
            raise _unresponsive_error(home)


def _end_unused_server_with_other_settings(home: Home) -> None:
    """Makes way for a server with this client's settings, if a client started the present one and nobody uses it."""
    rest = RestClient(home, timeout=_TIMEOUT)
    comparison = SettingsCheck(rest, home).compare()
    if not (comparison.lacking and comparison.auto_started):
        return
    with home.clients_lock.open("a") as lock, contextlib.suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if all(box["state"] == "stopped" for box in rest.call("GET", "/v1/boxes")["boxes"]):
            rest.call("POST", "/v1/server/shutdown")
            poll_until(lambda: not home.is_locked(), _TIMEOUT)


def _unresponsive_error(home: Home) -> DeskboxError:
    return DeskboxError("server_unavailable", f"The server on {home.path} does not answer. End it, and try again.")


def _register_as_client(home: Home) -> None:
    """Keeps an idle server from exiting while this process lives.

    The server exits only once it has the clients' lock to itself, and the kernel releases our share however we end.
    """
    home.create()
    path = home.clients_lock
    lock = path.open("a")

    def try_lock() -> bool:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:  # an idle server is exiting
            return False
        return True

    if not poll_until(try_lock, _TIMEOUT):
        lock.close()
        raise _unresponsive_error(home)
    previous, _client_locks[str(path)] = _client_locks.get(str(path)), lock
    if previous:
        previous.close()


def _start(home: Home, search_path: str, defaults: Mapping[str, str]) -> None:
    import subprocess  # slow to import, and a server is usually running

    log_path = home.logs / "server.log"
    # The server is for every project, so it takes no workspace from the one that happened to start it.
    env = {name: value for name, value in {**defaults, **os.environ}.items() if name != "SANDBOX_ROOT"}
    env |= setting_variables(os.environ) | {"PATH": search_path, AUTO_STARTED_ENV_VAR: "1"}
    read_fd, write_fd = os.pipe()
    with log_path.open("ab") as log, open(read_fd, "rb") as readiness:
        log_offset = log.tell()
        argv = [sys.executable, "-P", "-m", "deskbox", "serve", "--home", str(home.path), "--detached", str(write_fd)]
        try:
            # The shell exits at once, so a client that ends its whole process tree does not find the server in it.
            subprocess.run(
                ["/bin/sh", "-c", '"$@" &', "sh", *argv],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                env=env,
                pass_fds=[write_fd],
                start_new_session=True,
                check=True,
            )
        finally:
            os.close(write_fd)
        if not readiness.read(1) and not is_running(home):
            last_line = log_path.read_bytes()[log_offset:].decode(errors="replace").strip().rpartition("\n")[2]
            raise DeskboxError("server_unavailable", f"The server did not start. {last_line.removeprefix('deskbox: ')}")
