"""The server's end of `host_spawner`. Commands run as the spawner's user, so its sockets and answers are untrusted."""

import asyncio
import contextlib
import dataclasses
import functools
import os
import socket
import stat
import struct
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import pydantic

from ..base import rpc
from ..base.errors import DeskboxError
from ..base.home import connect_to
from ..guest.shared.protocol import ProtocolError
from .box_config import BoxConfig
from .interface import Instance, Usage

# Long enough for the spawner's container to be restarted.
_CONNECT_TIMEOUT = 30
_RETRY_INTERVAL = 0.05
_ANSWER_TIMEOUT = 120
_MAX_ANSWER_BYTES = 1 << 20
_PEER_CREDENTIALS = struct.Struct("3i")


@dataclasses.dataclass(frozen=True)
class _Guest:
    workspace: str
    env: dict[str, str]
    scratch: str


_RESULTS: dict[str, pydantic.TypeAdapter[Any]] = {
    "start": pydantic.TypeAdapter(_Guest),
    "find": pydantic.TypeAdapter(_Guest | None),
    "usage": pydantic.TypeAdapter(Usage | None),
    "disk_usage": pydantic.TypeAdapter(int),
}


def guest_socket(spawner_socket: Path, box: BoxConfig) -> Path:
    return spawner_socket.with_name(f"{box.id}.sock")


def _connect(path: Path) -> socket.socket:
    """Connects without following a symlink, which could lead to one of the server's own sockets."""
    fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        if not stat.S_ISSOCK(os.fstat(fd).st_mode):
            raise OSError(f"{path} is not a socket")
        return connect_to(Path(f"/proc/self/fd/{fd}"))
    finally:
        os.close(fd)


class SpawnedInstance(Instance):
    def __init__(self, guest: _Guest, socket_path: Path, ask: Callable[[str], Awaitable[Any]]) -> None:
        self.workspace, self.env, self.scratch, self.enforced = guest.workspace, guest.env, guest.scratch, {}
        self._socket_path, self._ask = socket_path, ask

    async def connect(self) -> socket.socket:
        return _connect(self._socket_path)

    async def wait(self) -> None:
        """A guest can outlive the spawner, so only an answer shows that it has ended."""
        while True:
            try:
                await self._ask("wait")
                return
            except DeskboxError:
                await asyncio.sleep(_RETRY_INTERVAL)

    async def kill(self) -> None:
        try:
            _connect(self._socket_path).close()
        except ConnectionRefusedError:  # it has ended, perhaps with the spawner's container, which would never answer
            return
        except OSError:
            pass
        await self._ask("kill")

    async def set_paused(self, paused: bool) -> None:
        await self._ask("pause" if paused else "resume")

    async def usage(self) -> Usage:
        return await self._ask("usage") or Usage(memory_bytes=0, cpu_seconds=0, processes=0)


class SpawnerClient:
    def __init__(self, socket_path: Path) -> None:
        self._socket_path = socket_path

    async def start(self, box: BoxConfig) -> Instance:
        return self._instance(box, await self._ask(box, "start"))

    async def find(self, box: BoxConfig) -> Instance | None:
        guest = await self._ask(box, "find")
        return self._instance(box, guest) if guest else None

    async def remove(self, box: BoxConfig) -> None:
        await self._ask(box, "remove")

    async def disk_usage(self, box: BoxConfig) -> int:
        return int(await self._ask(box, "disk_usage"))

    async def is_in_our_container(self) -> bool:
        """The kernel reports a peer's pid as 0 only if it is outside our process namespace."""
        with await self._connect_when_listening() as connection:
            credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER_CREDENTIALS.size)
        return bool(_PEER_CREDENTIALS.unpack(credentials)[0])

    def _instance(self, box: BoxConfig, guest: _Guest) -> Instance:
        return SpawnedInstance(guest, guest_socket(self._socket_path, box), functools.partial(self._ask, box))

    async def _ask(self, box: BoxConfig, op: str) -> Any:
        reader, writer = await asyncio.open_unix_connection(sock=await self._connect_when_listening())
        try:
            writer.write(rpc.encode({"id": 0, "op": op, "args": {"id": box.id, "workspace": box.workspace}}))
            async with asyncio.timeout(None if op == "wait" else _ANSWER_TIMEOUT):
                reply, _ = await rpc.read(reader, _MAX_ANSWER_BYTES)
            if "result" not in reply:
                raise self._unavailable(f"failed with {str(reply.get('detail'))[:300]!a}")
            return _RESULTS[op].validate_python(reply["result"]) if op in _RESULTS else None
        except (OSError, EOFError, ProtocolError, pydantic.ValidationError):
            raise self._unavailable("gave no usable answer") from None
        finally:
            writer.close()

    async def _connect_when_listening(self) -> socket.socket:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CONNECT_TIMEOUT):
                while True:
                    with contextlib.suppress(OSError):
                        return _connect(self._socket_path)
                    await asyncio.sleep(_RETRY_INTERVAL)
        raise self._unavailable("is not listening")

    def _unavailable(self, problem: str) -> DeskboxError:
        message = f"The spawner at {self._socket_path}, which runs the boxes, {problem}. Restart its container."
        return DeskboxError("runtime_unavailable", message)
