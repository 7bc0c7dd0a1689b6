"""How a server tells a client on its own machine that is suspended from one that has died.

The client locks one byte of a file in the home, and sends that byte's offset with its requests. The kernel keeps the
lock through Ctrl+Z, a debugger and sleep, drops it at death, and does not pass it to a fork. The server notes the
offset as it creates a leased box, so that it also knows of a box whose client died before the answer came.
"""

import contextlib
import fcntl
import functools
import os
import random
from pathlib import Path

from .home import Home

HEADER = "deskbox-client"


def client_headers(home: Home) -> dict[str, str]:
    """Returns the header that names this process. Without it, the server treats it like a remote client."""
    try:
        return {HEADER: str(_lock_a_byte(_lock_file(home), os.getpid()))}
    except OSError:
        return {}


def remember(home: Home, box_id: str, client: str) -> None:
    with contextlib.suppress(OSError):
        _marker(home, box_id).parent.mkdir(mode=0o700, exist_ok=True)
        _marker(home, box_id).write_text(client, "utf-8")


def is_client_alive(home: Home, box_id: str) -> bool | None:
    """Returns None if the box's client took no lock, or the lock cannot be tested."""
    try:
        offset = int(_marker(home, box_id).read_bytes())
        with _lock_file(home).open("r+b") as file:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, offset)
    except (OSError, ValueError, OverflowError) as error:
        return True if isinstance(error, BlockingIOError) else None
    return False


def forget(home: Home, box_id: str) -> None:
    _marker(home, box_id).unlink(missing_ok=True)


def _marker(home: Home, box_id: str) -> Path:
    return home.run / "leases" / box_id


def _lock_file(home: Home) -> Path:
    return home.run / "leases.lock"


@functools.cache
def _lock_a_byte(path: Path, pid: int) -> int:
    """Returns the offset, once for each `pid`. The file stays open, as closing it would drop the lock."""
    offset = random.SystemRandom().getrandbits(48)
    fcntl.lockf(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), fcntl.LOCK_SH, 1, offset)
    return offset
