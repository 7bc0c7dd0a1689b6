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
from .http import Client, box_path

# Three renewals in a row can fail without harm.
_RENEWALS_A_LEASE = 4

log = logging.getLogger("deskbox.sdk")


@dataclasses.dataclass
class _Held:
    """The leases on one server. Each server has a thread, so one that hangs costs no other's boxes."""

    endpoint: Endpoint
    seconds: dict[str, float] = dataclasses.field(default_factory=dict)
    pause: float = 0
    """The longest that the thread now sleeps."""
    hurry: threading.Event = dataclasses.field(default_factory=threading.Event)


_lock = threading.Lock()
_servers: dict[object, _Held] = {}


def hold(endpoint: Endpoint, box_id: str, seconds: float) -> None:
    with _lock:
        held = _servers.get(endpoint.key)
        if held is None:
            held = _servers[endpoint.key] = _Held(endpoint, {box_id: seconds})
            threading.Thread(target=_renew, args=(held,), name="deskbox-leases", daemon=True).start()
        elif seconds / _RENEWALS_A_LEASE < held.pause:
            held.hurry.set()
        held.seconds[box_id] = seconds


def holds(endpoint: Endpoint, box_id: str) -> bool:
    held = _servers.get(endpoint.key)
    return held is not None and box_id in held.seconds


def drop(endpoint: Endpoint, box_id: str) -> None:
    with _lock:
        if held := _servers.get(endpoint.key):
            held.seconds.pop(box_id, None)


def _renew(held: _Held) -> None:
    while True:
        with _lock:
            if not held.seconds:
                del _servers[held.endpoint.key]
                return
            held.pause = min(held.seconds.values()) / _RENEWALS_A_LEASE
            held.hurry.clear()
        held.hurry.wait(held.pause)
        with _lock:
            boxes = list(held.seconds)
        try:
            leased = _still_leased(held.endpoint.http, boxes)
        except DeskboxError as error:
            if error.code != "unauthorized":
                continue  # a server that restarts gives each lease its whole time again
            log.warning("The server will delete this program's boxes, as it no longer accepts the token.")
            leased = []
        for box_id in set(boxes).difference(leased):
            drop(held.endpoint, box_id)


def _still_leased(http: Client, boxes: list[str]) -> list[str]:
    """Renews them. The others are gone, or another client has kept them."""
    match http.call("POST", "/v1/leases", {"boxes": boxes}) if boxes else {"boxes": []}:
        case {"boxes": list(leased)}:
            return leased
    raise DeskboxError("server_unavailable", "What answers is not Deskbox.")


@atexit.register
def _delete_the_rest() -> None:
    with _lock:
        left = [(held.endpoint.http, list(held.seconds)) for held in _servers.values()]
    for http, boxes in left:
        with contextlib.suppress(DeskboxError):  # their leases will run out
            for box_id in _still_leased(http, boxes):
                try:
                    http.call("DELETE", box_path(box_id))
                except DeskboxError as error:
                    if error.status >= 500:  # the server's trouble, and not this box's
                        raise


def _leave_them_to_the_parent() -> None:
    global _lock
    _lock = threading.Lock()
    _servers.clear()


os.register_at_fork(after_in_child=_leave_them_to_the_parent)
