"""The `egress.*` requests: the guest relays a box's traffic when its sockets cannot be passed to the egress worker.

Nothing is decided here. The worker checks each connection, whatever the guest says of it.
"""

from __future__ import annotations

import _socket
import errno
import os
import struct

from ..core import loop, users
from ..shared import netns
from ..shared.protocol import ABANDONED, MAX_CONNECTIONS, MAX_QUERIES, PENDING_CONNECTION, GuestError
from . import tunnels

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from ..core.connection import Call, Fields
    from ..shared import requests

_SO_ORIGINAL_DST = 80
_MAX_PENDING = MAX_CONNECTIONS + MAX_QUERIES
_CHECK_INTERVAL = 2
_MAX_BATCH = 256
_DNS_TIMEOUT = 30

_listeners: dict[str, _socket.socket] = {}
_busy: list[str] = []
_pending: dict[int, _socket.socket] = {}
_carried: dict[int, _socket.socket] = {}
_carrying = loop.Condition()
_numbers = iter(range(1, 1 << 32))
_watcher: Call | None = None


async def watch(call: Call, args: requests.EgressWatch) -> Fields:
    """Streams a PENDING_CONNECTION for each new or abandoned connection, until another watch takes over.

    The reply then lists the host ports of that watch which are `busy`, as a program in the box has them.
    """
    global _watcher
    roles, records = args["roles"], bytearray()
    for role in _listeners.keys() - roles:
        loop.close(_listeners.pop(role).detach())
    listen(roles)
    _busy[:] = [role for role in roles if role not in _listeners]
    before, _watcher = _watcher, call
    if before:
        before.changed.notify()
    if not (before and before.connection is call.connection):  # the same worker still asks for those that it was sent
        _drop_pending()

    def accept(index: int) -> None:
        for _ in range(_MAX_BATCH):
            try:
                peer, port, address = _accept(roles[index])
            except OSError:
                return
            if len(_pending) < _MAX_PENDING:
                _pending[number := next(_numbers)] = peer
                records.extend(PENDING_CONNECTION.pack(number, index, port, address))
                call.changed.notify()
            else:
                peer.close()

    async def report_abandoned() -> None:
        while await _carrying.until(lambda: _carried):
            await loop.sleep(_CHECK_INTERVAL)
            for number in [number for number, peer in _carried.items() if netns.is_closed(peer)]:
                del _carried[number]
                records.extend(PENDING_CONNECTION.pack(number, ABANDONED, 0, bytes(4)))
                call.changed.notify()

    reporting = loop.Task(report_abandoned())
    for index, role in enumerate(roles):
        if role in _listeners:
            loop.on_readable(_listeners[role].fileno(), lambda index=index: accept(index))  # type: ignore[misc]
    try:
        while await call.changed.until(lambda: records or _watcher is not call) and records:
            batch = bytes(records)
            records.clear()
            await call.send(batch)
    finally:
        reporting.cancel()
        if _watcher is call:  # connections queue up until the next call
            for listener in _listeners.values():
                loop.on_readable(listener.fileno(), None)
            _drop_pending()
    return {"busy": _busy}


async def carry(call: Call, args: requests.EgressCarry) -> Fields:
    peer = _pending.pop(args["number"], None)
    if peer is None:
        raise GuestError("not_found", "no such connection")
    if peer.family != _socket.AF_UNIX:
        netns.keep_alive(peer)
        _carried[args["number"]] = peer
        _carrying.notify()
    try:
        return await tunnels.join(call, peer)
    finally:
        _carried.pop(args["number"], None)


def listen(roles: Sequence[str]) -> None:
    with users.ActingAs(users.ROOT):
        if not _listeners:
            with open("/etc/resolv.conf", "wb") as file:
                file.write(b"nameserver 127.0.0.1\n")
        for role in roles:
            if role not in _listeners:
                try:
                    _listeners[role] = netns.listen(role)
                except OSError as error:
                    if role.isdigit() and error.errno == errno.EADDRINUSE:
                        continue
                    raise
                _listeners[role].setblocking(False)


def _drop_pending() -> None:
    while _pending:
        _pending.popitem()[1].close()


def _accept(role: str) -> tuple[_socket.socket, int, bytes]:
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
    """Relays a UDP query in the framing of DNS over TCP."""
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
