"""`ssh -L`, `-D` and `-W`: connections to a box's ports and Unix sockets."""

import asyncio
import functools
from collections.abc import Awaitable, Callable

import asyncssh
from asyncssh.stream import SSHTCPStreamSession, SSHUNIXStreamSession

from ...auth.principal import Principal
from ...base.errors import DeskboxError
from ...box.audit import record_raw_input
from ...box.box import Box
from ...guest.shared.protocol import CHUNK
from ...transport import Stream
from .. import tunnels
from .wire import Wire

_LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
_MAX_PORT = 65535
_MAX_CONNECTIONS = 256
# How long a program in the box has to read the last bytes of a connection that the client has closed.
_LINGER_SECONDS = 10

_Handler = Callable[[asyncssh.SSHReader[bytes], asyncssh.SSHWriter[bytes]], Awaitable[None]]


class Forwards:
    """The forwarded connections of one SSH connection."""

    def __init__(self, box: Box, principal: Principal, wire: Wire) -> None:
        self._box, self._principal, self._wire = box, principal, wire
        self._tunnels: set[asyncio.StreamWriter] = set()
        self._connecting = 0
        self._is_closed = False

    async def to_port(self, host: str, port: int) -> SSHTCPStreamSession[bytes]:
        if host.lower() not in _LOOPBACK or not 0 < port <= _MAX_PORT:
            reason = "Deskbox forwards only to a box's own ports. Give localhost as the host."
            raise asyncssh.ChannelOpenError(asyncssh.OPEN_ADMINISTRATIVELY_PROHIBITED, reason)
        return SSHTCPStreamSession[bytes](await self._connect(port))

    async def to_socket(self, path: str) -> SSHUNIXStreamSession[bytes]:
        return SSHUNIXStreamSession[bytes](await self._connect(path))

    def close(self) -> None:
        self._is_closed = True
        for tunnel in self._tunnels:
            tunnel.transport.abort()

    async def _connect(self, target: int | str) -> _Handler:
        if len(self._tunnels) + self._connecting >= _MAX_CONNECTIONS:
            reason = f"This SSH connection forwards {_MAX_CONNECTIONS} connections already. Close some."
            raise asyncssh.ChannelOpenError(asyncssh.OPEN_RESOURCE_SHORTAGE, reason)
        self._connecting += 1
        try:
            await record_raw_input(self._box, self._principal, "ssh", action="forward", to=str(target))
            stream = await tunnels.connect(self._box, target)
        except DeskboxError as error:
            raise asyncssh.ChannelOpenError(asyncssh.OPEN_CONNECT_FAILED, error.message) from None
        finally:
            self._connecting -= 1
        self._tunnels.add(stream[1])
        if self._is_closed:
            self.close()
        return functools.partial(self._relay, stream)

    async def _relay(self, stream: Stream, source: asyncssh.SSHReader[bytes], sink: asyncssh.SSHWriter[bytes]) -> None:
        reader, writer = stream

        async def to_box() -> None:
            while data := await source.read(CHUNK):
                self._box.control.require(self._principal)
                await self._box.folders.before_input()
                writer.write(data)
                await writer.drain()
            writer.write_eof()

        async def to_client() -> None:
            while data := await reader.read(CHUNK):
                sink.write(data)
                await sink.drain()
                await self._wire.drain()
            sink.write_eof()

        async def end_after_client() -> None:
            await sink.channel.wait_closed()
            await asyncio.sleep(_LINGER_SECONDS)
            writer.transport.abort()

        lingering = asyncio.create_task(end_after_client())
        try:
            with self._box.in_use():
                async with asyncio.TaskGroup() as both:
                    both.create_task(to_box())
                    both.create_task(to_client())
                await writer.wait_closed()  # until the box has the last bytes
        except* (OSError, asyncssh.Error, DeskboxError):
            pass  # closing the channel is all that SSH can say about it
        finally:
            lingering.cancel()
            self._tunnels.discard(writer)
            writer.transport.abort()
            sink.close()
