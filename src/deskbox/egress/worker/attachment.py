"""Accepts one box's connections and DNS queries, from its listening sockets or through its guest."""

import asyncio
import contextlib
import functools
import ipaddress
import os
import socket
import struct
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable

from ...base import workers
from ...base.tasks import cancel_all
from ...guest.shared import netns
from ...guest.shared.protocol import ABANDONED, MAX_CONNECTIONS, MAX_QUERIES, PENDING_CONNECTION, GuestError
from ...guest.shared.requests import EGRESS_CARRY, EGRESS_WATCH
from ...transport import Link, LinkLostError, Stream
from ...transport.streams import stream_over
from ..streams import relay
from . import proxy, resolver
from .box_sockets import BoxSockets
from .connections import Connection, Connections, SharedSlots, writer_for
from .dialer import Dialer, Serve
from .firewall import DeniedError, Firewall
from .handshakes import Flow, HandshakeQueue
from .relay import Redirected

_SO_ORIGINAL_DST = 80
_DNS_ROLES = ("dns-tcp", "dns-udp")
_DNS_IDLE_TIMEOUT = 30
_MAX_BATCH = 256
_LOOPBACK = socket.inet_aton("127.0.0.1")

_Handler = Callable[[Stream], Awaitable[None]]


class BoxTraffic(ABC):
    """One box's traffic. Each listener has a role: redirect, proxy, dns-tcp, dns-udp or a host port."""

    def __init__(self, firewall: Firewall, slots: SharedSlots) -> None:
        self.firewall = firewall
        self.connections = Connections(slots, firewall.report_limit)

    @abstractmethod
    async def serve(self) -> None:
        """Serves the box until it ends."""

    @abstractmethod
    async def set_roles(self, roles: list[str], added: dict[str, int]) -> list[str]:
        """Closes all other listeners, and takes over those in `added`. Returns the roles that still have none."""

    async def _dispatch(self, role: str, address: bytes, port: int, inside: Stream) -> None:
        if role == "redirect":
            redirected = Redirected(self.firewall, ipaddress.IPv4Address(address), port)
            try:
                await redirected.serve(inside)
            finally:
                redirected.record()
        elif role == "proxy":
            await proxy.serve(self.firewall, inside)
        elif role in _DNS_ROLES:
            await self._dns_stream(inside, datagram=role == "dns-udp")
        else:
            await relay(inside, await self.firewall.connect_to_host_port(int(role)))

    async def _dns_stream(self, inside: Stream, datagram: bool) -> None:
        reader, writer = inside
        with contextlib.suppress(asyncio.IncompleteReadError):
            while True:
                async with asyncio.timeout(_DNS_IDLE_TIMEOUT):
                    query = await reader.readexactly(int.from_bytes(await reader.readexactly(2)))
                    reply = await resolver.answer(self.firewall, query, datagram=datagram)
                    if reply is None or writer.is_closing():
                        return
                    writer.write(len(reply).to_bytes(2) + reply)
                    await writer.drain()


