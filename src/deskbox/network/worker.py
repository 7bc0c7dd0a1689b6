"""The egress worker. It is handed sockets that listen inside each box, and serves them from outside.

It outlives a crashed server, so that a download in a box does not notice, and ends when it has neither boxes nor a
server. Its arguments are the number of its control socket and the path of its log.
"""

import asyncio
import contextlib
import functools
import ipaddress
import logging.handlers
import os
import resource
import socket
import struct
import sys
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import uvloop

from .. import __version__, workers
from . import proxy, resolver
from .gate import DeniedError, Gate, Stream, log, relay, reset
from .policy import NetworkPolicy

# Connections and queries that one box may have open. More are refused.
MAX_OPEN = 1024
_SO_ORIGINAL_DST = 80
_DNS_IDLE = 30


class Attachment:
    """A box's listeners, for as long as the box lives."""

    def __init__(self, gate: Gate) -> None:
        self.gate = gate
        self._open: set[asyncio.Task[None]] = set()

    async def serve(self, box_ended: int, listeners: dict[str, socket.socket]) -> None:
        accepting = [asyncio.create_task(self._listen(role, listener)) for role, listener in listeners.items()]
        try:
            await workers.readable(box_ended)
        finally:
            os.close(box_ended)
            tasks = [*accepting, *self._open]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            for listener in listeners.values():
                listener.close()

    async def _listen(self, role: str, listener: socket.socket) -> None:
        listener.setblocking(False)
        handlers = {"redirect": self._redirected, "dns-tcp": self._dns_stream, "proxy": self._proxied}
        handler = handlers.get(role) or functools.partial(self._host_port, listener.getsockname()[1])
        while True:
            await workers.readable(listener.fileno())
            try:
                if role == "dns-udp":
                    query = listener.recvfrom(4096)
                    if len(self._open) < MAX_OPEN:
                        self._start(self._dns_datagram(listener, *query))
                elif len(self._open) < MAX_OPEN:
                    self._start(self._converse(listener.accept()[0], handler))
                else:
                    listener.accept()[0].close()
            except OSError:
                await asyncio.sleep(0.05)  # out of descriptors, most likely, and the socket stays readable

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._open.add(task)
        task.add_done_callback(self._open.discard)

    async def _converse(self, connection: socket.socket, handler: Callable[[Stream], Awaitable[None]]) -> None:
        inside = await asyncio.open_connection(sock=connection)
        try:
            await handler(inside)
        except (OSError, EOFError, DeniedError, asyncio.LimitOverrunError):
            reset(inside[1])
        finally:
            inside[1].close()

    async def _redirected(self, inside: Stream) -> None:
        original = inside[1].get_extra_info("socket").getsockopt(socket.SOL_IP, _SO_ORIGINAL_DST, 16)
        port, packed = struct.unpack_from("!2xH4s", original)
        address = ipaddress.IPv4Address(packed)
        await relay(inside, await self.gate.connect([address], port, str(address)))

    async def _host_port(self, port: int, inside: Stream) -> None:
        await relay(inside, await self.gate.connect_to_host_port(port))

    async def _proxied(self, inside: Stream) -> None:
        await proxy.serve(self.gate, inside)

    async def _dns_datagram(self, listener: socket.socket, query: bytes, sender: tuple[str, int]) -> None:
        if reply := await resolver.answer(self.gate, query, datagram=True):
            with contextlib.suppress(OSError):
                listener.sendto(reply, sender)

    async def _dns_stream(self, inside: Stream) -> None:
        reader, writer = inside
        while True:
            async with asyncio.timeout(_DNS_IDLE):
                query = await reader.readexactly(int.from_bytes(await reader.readexactly(2)))
                reply = await resolver.answer(self.gate, query, datagram=False)
                if reply is None or writer.is_closing():
                    return
                writer.write(len(reply).to_bytes(2) + reply)
                await writer.drain()


class Worker:
    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._boxes: dict[str, Attachment] = {}
        self._duties: set[asyncio.Task[None]] = set()
        self._finished = asyncio.Event()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(64))
        self._accept()
        loop.add_reader(self._control, self._accept)
        await self._finished.wait()

    def _accept(self) -> None:
        self._take_on(self._serve_server(self._control.accept()[0]))

    def _take_on(self, duty: Coroutine[Any, Any, None]) -> None:
        def done(task: asyncio.Task[None]) -> None:
            self._duties.discard(task)
            if not self._duties:
                self._finished.set()

        task = asyncio.create_task(duty)
        self._duties.add(task)
        task.add_done_callback(done)

    async def _serve_server(self, server: socket.socket) -> None:
        with server, contextlib.suppress(EOFError, OSError):
            while True:
                request, fds = await workers.next_message(server)
                if request["version"] != __version__:
                    os._exit(0)  # the server starts a worker of its own release, and hands it every box
                workers.send_message(server, {"attached": self._configure(request, fds)})

    def _configure(self, request: dict[str, Any], fds: list[int]) -> bool:
        """Sets a box's policy and, given descriptors, starts serving it. Returns whether the box is being served."""
        if "box" not in request:
            return False
        key, policy = request["key"], NetworkPolicy(**request["policy"])
        if fds:
            self._boxes[key] = Attachment(Gate(request["box"], policy, request["proxies"]))
            listeners = {role: socket.socket(fileno=fd) for role, fd in zip(request["roles"], fds[1:], strict=True)}
            self._take_on(self._serve_box(key, fds[0], listeners))
        elif key in self._boxes:
            self._boxes[key].gate.policy, self._boxes[key].gate.proxies = policy, request["proxies"]
        return key in self._boxes

    async def _serve_box(self, key: str, box_ended: int, listeners: dict[str, socket.socket]) -> None:
        try:
            await self._boxes[key].serve(box_ended, listeners)
        finally:
            del self._boxes[key]


def main() -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    log.addHandler(logging.handlers.RotatingFileHandler(sys.argv[2], maxBytes=16 << 20, backupCount=1))
    log.setLevel(logging.INFO)
    uvloop.run(Worker(socket.socket(fileno=int(sys.argv[1]))).run())


if __name__ == "__main__":
    main()
