"""The `egress.*` requests, for a box whose sockets the egress worker cannot be handed: the guest carries its traffic.

Nothing is decided here. The worker checks each connection, whatever the guest says of it.
"""

from __future__ import annotations

import _socket
import os
import struct

from ..core import loop, users
from ..shared import netns
from ..shared.protocol import Refusal
from . import tunnels

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..core.connection import Call, Fields

ARRIVAL = struct.Struct("!IHH4s")
"""A connection that waits to be carried: its number, the index of its role, and the port and address it was for."""

_SO_ORIGINAL_DST = 80
_MOST_WAITING = 256
_DNS_TIMEOUT = 30

_listeners: dict[str, _socket.socket] = {}
_waiting: dict[int, _socket.socket] = {}
_numbers = iter(range(1, 1 << 32))
_watcher: Call | None = None


async def watch(call: Call) -> Fields:
    """Sends an ARRIVAL for each connection, until another call takes over."""
    global _watcher
    roles, arrivals = call.args["roles"], bytearray()
    listen(roles)
    before, _watcher = _watcher, call
    if before:
        before.changed.notify()
    _drop_waiting()

    def accept(index: int) -> None:
        try:
            peer, port, address = _take(roles[index])
        except OSError:
            return
        if len(_waiting) < _MOST_WAITING:
            _waiting[number := next(_numbers)] = peer
            arrivals.extend(ARRIVAL.pack(number, index, port, address))
            call.changed.notify()
        else:
            peer.close()

    for index, role in enumerate(roles):
        loop.on_readable(_listeners[role].fileno(), lambda index=index: accept(index))  # type: ignore[misc]
    try:
        while await call.changed.until(lambda: arrivals or _watcher is not call) and _watcher is call:
            news = bytes(arrivals)
            arrivals.clear()
            await call.send(news)
    finally:
        if _watcher is call:  # connections queue up until the next call
            for listener in _listeners.values():
                loop.on_readable(listener.fileno(), None)
            _drop_waiting()
    return {}


async def carry(call: Call) -> Fields:
    peer = _waiting.pop(call.args["number"], None)
    if peer is None:
        raise Refusal("not_found", "no such connection")
    return await tunnels.join(call, peer)


def listen(roles: list[str]) -> None:
    with users.ActingAs(users.ROOT):
        if not _listeners:
            with open("/etc/resolv.conf", "wb") as file:
                file.write(b"nameserver 127.0.0.1\n")
        for role in roles:
            if role not in _listeners:
                _listeners[role] = netns.listen(role)
                _listeners[role].setblocking(False)


def _drop_waiting() -> None:
    while _waiting:
        _waiting.popitem()[1].close()


def _take(role: str) -> tuple[_socket.socket, int, bytes]:
    listener, port, address = _listeners[role], 0, bytes(4)
    if role == "dns-udp":
        query, sender = listener.recvfrom(4096)
        ours, peer = _socket.socketpair()
        loop.Task(_answer_datagram(listener, query, sender, ours))
    else:
        peer = _socket.socket(fileno=listener._accept()[0])  # type: ignore[attr-defined]
    if role == "redirect":
        try:
            port, address = struct.unpack_from("!2xH4s", peer.getsockopt(_socket.SOL_IP, _SO_ORIGINAL_DST, 16))
        except OSError:
            peer.close()
            raise
    peer.setblocking(False)
    return peer, port, address


async def _answer_datagram(listener: _socket.socket, query: bytes, sender: object, stream: _socket.socket) -> None:
    """The query travels as it would over TCP."""
    try:
        stream.sendall(len(query).to_bytes(2) + query)
        stream.shutdown(_socket.SHUT_WR)
        reply = b""
        while await loop.readable(stream.fileno(), _DNS_TIMEOUT) and (data := os.read(stream.fileno(), 1 << 16)):
            reply += data
        if reply:
            listener.sendto(reply[2:], sender)  # type: ignore[call-overload]
    except OSError:
        pass
    finally:
        loop.close(stream.detach())
