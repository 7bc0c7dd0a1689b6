"""Reaching a guest's door: straight, or through the API server. TLS runs from end to end either way."""

import asyncio
import contextlib
import socket
from collections.abc import Coroutine
from typing import Any

from ...base.settings import Settings
from ...guest.core import tls_server
from ...transport import Secured, Stream
from .. import kit
from ..relayed import Carried, until_one_ends
from . import status
from .api import Api, WebSocket
from .watch import Sighting

_READ = 256 << 10
_TIMEOUT = 20
_IN_THE_BACKGROUND = 32
# A node that vanishes sends nothing, so a quiet connection is tried after 30 s and given up 30 s later.
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}

Tasks = set[asyncio.Task[None]]
"""Those that serve one pod's sockets. Each leaves it when either end closes."""


def is_direct(api: Api, settings: Settings) -> bool:
    return api.is_in_the_cluster if settings.kube_connection == "auto" else settings.kube_connection == "direct"


class Dialler:
    def __init__(self, api: Api, settings: Settings) -> None:
        self._api, self.is_direct = api, is_direct(api, settings)
        self.background_turns = asyncio.Semaphore(_IN_THE_BACKGROUND)
        """A server that starts has every box to call on."""

    async def reach(self, seen: Sighting, tasks: Tasks) -> socket.socket:
        """Raises OSError, or DeskboxError for what the API server refuses."""
        # Its address may be another pod's by now. That one would fail the handshake, but need not be bothered.
        if status.is_over(seen) or not (address := status.address(seen)):
            raise ConnectionRefusedError("the pod is not running")
        async with asyncio.timeout(_TIMEOUT):
            return await (_straight_to(address) if self.is_direct else self._through_the_api(seen, tasks))

    async def _through_the_api(self, seen: Sighting, tasks: Tasks) -> socket.socket:
        # A port is forwarded to the pod's network namespace, in which a guest under gVisor or Kata does not listen.
        if is_relayed := bool(seen.pod["spec"].get("runtimeClassName")):
            query = [("command", word) for word in kit.command("relay")]
            query += [("container", status.MAIN), ("stdin", "true"), ("stdout", "true")]
            remote = await self._api.stream(f"pods/{seen.name}/exec", query)
        else:
            remote = await self._api.stream(f"pods/{seen.name}/portforward", [("ports", str(tls_server.PORT))])
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(remote.close)
            theirs, inner = await _pair(stack)
            await _carry(stack.pop_all(), tasks, _send(inner, remote), _receive(remote, inner, is_relayed))
        return theirs


async def in_the_plain(secured: Secured, tasks: Tasks) -> Carried:
    """For whoever needs a socket that can be handed to another process."""
    async with contextlib.AsyncExitStack() as stack:
        outer = await asyncio.open_connection(limit=_READ, **secured.arguments)
        stack.callback(outer[1].transport.abort)
        theirs, inner = await _pair(stack)
        return theirs, await _carry(stack.pop_all(), tasks, _copy(inner, outer), _copy(outer, inner))


async def _straight_to(address: str) -> socket.socket:
    raw = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    try:
        raw.setblocking(False)
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for name, value in _KEEPALIVE.items():
            if hasattr(socket, name):
                raw.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        await asyncio.get_running_loop().sock_connect(raw, (address, tls_server.PORT))
    except BaseException:
        raw.close()
        raise
    return raw


async def _pair(stack: contextlib.AsyncExitStack) -> tuple[socket.socket, Stream]:
    ours, theirs = socket.socketpair()
    stream = await asyncio.open_unix_connection(sock=ours, limit=_READ)
    stack.callback(stream[1].close)
    return theirs, stream


async def _carry(
    closing: contextlib.AsyncExitStack, tasks: Tasks, *directions: Coroutine[Any, Any, None]
) -> asyncio.Task[None]:
    async def carry() -> None:
        async with closing:
            await until_one_ends(*directions)

    tasks.add(task := asyncio.create_task(carry()))
    task.add_done_callback(tasks.discard)
    await asyncio.sleep(0)  # one that is cancelled before it has begun would close nothing
    return task


async def _copy(source: Stream, target: Stream) -> None:
    while data := await source[0].read(_READ):
        target[1].write(data)
        await target[1].drain()


async def _send(source: Stream, remote: WebSocket) -> None:
    while data := await source[0].read(_READ):
        await remote.send_bytes(b"\0" + data)


async def _receive(remote: WebSocket, target: Stream, is_relayed: bool) -> None:
    """A message starts with its channel. Each channel of a forwarded port first says the port, and the second is for
    errors; those of a program are its standard streams, and then one for its status."""
    ours, unopened = (1, set[int]()) if is_relayed else (0, {0, 1})
    async for message in remote:
        if not (isinstance(message.data, bytes) and message.data):
            return
        channel, data = message.data[0], message.data[1:]
        if channel in unopened:
            unopened.remove(channel)
        elif channel == ours:
            target[1].write(data)
            await target[1].drain()
        elif data:
            return
