"""A pod's TCP port, and the socket that a relay uses. Both speak TLS, only with whoever has the pod's other key."""

from __future__ import annotations

import _socket
import os
import time

from ..shared.locations import GUEST_SOCKET
from . import loop

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ssl
    from collections.abc import Callable, Coroutine

PORT = 7447
KEYS = "/.deskbox-keys"
OWN_KEY, SERVERS_CERTIFICATE = "guest.pem", "server.crt"

_HANDSHAKE_TIMEOUT = 20
_MOST_STRANGERS = 64
_READ = 96 << 10


class Door:
    """`rooms` gives, for each host name that the server may ask for, a new connection to what is behind it."""

    def __init__(self, rooms: dict[str, Callable[[], _socket.socket]]) -> None:
        os.environ["OPENSSL_CONF"] = os.devnull  # the image's would load the image's libraries
        import ssl

        self._rooms = rooms
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._context.minimum_version, self._context.num_tickets = ssl.TLSVersion.TLSv1_3, 0
        self._context.verify_mode = ssl.CERT_REQUIRED
        self._context.load_cert_chain(f"{KEYS}/{OWN_KEY}")
        self._context.load_verify_locations(f"{KEYS}/{SERVERS_CERTIFICATE}")
        self._context.sni_callback = lambda tls, name, _: setattr(tls, "room", name)
        self._strangers: dict[loop.Task, None] = {}
        self._admitted: set[loop.Task] = set()
        for listener in (_listen_on_the_port(), listen_at(GUEST_SOCKET)):
            listener.setblocking(False)
            loop.on_readable(listener.fileno(), lambda listener=listener: self._accept(listener))  # type: ignore[misc]

    def hang_up(self) -> None:
        for task in self._admitted:
            task.cancel()

    def _accept(self, listener: _socket.socket) -> None:
        try:
            peer = _socket.socket(fileno=listener._accept()[0])  # type: ignore[attr-defined]
        except OSError:
            return
        if len(self._strangers) >= _MOST_STRANGERS:  # the oldest goes, so that idle ones cannot keep the server out
            del self._strangers[oldest := next(iter(self._strangers))]
            oldest.cancel()
        self._strangers[loop.Task(self._serve(peer))] = None

    async def _serve(self, peer: _socket.socket) -> None:
        task, room = loop.Task.current, None
        try:
            peer.setblocking(False)
            if peer.family != _socket.AF_UNIX:
                peer.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
                peer.setsockopt(_socket.SOL_SOCKET, _socket.SO_KEEPALIVE, 1)
            session = _Session(self._context, peer.fileno())
            name = await session.shake_hands()
            self._strangers.pop(task, None)
            self._admitted.add(task)
            if name in self._rooms:
                room = self._rooms[name]()
                room.setblocking(False)
                await _until_one_ends(session.inward(room.fileno()), session.outward(room.fileno()))
        except OSError:  # which every error of TLS is
            pass
        finally:
            self._strangers.pop(task, None)
            self._admitted.discard(task)
            for each in filter(None, (peer, room)):
                loop.close(each.detach())


class _Session:
    def __init__(self, context: ssl.SSLContext, fd: int) -> None:
        import ssl

        self._fd, self._arrived, self._leaving = fd, ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._arrived, self._leaving, server_side=True)
        self._needs_more = ssl.SSLWantReadError

    async def shake_hands(self) -> str:
        """Returns the host name that was asked for."""
        deadline = time.monotonic() + _HANDSHAKE_TIMEOUT
        while True:
            try:
                self._tls.do_handshake()
                return getattr(self._tls, "room", None) or ""
            except self._needs_more:
                await loop.write(self._fd, self._leaving.read(), _HANDSHAKE_TIMEOUT)
            if time.monotonic() > deadline or not await loop.readable(self._fd, deadline - time.monotonic()):
                raise TimeoutError
            await self._take()

    async def inward(self, room: int) -> None:
        while True:
            pieces = []
            try:
                while piece := self._tls.read(_READ):
                    pieces.append(piece)
                return
            except self._needs_more:
                await loop.write(room, b"".join(pieces))
            await self._take()

    async def outward(self, room: int) -> None:
        while data := await loop.read(room, _READ):
            self._tls.write(data)
            await loop.write(self._fd, self._leaving.read())

    async def _take(self) -> None:
        if not (data := await loop.read(self._fd, _READ)):
            raise ConnectionResetError
        self._arrived.write(data)


async def _until_one_ends(*directions: Coroutine[None, None, None]) -> None:
    ended, changed = [], loop.Condition()

    async def run(direction: Coroutine[None, None, None]) -> None:
        try:
            await direction
        except OSError:
            pass
        finally:
            ended.append(True)
            changed.notify()

    tasks = [loop.Task(run(direction)) for direction in directions]
    try:
        await changed.until(lambda: ended)
    finally:
        for task in tasks:
            task.cancel()
        await changed.until(lambda: len(ended) == len(tasks))


def listen_at(path: str) -> _socket.socket:
    listener = _socket.socket(_socket.AF_UNIX)
    listener.bind(path)
    os.chmod(path, 0o600)
    listener.listen(128)
    return listener


def _listen_on_the_port() -> _socket.socket:
    try:
        listener = _socket.socket(_socket.AF_INET6)
        listener.setsockopt(_socket.IPPROTO_IPV6, _socket.IPV6_V6ONLY, 0)
        listener.bind(("::", PORT))
    except OSError:  # a kernel without IPv6
        listener = _socket.socket(_socket.AF_INET)
        listener.bind(("", PORT))
    listener.listen(128)
    return listener
