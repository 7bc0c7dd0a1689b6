"""Keeps this process's boxes alive while it lives, and deletes those that are left when it ends.

A thread renews them, so that neither a long call nor a blocked event loop lets a lease run out.
"""

import atexit
import contextlib
import dataclasses
import logging
import os
import threading

from ..base.errors import DeskboxError
from .endpoint import Endpoint
from .rest import RestClient, box_path

# Three renewals in a row can fail without harm.
_RENEWALS_PER_LEASE = 4

log = logging.getLogger("deskbox.sdk")


@dataclasses.dataclass
class _ServerLeases:
    """The leases on one server. Each server has its own thread, so a server that hangs costs no other its boxes."""

    endpoint: Endpoint
    seconds: dict[str, float] = dataclasses.field(default_factory=dict)
    interval: float = 0
    """How long the thread sleeps between renewals."""
    wake_up: threading.Event = dataclasses.field(default_factory=threading.Event)


_lock = threading.Lock()
_servers: dict[object, _ServerLeases] = {}


def hold(endpoint: Endpoint, box_id: str, seconds: float) -> None:
    """Starts renewing a box's lease of `seconds`."""
    with _lock:
        server = _servers.get(endpoint.key)
        if server is None:
            server = _servers[endpoint.key] = _ServerLeases(endpoint, {box_id: seconds})
            threading.Thread(target=_renewal_loop, args=(server,), name="deskbox-leases", daemon=True).start()
        elif seconds / _RENEWALS_PER_LEASE < server.interval:
            server.wake_up.set()
        server.seconds[box_id] = seconds


def holds(endpoint: Endpoint, box_id: str) -> bool:
    server = _servers.get(endpoint.key)
    return server is not None and box_id in server.seconds


def drop(endpoint: Endpoint, box_id: str) -> None:
    """Stops renewing a box's lease."""
    with _lock:
        if server := _servers.get(endpoint.key):
            server.seconds.pop(box_id, None)


def _renewal_loop(server: _ServerLeases) -> None:
    while True:
        with _lock:
            if not server.seconds:
                del _servers[server.endpoint.key]
                return
            server.interval = min(server.seconds.values()) / _RENEWALS_PER_LEASE
            server.wake_up.clear()
        server.wake_up.wait(server.interval)
        with _lock:
            boxes = list(server.seconds)
        try:
            leased = _renew(server.endpoint.rest, boxes)
        except DeskboxError as error:
            if error.code != "unauthorized":
                continue  # a server that restarts gives each lease its whole time again
            log.warning(
                "The server will suspend and later delete this program's boxes, as it no longer accepts the token."
            )
            leased = []
        for box_id in set(boxes).difference(leased):
            drop(server.endpoint, box_id)


def _renew(rest: RestClient, boxes: list[str]) -> list[str]:
    """Renews the leases, and returns the boxes that still have one.

    The others are gone, or another client kept them.
    """
    match rest.call("POST", "/v1/leases", {"boxes": boxes}) if boxes else {"boxes": []}:
        case {"boxes": list(leased)}:
            return leased
    raise DeskboxError("server_unavailable", "What answers is not Deskbox.")


@atexit.register
def _delete_remaining_boxes() -> None:
    with _lock:
        remaining = [(server.endpoint.rest, list(server.seconds)) for server in _servers.values()]
    for rest, boxes in remaining:
        with contextlib.suppress(DeskboxError):  # their leases will run out
            for box_id in _renew(rest, boxes):
                try:
                    rest.call("DELETE", box_path(box_id))
                except DeskboxError as error:
                    if error.status >= 500:  # a fault of the server, so the other boxes would fail too
                        raise


def _reset_after_fork() -> None:
    """Forgets the leases in a forked child, which must neither renew nor delete its parent's boxes."""
    global _lock
    _lock = threading.Lock()
    _servers.clear()


os.register_at_fork(after_in_child=_reset_after_fork)
