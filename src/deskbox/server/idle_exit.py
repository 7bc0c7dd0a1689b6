"""Shutting down a server that no box or client needs any more."""

import fcntl
import os
from collections.abc import Callable

from ..api.http.access_log import AccessLog
from ..auth.principal import OWNER
from ..base.home import Home
from ..box.box import Box
from ..manager.manager import BoxManager


async def exit_when_idle(boxes: BoxManager, access_log: AccessLog, shut_down: Callable[[], None]) -> None:
    while True:
        await access_log.quiet_for(boxes.settings.idle_exit_seconds)
        if not any(map(_needs_a_server, boxes.list(OWNER))) and _lock_out_clients(Home(boxes.settings.home)):
            return shut_down()


def _needs_a_server(box: Box) -> bool:
    return box.state != "stopped" or bool(box.record.spec.lease_seconds)


def _lock_out_clients(home: Home) -> bool:
    """Takes the clients' lock exclusively, and returns whether that succeeded.

    Each client that relies on this server holds the lock shared. We keep it until we exit, so a new client waits for
    that.
    """
    lock = os.open(home.clients_lock, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        return False
    return True
