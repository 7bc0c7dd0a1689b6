"""Copying between connections."""

import asyncio
import contextlib
import socket
import struct
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from ..transport import Stream

RELAY_BUFFER = 256 << 10

_Result = TypeVar("_Result")


async def with_timeout(work: Awaitable[_Result], seconds: float) -> _Result:
    """Awaits `work` with a timeout. Python 3.11's `wait_for` loses a cancellation that comes as the work ends."""
    async with asyncio.timeout(seconds):
        return await work


async def send(writer: asyncio.StreamWriter, data: bytes) -> None:
    if writer.is_closing():
        raise ConnectionResetError
    writer.write(data)
    await writer.drain()


async def relay(inside: Stream, outside: Stream) -> None:
    """Copies both ways until both have ended. A broken side raises OSError."""
    with contextlib.closing(outside[1]):
        await run_together(copy(inside[0], outside[1]), copy(outside[0], inside[1]))


async def run_together(*copies: Coroutine[Any, Any, None]) -> None:
    """Runs coroutines concurrently until all have finished or one has failed."""
    tasks = [asyncio.create_task(work) for work in copies]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def copy(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, pace: Callable[[], Awaitable[None]] | None = None
) -> None:
    """Copies until EOF, and passes that on. `pace` is awaited before each chunk."""
    while data := await reader.read(RELAY_BUFFER):
        if pace:
            await pace()
        await send(writer, data)
        del data  # or each quiet connection would hold its last chunk
    if writer.can_write_eof() and not writer.is_closing():
        writer.write_eof()


def reset(writer: asyncio.StreamWriter) -> None:
    """Closes with a TCP reset, which is the closest to a refusal once the box's connect has succeeded."""
    if not writer.is_closing() and (connection := writer.get_extra_info("socket")):
        with contextlib.suppress(OSError):
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    writer.transport.abort()
