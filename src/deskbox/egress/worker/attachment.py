"""Accepts one box's connections and DNS queries, from its listening sockets or through its guest."""

import asyncio
import contextlib
import functools
import ipaddress
import os
import socket
import struct

from ...base import workers
from ...base.tasks import cancel_all
from ...guest.shared import netns
from ...guest.shared.protocol import ABANDONED, MAX_CONNECTIONS, MAX_QUERIES, PENDING_CONNECTION, GuestError
from ...guest.shared.requests import EGRESS_CARRY, EGRESS_WATCH
from ...transport import Link, LinkLostError, Stream
from ...transport.streams import stream_over
from ..streams import relay
from . import proxy, resolver
from .connections import Connection, Connections, SharedSlots, writer_for
from .firewall import DeniedError, Firewall
from .relay import serve_redirected

_SO_ORIGINAL_DST = 80
_DNS_ROLES = ("dns-tcp", "dns-udp")
_DNS_IDLE_TIMEOUT = 30
_MAX_BATCH = 256


class BoxTraffic:
    """One box's traffic. Each listener has a role: redirect, proxy, dns-tcp, dns-udp or a host port."""

    def __init__(self, firewall: Firewall, roles: list[str], slots: SharedSlots) -> None:
        self.firewall = firewall
        self.connections = Connections(slots, firewall.report_limit)
        self._roles = roles
        self._relayed: dict[int, Connection] = {}

    async def serve_listeners(self, box_ended: int, fds: list[int]) -> None:
        listeners = [socket.socket(fileno=fd) for fd in fds]
        accepting = [asyncio.create_task(self._listen(*pair)) for pair in zip(self._roles, listeners, strict=True)]
        try:
            await workers.readable(box_ended)
        finally:
            os.close(box_ended)
            await cancel_all(*accepting)
            await self.connections.close()
            for listener in listeners:
                listener.close()

    async def serve_guest(self, fd: int) -> None:
        """Serves the connections that the guest accepts, until the stream to it ends."""
        link = await Link.over(socket.socket(fileno=fd), lambda _: None)
        link.max_channels = 2 * (MAX_CONNECTIONS + MAX_QUERIES)  # a refusal takes one too, for a moment
        try:
            with contextlib.suppress(GuestError, LinkLostError, IndexError):
                watch = link.open(EGRESS_WATCH(roles=self._roles), None)
                buffer = b""
                while data := await watch.receive():
                    buffer += data
                    complete = len(buffer) - len(buffer) % PENDING_CONNECTION.size
                    for number, index, port, address in PENDING_CONNECTION.iter_unpack(buffer[:complete]):
                        if index != ABANDONED:
                            self._accept_relayed(link, number, self._roles[index], address, port)
                        elif number in self._relayed:
                            self._relayed[number].is_abandoned = lambda: True
                    buffer = buffer[complete:]
        finally:
            link.close()
            await self.connections.close()

    def _accept_relayed(self, link: Link, number: int, role: str, address: bytes, port: int) -> None:
        channel = link.open(EGRESS_CARRY(number=number), None)

        async def serve(connection: Connection) -> None:
            with contextlib.suppress(GuestError, LinkLostError):
                _, writer = await stream_over(channel, connection.from_box)
                await self._dispatch(connection, writer, role, address, port)

        if connection := self.connections.start(serve, is_query=role in _DNS_ROLES):
            self._relayed[number] = connection
            connection.backlog, connection.is_abandoned = lambda: channel.backlog, lambda: channel.is_answered
            connection.task.add_done_callback(lambda _: self._relayed.pop(number, None))
        else:
            channel.cancel()

    async def _listen(self, role: str, listener: socket.socket) -> None:
        listener.setblocking(False)
        while True:
            await workers.readable(listener.fileno())
            try:
                for _ in range(_MAX_BATCH):
                    self._accept(role, listener)
            except BlockingIOError:
                pass
            except OSError:
                await asyncio.sleep(0.05)  # out of descriptors, most likely, and the socket stays readable

    def _accept(self, role: str, listener: socket.socket) -> None:
        if role == "dns-udp":
            query = listener.recvfrom(4096)
            self.connections.start(lambda _: self._dns_datagram(listener, *query), is_query=True)
            return
        accepted = listener.accept()[0]
        if not self.connections.start(functools.partial(self._serve, accepted, role), is_query=role in _DNS_ROLES):
            accepted.close()

    async def _serve(self, accepted: socket.socket, role: str, connection: Connection) -> None:
        port, address = 0, bytes(4)
        if role == "redirect":
            with contextlib.suppress(OSError):  # it was not redirected, and the firewall refuses this address
                port, address = struct.unpack_from("!2xH4s", accepted.getsockopt(socket.SOL_IP, _SO_ORIGINAL_DST, 16))
        netns.keep_alive(accepted)
        connection.is_abandoned = lambda: netns.is_closed(accepted)
        await self._dispatch(connection, await writer_for(connection.from_box, sock=accepted), role, address, port)

    async def _dispatch(
        self, connection: Connection, writer: asyncio.StreamWriter, role: str, packed_address: bytes, port: int
    ) -> None:
        connection.to_box, inside = writer, (connection.from_box, writer)
        try:
            if role == "redirect":
                await serve_redirected(self.firewall, inside, ipaddress.IPv4Address(packed_address), port)
            elif role == "proxy":
                await proxy.serve(self.firewall, inside)
            elif role in _DNS_ROLES:
                await self._dns_stream(inside, datagram=role == "dns-udp")
            else:
                await relay(inside, await self.firewall.connect_to_host_port(int(role)))
        except (OSError, EOFError, DeniedError, asyncio.LimitOverrunError):
            connection.abort()

    async def _dns_datagram(self, listener: socket.socket, query: bytes, sender: tuple[str, int]) -> None:
        if reply := await resolver.answer(self.firewall, query, datagram=True):
            with contextlib.suppress(OSError):
                listener.sendto(reply, sender)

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
