"""Ending a server that nobody needs any more."""

import fcntl
import os
from collections.abc import Callable

from ..api.http.access_log import Observer
from ..auth.principal import OWNER
from ..base.home import Home
from ..box.box import Box
from ..manager.manager import Boxes


async def end_when_idle(boxes: Boxes, observer: Observer, shut_down: Callable[[], None]) -> None:
    while True:
        await observer.quiet_for(boxes.settings.idle_exit_seconds)
        if not any(map(_needs_a_server, boxes.list(OWNER))) and _shut_clients_out(Home(boxes.settings.home)):
            return shut_down()


def _needs_a_server(box: Box) -> bool:
    return box.state != "stopped" or bool(box.record.spec.lease_seconds)


def _shut_clients_out(home: Home) -> bool:
    """Each client that counts on this server shares the lock. It is held until we exit, so a new one waits for that."""
    lock = os.open(home.clients_lock, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        return False
    return True
