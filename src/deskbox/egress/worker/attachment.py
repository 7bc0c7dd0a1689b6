"""Accepts one box's connections and DNS queries, from its listening sockets or through its guest."""

import asyncio
import contextlib
import ipaddress
import os
import socket
import struct
from collections.abc import Coroutine
from typing import Any

from ...base import workers
from ...base.tasks import cancel_all
from ...guest.shared.protocol import PENDING_CONNECTION, GuestError
from ...guest.shared.requests import EGRESS_CARRY, EGRESS_WATCH
from ...transport import Link, LinkLostError, Stream
from ...transport.streams import stream_over
from ..streams import relay, reset
from . import proxy, resolver
from .firewall import DeniedError, Firewall
from .relay import serve_redirected

# Connections and queries that one box may have open. More are refused.
MAX_OPEN = 1024
_SO_ORIGINAL_DST = 80
_DNS_IDLE_TIMEOUT = 30


class BoxTraffic:
    """One box's open connections. Each listener has a role: redirect, proxy, dns-tcp, dns-udp or a host port."""

    def __init__(self, firewall: Firewall, roles: list[str]) -> None:
        self.firewall = firewall
        self._roles = roles
        self._open: set[asyncio.Task[None]] = set()

    async def serve_listeners(self, box_ended: int, fds: list[int]) -> None:
        listeners = [socket.socket(fileno=fd) for fd in fds]
        accepting = [asyncio.create_task(self._listen(*pair)) for pair in zip(self._roles, listeners, strict=True)]
        try:
            await workers.readable(box_ended)
        finally:
            os.close(box_ended)
            await cancel_all(*accepting, *self._open)
            for listener in listeners:
                listener.close()

    async def serve_guest(self, fd: int) -> None:
        """Serves the connections that the guest accepts, until the stream to it ends."""
        link = await Link.over(socket.socket(fileno=fd), lambda _: None)
        try:
            with contextlib.suppress(GuestError, LinkLostError, IndexError):
                watch = link.open(EGRESS_WATCH(roles=self._roles), None)
                buffer = b""
                while data := await watch.receive():
                    buffer += data
                    complete = len(buffer) - len(buffer) % PENDING_CONNECTION.size
                    for number, index, port, address in PENDING_CONNECTION.iter_unpack(buffer[:complete]):
                        if len(self._open) < MAX_OPEN:
                            self._start(self._serve_relayed(link, number, self._roles[index], address, port))
                        else:
                            link.open(EGRESS_CARRY(number=number), None).cancel()
                    buffer = buffer[complete:]
        finally:
            link.close()
            await cancel_all(*self._open)

    async def _serve_relayed(self, link: Link, number: int, role: str, address: bytes, port: int) -> None:
        with contextlib.suppress(GuestError, LinkLostError):
            inside = await stream_over(link.open(EGRESS_CARRY(number=number), None))
            await self._dispatch(inside, role, address, port)

    async def _listen(self, role: str, listener: socket.socket) -> None:
        listener.setblocking(False)
        while True:
            await workers.readable(listener.fileno())
            try:
                if role == "dns-udp":
                    query = listener.recvfrom(4096)
                    if len(self._open) < MAX_OPEN:
                        self._start(self._dns_datagram(listener, *query))
                elif len(self._open) < MAX_OPEN:
                    self._start(self._serve_accepted(listener.accept()[0], role))
                else:
                    listener.accept()[0].close()
            except OSError:
                await asyncio.sleep(0.05)  # out of descriptors, most likely, and the socket stays readable

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._open.add(task)
        task.add_done_callback(self._open.discard)

    async def _serve_accepted(self, connection: socket.socket, role: str) -> None:
        port, address = 0, bytes(4)
        if role == "redirect":
            with contextlib.suppress(OSError):  # it was not redirected, and the firewall refuses this address
                port, address = struct.unpack_from("!2xH4s", connection.getsockopt(socket.SOL_IP, _SO_ORIGINAL_DST, 16))
        await self._dispatch(await asyncio.open_connection(sock=connection), role, address, port)

    async def _dispatch(self, inside: Stream, role: str, packed_address: bytes, port: int) -> None:
        try:
            if role == "redirect":
                await serve_redirected(self.firewall, inside, ipaddress.IPv4Address(packed_address), port)
            elif role == "proxy":
                await proxy.serve(self.firewall, inside)
            elif role in ("dns-tcp", "dns-udp"):
                await self._dns_stream(inside, datagram=role == "dns-udp")
            else:
                await relay(inside, await self.firewall.connect_to_host_port(int(role)))
        except (OSError, EOFError, DeniedError, asyncio.LimitOverrunError):
            reset(inside[1])
        except asyncio.CancelledError:  # a clean close would look like a completed download
            reset(inside[1])
            raise
        finally:
            inside[1].close()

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
