"""A pod's mutual TLS server, on its TCP port and on the Unix socket that the relay uses."""

from __future__ import annotations

import _socket
import os
import time

from ..shared.locations import GUEST_KEY_FILE, GUEST_SOCKET, SERVER_CERT_FILE, TLS_DIR, TLS_PORT
from . import loop

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ssl
    from collections.abc import Callable, Coroutine

_HANDSHAKE_TIMEOUT = 20
_MAX_HANDSHAKES = 64
_READ_SIZE = 96 << 10


class TlsServer:
    """Terminates TLS. `backends` maps each server name (SNI) to a function that connects to its backend."""

    def __init__(self, backends: dict[str, Callable[[], _socket.socket]]) -> None:
        os.environ["OPENSSL_CONF"] = os.devnull  # the image's would load the image's libraries
        import ssl

        self._backends = backends
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._context.minimum_version, self._context.num_tickets = ssl.TLSVersion.TLSv1_3, 0
        self._context.verify_mode = ssl.CERT_REQUIRED
        self._context.load_cert_chain(f"{TLS_DIR}/{GUEST_KEY_FILE}")
        self._context.load_verify_locations(f"{TLS_DIR}/{SERVER_CERT_FILE}")
        self._context.sni_callback = lambda tls, name, _: setattr(tls, "requested_name", name)
        self._handshaking: dict[loop.Task, None] = {}
        self._authenticated: set[loop.Task] = set()
        for listener in (_listen_tcp(), loop.listen_at(GUEST_SOCKET)):
            loop.on_connection(listener, self._accept)

    def disconnect_all(self) -> None:
        for task in self._authenticated:
            task.cancel()

    def _accept(self, fd: int) -> None:
        peer = _socket.socket(fileno=fd)
        if len(self._handshaking) >= _MAX_HANDSHAKES:  # drop the oldest, so that idle peers cannot keep the server out
            del self._handshaking[oldest := next(iter(self._handshaking))]
            oldest.cancel()
        self._handshaking[loop.Task(self._serve(peer))] = None

    async def _serve(self, peer: _socket.socket) -> None:
        task, backend = loop.Task.current, None
        try:
            peer.setblocking(False)
            if peer.family != _socket.AF_UNIX:
                peer.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
                peer.setsockopt(_socket.SOL_SOCKET, _socket.SO_KEEPALIVE, 1)
            session = _Session(self._context, peer.fileno())
            name = await session.handshake()
            self._handshaking.pop(task, None)
            self._authenticated.add(task)
            if name in self._backends:
                backend = self._backends[name]()
                backend.setblocking(False)
                await _until_one_ends(session.inward(backend.fileno()), session.outward(backend.fileno()))
        except OSError:  # this includes every TLS error
            pass
        finally:
            self._handshaking.pop(task, None)
            self._authenticated.discard(task)
            for each in filter(None, (peer, backend)):
                loop.close(each.detach())


class _Session:
    def __init__(self, context: ssl.SSLContext, fd: int) -> None:
        import ssl

        self._fd, self._incoming, self._outgoing = fd, ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        self._needs_more = ssl.SSLWantReadError

    async def handshake(self) -> str:
        """Completes the handshake, and returns the server name that the client asked for."""
        deadline = time.monotonic() + _HANDSHAKE_TIMEOUT
        while True:
            try:
                self._tls.do_handshake()
                return getattr(self._tls, "requested_name", None) or ""
            except self._needs_more:
                await loop.write(self._fd, self._outgoing.read(), _HANDSHAKE_TIMEOUT, loop.system_clock)
            left = deadline - time.monotonic()
            if left < 0 or not await loop.readable(self._fd, left, loop.system_clock):
                raise TimeoutError
            await self._receive()

    async def inward(self, backend: int) -> None:
        while True:
            pieces = []
            try:
                while piece := self._tls.read(_READ_SIZE):
                    pieces.append(piece)
                return
            except self._needs_more:
                await loop.write(backend, b"".join(pieces))
            await self._receive()

    async def outward(self, backend: int) -> None:
        while data := await loop.read(backend, _READ_SIZE):
            self._tls.write(data)
            await loop.write(self._fd, self._outgoing.read())

    async def _receive(self) -> None:
        if not (data := await loop.read(self._fd, _READ_SIZE)):
            raise ConnectionResetError
        self._incoming.write(data)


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


def _listen_tcp() -> _socket.socket:
    try:
        listener = _socket.socket(_socket.AF_INET6)
        listener.setsockopt(_socket.IPPROTO_IPV6, _socket.IPV6_V6ONLY, 0)
        listener.bind(("::", TLS_PORT))
    except OSError:  # a kernel without IPv6
        listener = _socket.socket(_socket.AF_INET)
        listener.bind(("", TLS_PORT))
    listener.listen(128)
    return listener
