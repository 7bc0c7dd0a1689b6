"""Reaching a guest through the engine's API alone: a relay runs in the container, and its streams become a socket."""

import contextlib
import struct
from collections.abc import AsyncIterator, Iterator
from typing import Any

from ...base.errors import DeskboxError
from ...base.tasks import BackgroundTasks
from ...images.engine import Engine
from ...transport import sanitize
from .. import kit
from ..relayed import READ_BYTES, Relay, relay_to_socket

_HEADER = struct.Struct("!B3xI")
_STDOUT = 1


class _Demultiplexer:
    """Splits the engine's stream into stdout and stderr, without waiting for a frame to be complete."""

    def __init__(self) -> None:
        self._header, self._kind, self._remaining = b"", 0, 0

    def feed(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        while data:
            if self._remaining:
                chunk, data = data[: self._remaining], data[self._remaining :]
                self._remaining -= len(chunk)
                yield self._kind, chunk
                continue
            missing = _HEADER.size - len(self._header)
            self._header, data = self._header + data[:missing], data[missing:]
            if len(self._header) == _HEADER.size:
                (self._kind, self._remaining), self._header = _HEADER.unpack(self._header), b""


async def open_relay(engine: Engine, container: str, tasks: BackgroundTasks) -> Relay:
    """Starts the relay program in a container, and returns a socket that leads to its guest."""
    body = {"Cmd": kit.command("relay"), "User": "0:0", "WorkingDir": "/"}
    streams = {"AttachStdin": True, "AttachStdout": True, "AttachStderr": True}
    relay = await engine.call("POST", f"/containers/{container}/exec", body | streams)
    return await _upgrade(engine, f"/exec/{relay['Id']}/start", {}, tasks)


async def attach(engine: Engine, container: str, tasks: BackgroundTasks) -> Relay:
    """Returns a socket that leads to the standard streams of the container's main program."""
    return await _upgrade(engine, f"/containers/{container}/attach", None, tasks, stream=True, stdin=True, stdout=True)


async def _upgrade(engine: Engine, route: str, body: object, tasks: BackgroundTasks, **query: Any) -> Relay:
    async with contextlib.AsyncExitStack() as stack:
        upgrade = {"Connection": "Upgrade", "Upgrade": "tcp"}
        response = await stack.enter_async_context(engine.stream("POST", route, body, headers=upgrade, **query))
        if response.status_code != 101:
            message = "Docker did not hand over the connection. A proxy in front of it must allow upgrades."
            raise DeskboxError("runtime_unavailable", message)
        remote = response.extensions["network_stream"]
        return await relay_to_socket(_read_stdout(remote), remote.write, stack, tasks)


async def _read_stdout(remote: Any) -> AsyncIterator[bytes]:
    frames = _Demultiplexer()
    while data := await remote.read(READ_BYTES):
        yield b"".join(chunk for kind, chunk in frames.feed(data) if kind == _STDOUT)


async def last_log_line(engine: Engine, container: str) -> str:
    """Returns the last line of a container's log, or nothing if that cannot be read."""
    logged = b""
    with contextlib.suppress(DeskboxError):
        async with engine.stream("GET", f"/containers/{container}/logs", stdout=True, stderr=True, tail=1) as response:
            logged = await anext(response.aiter_bytes(4096), b"")
    return sanitize(b"".join(chunk for _, chunk in _Demultiplexer().feed(logged)).decode(errors="replace").strip())