class ListenerTraffic(BoxTraffic):
    """The traffic of a box whose listening sockets the worker has. `box_ended` becomes readable when it ends."""

    def __init__(self, firewall: Firewall, slots: SharedSlots, box_ended: int, listeners: dict[str, int]) -> None:
        super().__init__(firewall, slots)
        self._box_ended = box_ended
        self._listeners: dict[str, socket.socket] = {}
        self._accepting: dict[str, asyncio.Task[None]] = {}
        self._sockets: BoxSockets | None = None
        self._dialer: Dialer | None = None
        self._adopt(listeners)
        channels = [self._listeners.get(role) for role in netns.NETLINK_ROLES]
        netfilter, diagnostics = (each if each and each.family != socket.AF_UNIX else None for each in channels)
        if netfilter and diagnostics:
            self._sockets = BoxSockets(diagnostics)
            self._dialer = Dialer(HandshakeQueue(netfilter), self._sockets, self.connections, self._dial)

    async def serve(self) -> None:
        try:
            self._start_accepting()
            await workers.readable(self._box_ended)
        finally:
            os.close(self._box_ended)
            await cancel_all(*self._accepting.values())
            await self.connections.close()
            while self._listeners:
                self._listeners.popitem()[1].close()

    async def set_roles(self, roles: list[str], added: dict[str, int]) -> list[str]:
        self._adopt(added)
        unwanted = [self._listeners.pop(role) for role in self._listeners.keys() - roles]
        try:
            await cancel_all(*(self._accepting.pop(role) for role in self._accepting.keys() - roles))
        finally:
            for listener in unwanted:
                listener.close()
        self._start_accepting()
        return [role for role in roles if role not in self._listeners]

    def _adopt(self, listeners: dict[str, int]) -> None:
        for role, fd in listeners.items():
            self._listeners[role] = socket.socket(fileno=fd)
            self._listeners[role].setblocking(False)

    def _start_accepting(self) -> None:
        if self._dialer:
            self._dialer.queue.hold(map(int, filter(str.isdigit, self._listeners)))
        for role in self._listeners.keys() - self._accepting.keys():
            listener = self._listeners[role]
            if role not in netns.NETLINK_ROLES:
                accept = functools.partial(self._accept, role, listener)
                self._accepting[role] = asyncio.create_task(_whenever_readable(listener, accept))
            elif role == "netfilter" and self._dialer:
                self._accepting[role] = asyncio.create_task(_whenever_readable(listener, self._dialer.take_packet))

    def _accept(self, role: str, listener: socket.socket) -> None:
        if role == "dns-udp":
            query = listener.recvfrom(4096)
            self.connections.start(lambda _: self._dns_datagram(listener, *query), is_query=True)
            return
        accepted, (source, source_port) = listener.accept()
        flow = Flow(socket.inet_aton(source), source_port, *_destination(role, accepted))
        if self._dialer and self._dialer.claim(accepted, flow):
            return
        handle = functools.partial(self._dispatch, role, flow.address, flow.port)
        serve = functools.partial(self._serve, flow, handle, accepted=accepted)
        if not self.connections.start(serve, is_query=role in _DNS_ROLES):
            accepted.close()

    async def _dial(self, flow: Flow, stack: contextlib.ExitStack) -> Serve:
        if flow.address == _LOOPBACK:
            outside = await self.firewall.connect_to_host_port(flow.port)
            return functools.partial(self._serve, flow, lambda inside: relay(inside, outside))
        redirected = Redirected(self.firewall, ipaddress.IPv4Address(flow.address), flow.port)
        stack.callback(redirected.record)
        await redirected.dial_early()
        return functools.partial(self._serve, flow, redirected.serve)

    async def _serve(self, flow: Flow, handle: _Handler, connection: Connection, accepted: socket.socket) -> None:
        netns.keep_alive(accepted)
        connection.is_abandoned = lambda: netns.is_closed(accepted)
        if self._sockets and self._sockets.is_supported:
            connection.next_probe = functools.partial(self._sockets.next_probe, flow)
        await _handle(connection, await writer_for(connection.from_box, sock=accepted), handle)

    async def _dns_datagram(self, listener: socket.socket, query: bytes, sender: tuple[str, int]) -> None:
        if reply := await resolver.answer(self.firewall, query, datagram=True):
            with contextlib.suppress(OSError):
                listener.sendto(reply, sender)


