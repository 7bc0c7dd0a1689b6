"""How a server tells a client on its own machine that is suspended from one that has died.

For each box that it leases, the client locks one byte of a file in the home, and then leaves a marker that says so.
The kernel keeps the lock through Ctrl+Z, a debugger and sleep, drops it at death, and does not pass it to a fork.
"""

import contextlib
import fcntl
import functools
import os
from pathlib import Path

from .home import Home


def acquire(home: Home, box_id: str) -> None:
    """Marks this process as the box's client. If that fails, the server treats it like a client on another machine."""
    with contextlib.suppress(OSError):
        _marker(home, box_id).parent.mkdir(mode=0o700, exist_ok=True)
        fcntl.lockf(_client_descriptor(_lock_file(home)), fcntl.LOCK_SH, 1, int(box_id, 16))
        _marker(home, box_id).touch()


def release(home: Home, box_id: str) -> None:
    with contextlib.suppress(OSError):
        fcntl.lockf(_client_descriptor(_lock_file(home)), fcntl.LOCK_UN, 1, int(box_id, 16))


def is_client_alive(home: Home, box_id: str) -> bool | None:
    """Returns None if the box's client took no lock, or the lock cannot be tested."""
    try:
        _marker(home, box_id).stat()
        with _lock_file(home).open("r+b") as file:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, int(box_id, 16))
    except OSError as error:
        return True if isinstance(error, BlockingIOError) else None
    return False


def forget(home: Home, box_id: str) -> None:
    _marker(home, box_id).unlink(missing_ok=True)


def _marker(home: Home, box_id: str) -> Path:
    return home.run / "leases" / box_id


def _lock_file(home: Home) -> Path:
    return home.run / "leases.lock"


@functools.cache
def _client_descriptor(path: Path) -> int:
    """Opens the file once and for all, because closing any descriptor of it would drop all of the process's locks."""
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
