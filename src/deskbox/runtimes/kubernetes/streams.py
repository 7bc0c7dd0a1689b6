"""Connecting to a guest's TLS port, directly or through the API server. TLS runs from end to end either way."""

import asyncio
import contextlib
import functools
import socket
from collections.abc import AsyncIterator

from ...base.settings import Settings
from ...base.tasks import BackgroundTasks
from ...egress.streams import send
from ...guest.shared import locations
from ...transport import TlsSocket
from .. import kit
from ..relayed import READ_BYTES, Relay, read_chunks, relay_to_socket
from . import status
from .api import Api, WebSocket
from .watch import PodState

_TIMEOUT = 20
_MAX_BACKGROUND_CONNECTS = 32
# A node that vanishes sends nothing, so a quiet connection is tried after 30 s and given up 30 s later.
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}


def is_direct(api: Api, settings: Settings) -> bool:
    return api.is_in_cluster if settings.kube_connection == "auto" else settings.kube_connection == "direct"


class Dialer:
    def __init__(self, api: Api, settings: Settings) -> None:
        self._api, self.is_direct = api, is_direct(api, settings)
        self.background_slots = asyncio.Semaphore(_MAX_BACKGROUND_CONNECTS)
        """Limits the connections that open at once for egress, as a starting server connects to every box."""

    async def dial(self, pod: PodState, tasks: BackgroundTasks) -> socket.socket:
        """Connects to a pod's guest. Raises OSError, or DeskboxError for what the API server refuses."""
        # Its address may be another pod's by now. That one would fail the handshake, but need not be bothered.
        if status.has_terminated(pod) or not (address := status.address(pod)):
            raise ConnectionRefusedError("the pod is not running")
        async with asyncio.timeout(_TIMEOUT):
            return await (_connect_directly(address) if self.is_direct else self._connect_through_api(pod, tasks))

    async def _connect_through_api(self, pod: PodState, tasks: BackgroundTasks) -> socket.socket:
        # A port is forwarded to the pod's network namespace, in which a guest under gVisor or Kata does not listen.
        if is_relayed := bool(pod.body["spec"].get("runtimeClassName")):
            query = [("command", word) for word in kit.command("relay")]
            query += [("container", status.MAIN), ("stdin", "true"), ("stdout", "true")]
            remote = await self._api.stream(f"pods/{pod.name}/exec", query)
        else:
            remote = await self._api.stream(f"pods/{pod.name}/portforward", [("ports", str(locations.TLS_PORT))])
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(remote.close)
            incoming = _receive(remote, is_relayed)
            return (await relay_to_socket(incoming, lambda data: remote.send_bytes(b"\0" + data), stack, tasks))[0]


async def unwrap_tls(secured: TlsSocket, tasks: BackgroundTasks) -> Relay:
    """Terminates TLS in this process, for a caller that needs a socket that can be handed to another."""
    async with contextlib.AsyncExitStack() as stack:
        reader, writer = await asyncio.open_connection(limit=READ_BYTES, **secured.arguments)
        stack.callback(writer.transport.abort)
        return await relay_to_socket(read_chunks(reader), functools.partial(send, writer), stack, tasks)


async def _connect_directly(address: str) -> socket.socket:
    raw = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    try:
        raw.setblocking(False)
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for name, value in _KEEPALIVE.items():
            if hasattr(socket, name):
                raw.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        await asyncio.get_running_loop().sock_connect(raw, (address, locations.TLS_PORT))
    except BaseException:
        raw.close()
        raise
    return raw


async def _receive(remote: WebSocket, is_relayed: bool) -> AsyncIterator[bytes]:
    """Yields the guest's data from a WebSocket, each of whose messages starts with its channel number.

    A forwarded port has a data channel and an error channel, each of which first sends the port. A program has a
    channel for each standard stream, and then one for its status.
    """
    data_channel, unopened = (1, set[int]()) if is_relayed else (0, {0, 1})
    async for message in remote:
        if not (isinstance(message.data, bytes) and message.data):
            return
        channel, data = message.data[0], message.data[1:]
        if channel in unopened:
            unopened.remove(channel)
        elif channel == data_channel:
            yield data
        elif data:
            return