class RelayedTraffic(BoxTraffic):
    """The traffic of a box whose guest accepts the connections. `fd` is a stream to that guest."""

    _link: Link
    _watching: asyncio.Task[list[str]]

    def __init__(self, firewall: Firewall, slots: SharedSlots, fd: int, roles: list[str]) -> None:
        super().__init__(firewall, slots)
        self._fd, self._roles = fd, roles
        self._relayed: dict[int, Connection] = {}
        self._watches: set[asyncio.Task[list[str]]] = set()
        self._is_linked = asyncio.Event()

    async def serve(self) -> None:
        self._link = await Link.over(socket.socket(fileno=self._fd), lambda _: None)
        self._link.max_channels = 2 * (MAX_CONNECTIONS + MAX_QUERIES)  # a refusal takes one too, for a moment
        self._start_watching()
        self._is_linked.set()
        try:
            while not self._watching.done():
                await asyncio.wait([self._watching])
        finally:
            self._link.close()
            await cancel_all(*self._watches)
            await self.connections.close()

    async def set_roles(self, roles: list[str], added: dict[str, int]) -> list[str]:
        await self._is_linked.wait()
        before, earlier_roles, self._roles = self._watching, self._roles, roles
        self._start_watching()
        attempt = self._watching
        await asyncio.wait([before, attempt], return_when=asyncio.FIRST_COMPLETED)
        if before.done():
            return [role for role in roles if role in before.result()]
        if self._watching is attempt:  # the guest refused, which must not end the box's other traffic
            self._watching, self._roles = before, earlier_roles
        return [role for role in roles if role not in earlier_roles]

    def _start_watching(self) -> None:
        self._watching = asyncio.create_task(self._watch(self._roles))
        self._watches.add(self._watching)
        self._watching.add_done_callback(self._watches.discard)

    async def _watch(self, roles: list[str]) -> list[str]:
        """Serves connections until the next watch takes over. Returns the roles that the guest could not give that."""
        with contextlib.suppress(GuestError, LinkLostError, IndexError):
            watch = self._link.open(EGRESS_WATCH(roles=roles), None)
            buffer = b""
            while data := await watch.receive():
                buffer += data
                complete = len(buffer) - len(buffer) % PENDING_CONNECTION.size
                for number, index, port, address in PENDING_CONNECTION.iter_unpack(buffer[:complete]):
                    if index != ABANDONED:
                        self._accept(number, roles[index], address, port)
                    elif number in self._relayed:
                        self._relayed[number].is_abandoned = lambda: True
                buffer = buffer[complete:]
            if isinstance(busy := (await watch.result())[0].get("busy"), list):
                return busy
        return []

    def _accept(self, number: int, role: str, address: bytes, port: int) -> None:
        channel = self._link.open(EGRESS_CARRY(number=number), None)

        async def serve(connection: Connection) -> None:
            with contextlib.suppress(GuestError, LinkLostError):
                _, writer = await stream_over(channel, connection.from_box)
                await _handle(connection, writer, functools.partial(self._dispatch, role, address, port))

        if connection := self.connections.start(serve, is_query=role in _DNS_ROLES):
            self._relayed[number] = connection
            connection.backlog, connection.is_abandoned = lambda: channel.backlog, lambda: channel.is_answered
            connection.task.add_done_callback(lambda _: self._relayed.pop(number, None))
        else:
            channel.cancel()


async def _handle(connection: Connection, writer: asyncio.StreamWriter, handle: _Handler) -> None:
    connection.to_box = writer
    try:
        await handle((connection.from_box, writer))
    except (OSError, EOFError, DeniedError, asyncio.LimitOverrunError):
        connection.abort()


async def _whenever_readable(listener: socket.socket, take: Callable[[], None]) -> None:
    while True:
        await workers.readable(listener.fileno())
        try:
            for _ in range(_MAX_BATCH):
                take()
        except BlockingIOError:
            pass
        except OSError:
            await asyncio.sleep(0.05)  # out of descriptors, most likely, and the socket stays readable


def _destination(role: str, accepted: socket.socket) -> tuple[bytes, int]:
    if role != "redirect":
        return _LOOPBACK, accepted.getsockname()[1]
    with contextlib.suppress(OSError):
        port, address = struct.unpack_from("!2xH4s", accepted.getsockopt(socket.SOL_IP, _SO_ORIGINAL_DST, 16))
        return address, port
    return bytes(4), 0  # it was not redirected, and the firewall refuses this address
