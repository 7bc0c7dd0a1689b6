"""Connects to a host while the box's `connect` is held, and pairs the result with the connection that follows."""

import asyncio
import contextlib
import errno
import functools
import socket
from collections.abc import Awaitable, Callable

from .box_sockets import BoxSockets
from .connections import Connection, Connections
from .firewall import DeniedError
from .handshakes import Flow, HandshakeQueue

# A released handshake ends at once, unless the listener's backlog is full.
_ACCEPT_TIMEOUT = 10

Serve = Callable[[Connection, socket.socket], Awaitable[None]]
Dial = Callable[[Flow, contextlib.ExitStack], Awaitable[Serve]]
"""Connects to a flow's host, and returns what serves the box's connection. The stack ends with that connection."""


class Dialer:
    def __init__(self, queue: HandshakeQueue, sockets: BoxSockets, connections: Connections, dial: Dial) -> None:
        self.queue = queue
        self._sockets, self._connections, self._dial = sockets, connections, dial
        self._held: dict[Flow, int] = {}
        self._released: dict[tuple[bytes, int], dict[Flow, asyncio.Future[socket.socket]]] = {}

    def take_packet(self) -> None:
        """Handles the next packet in the queue. Raises BlockingIOError if there is none."""
        if not (received := self.queue.receive()):
            return
        packet, flow = received
        if flow in self._held:  # sent again, because the host is slow to answer
            self.queue.drop(packet)
        elif flow in self._released.get((flow.address, flow.port), ()):
            self.queue.release(packet)
        elif connection := self._connections.start(functools.partial(self._serve, flow, packet), is_query=False):
            self._held[flow] = packet
            connection.is_abandoned = lambda: self._sockets.is_gone(flow)
            connection.task.add_done_callback(lambda _: self._answer(flow, packet, self.queue.refuse))
        else:
            self.queue.refuse(packet)

    def claim(self, accepted: socket.socket, flow: Flow) -> bool:
        """Hands an accepted connection to the task that dialled for it. Returns False if there is none.

        NAT changes a source port that is in use towards another host. Any task with the same destination will do then.
        """
        released = self._released.get((flow.address, flow.port), {})
        while released:
            waiting = released.pop(flow if flow in released else next(iter(released)))
            if not waiting.done():
                waiting.set_result(accepted)
                return True
        return False

    async def _serve(self, flow: Flow, packet: int, connection: Connection) -> None:
        with contextlib.ExitStack() as stack:
            try:
                serve = await self._dial(flow, stack)
            except DeniedError:
                self._answer(flow, packet, self.queue.refuse)
            except TimeoutError:  # the box tries again, and gives up when its own kernel would
                self._answer(flow, packet, self.queue.drop)
            except OSError as error:
                code = errno.ECONNREFUSED if isinstance(error, ConnectionError) else error.errno
                self._answer(flow, packet, functools.partial(self.queue.refuse, code=code))
            else:
                if accepted := await self._accepted(flow, packet):
                    await serve(connection, accepted)

    async def _accepted(self, flow: Flow, packet: int) -> socket.socket | None:
        destination = flow.address, flow.port
        waiting: asyncio.Future[socket.socket] = asyncio.get_running_loop().create_future()
        self._released.setdefault(destination, {})[flow] = waiting
        self._answer(flow, packet, self.queue.release)
        try:
            async with asyncio.timeout(_ACCEPT_TIMEOUT):
                return await waiting
        except BaseException as error:
            if waiting.done() and not waiting.cancelled():
                waiting.result().close()
            if isinstance(error, TimeoutError):
                return None
            raise
        finally:
            released = self._released.get(destination, {})
            if released.get(flow) is waiting:
                del released[flow]
            if not released:
                self._released.pop(destination, None)

    def _answer(self, flow: Flow, packet: int, verdict: Callable[[int], None]) -> None:
        if self._held.get(flow) == packet:
            verdict(self._held.pop(flow))
