"""The `tunnel` request: a byte stream to a port or a Unix socket in the box."""

from __future__ import annotations

import _socket
import errno
import os
import struct

from ..core import loop
from ..shared.protocol import GuestError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..core.connection import Call, Fields
    from ..shared import requests

_CONNECT_TIMEOUT = 10
_READ_SIZE = 96 << 10


async def tunnel(call: Call, args: requests.Tunnel) -> Fields:
    return await join(call, await _connect(args))


async def join(call: Call, peer: _socket.socket) -> Fields:
    """Sends one byte, then copies both ways until both have ended. A cancel or a broken side resets the peer."""
    ended = []

    async def forward() -> None:
        try:
            while data := await call.receive():
                await loop.write(peer.fileno(), data)
            peer.shutdown(_socket.SHUT_WR)
        except OSError:  # the reading half reports it
            pass
        finally:
            ended.append(True)
            call.changed.notify()

    forwarding = loop.Task(forward())
    try:
        await call.send(b"\0")
        while data := await loop.read(peer.fileno(), _READ_SIZE):
            await call.send(data)
        call.end()
        await call.changed.until(lambda: ended)
    except BaseException:
        peer.setsockopt(_socket.SOL_SOCKET, _socket.SO_LINGER, struct.pack("ii", 1, 0))
        raise
    finally:
        forwarding.cancel()
        try:
            await call.changed.until(lambda: ended)
        finally:
            loop.close(peer.detach())
    return {}


async def _connect(args: requests.Tunnel) -> _socket.socket:
    targets: list[tuple[int, str | tuple[str, int]]]
    if "path" in args:
        targets = [(_socket.AF_UNIX, args["path"])]
    else:
        targets = [(_socket.AF_INET, ("127.0.0.1", args["port"])), (_socket.AF_INET6, ("::1", args["port"]))]
    failures = []
    for family, address in targets:
        try:
            peer = _socket.socket(family, _socket.SOCK_STREAM)
        except OSError:
            continue
        peer.setblocking(False)
        status = peer.connect_ex(address)
        if status == errno.EINPROGRESS:
            ready = await loop.writable(peer.fileno(), _CONNECT_TIMEOUT)
            status = peer.getsockopt(_socket.SOL_SOCKET, _socket.SO_ERROR) if ready else errno.ETIMEDOUT
        if status == 0:
            return peer
        peer.close()
        failures.append(os.strerror(status))
    raise GuestError("not_listening", "".join(failures[:1]))
