"""Reaching a guest through the engine's API alone: a relay runs in the container, and its streams become a socket."""

import contextlib
import struct
from collections.abc import AsyncIterator, Iterator
from typing import Any

from ...base.errors import DeskboxError
from ...images.engine import Engine
from ...transport import plain
from .. import kit
from ..relayed import READ_BYTES, Carried, relay_to_socket

_HEADER = struct.Struct("!B3xI")
_STDOUT = 1


class _Frames:
    """The engine puts a program's two outputs in one stream. Pieces are passed on as they come, whatever their size."""

    def __init__(self) -> None:
        self._header, self._kind, self._left = b"", 0, 0

    def feed(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        while data:
            if self._left:
                piece, data = data[: self._left], data[self._left :]
                self._left -= len(piece)
                yield self._kind, piece
                continue
            missing = _HEADER.size - len(self._header)
            self._header, data = self._header + data[:missing], data[missing:]
            if len(self._header) == _HEADER.size:
                (self._kind, self._left), self._header = _HEADER.unpack(self._header), b""


async def open_relay(engine: Engine, container: str) -> Carried:
    body = {"Cmd": kit.command("relay"), "User": "0:0", "WorkingDir": "/"}
    streams = {"AttachStdin": True, "AttachStdout": True, "AttachStderr": True}
    relay = await engine.call("POST", f"/containers/{container}/exec", body | streams)
    return await _take_over(engine, f"/exec/{relay['Id']}/start", {})


async def attach(engine: Engine, container: str) -> Carried:
    """As `open_relay`, to the container's own program."""
    return await _take_over(engine, f"/containers/{container}/attach", None, stream=True, stdin=True, stdout=True)


async def _take_over(engine: Engine, route: str, body: object, **query: Any) -> Carried:
    async with contextlib.AsyncExitStack() as stack:
        upgrade = {"Connection": "Upgrade", "Upgrade": "tcp"}
        response = await stack.enter_async_context(engine.stream("POST", route, body, headers=upgrade, **query))
        if response.status_code != 101:
            message = "Docker did not hand over the connection. A proxy in front of it must allow upgrades."
            raise DeskboxError("runtime_unavailable", message)
        remote = response.extensions["network_stream"]
        return await relay_to_socket(_read_stdout(remote), remote.write, stack)


async def _read_stdout(remote: Any) -> AsyncIterator[bytes]:
    frames = _Frames()
    while data := await remote.read(READ_BYTES):
        yield b"".join(piece for kind, piece in frames.feed(data) if kind == _STDOUT)


async def last_words(engine: Engine, container: str) -> str:
    logged = b""
    with contextlib.suppress(DeskboxError):
        async with engine.stream("GET", f"/containers/{container}/logs", stdout=True, stderr=True, tail=1) as response:
            logged = await anext(response.aiter_bytes(4096), b"")
    return plain(b"".join(piece for _, piece in _Frames().feed(logged)).decode(errors="replace").strip())
