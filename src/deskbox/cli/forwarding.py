"""Relaying local connections to a box over WebSockets, in which an empty message is a half-close."""

import asyncio
import contextlib
import functools
import os
import socket
import sys

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from ..base.errors import DeskboxError
from ..client.rest import RestClient, box_path
from ..client.websocket import open_websocket
from . import output

_READ_BYTES = 256 << 10


def run(client: RestClient, box_id: str, listeners: dict[socket.socket, int | str]) -> None:
    """Relays each listener's connections to its port in the box, or to `vnc`, until interrupted."""
    asyncio.run(_serve(client, box_id, listeners))


def relay_stdio(client: RestClient, path: str) -> None:
    """Relays standard input and output, which must be pipes or sockets, until the server ends the connection."""
    asyncio.run(_relay_stdio(client, path))


async def _relay_stdio(client: RestClient, path: str) -> None:
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(_READ_BYTES)
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    async with await open_websocket(client, path, {}) as remote:
        sender = asyncio.create_task(_send(reader, remote, can_half_close=False))
        try:
            async for message in remote:
                await _write_stdout(message if isinstance(message, bytes) else b"")
        except ConnectionClosed:
            raise DeskboxError("server_unavailable", "The connection to the server broke.") from None
        finally:
            sender.cancel()


async def _write_stdout(data: bytes) -> None:
    """Writes without a transport, which would take input on a socket that is also stdin for a closed connection."""
    loop, unwritten = asyncio.get_running_loop(), memoryview(data)
    os.set_blocking(1, False)
    while unwritten:
        try:
            unwritten = unwritten[os.write(1, unwritten) :]
        except BlockingIOError:
            writable = asyncio.Event()
            loop.add_writer(1, writable.set)
            await writable.wait()
            loop.remove_writer(1)


async def _serve(client: RestClient, box_id: str, listeners: dict[socket.socket, int | str]) -> None:
    servers = [
        await asyncio.start_server(functools.partial(_relay, client, box_id, port), sock=listener)
        for listener, port in listeners.items()
    ]
    try:
        await asyncio.Future()
    finally:
        for server in servers:
            server.close()


async def _relay(
    client: RestClient, box_id: str, port: int | str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    path = box_path(box_id, "/desktop/vnc" if port == "vnc" else f"/ports/{port}/tcp")
    # On Ctrl+C, Python 3.11's streams log a handler that ends by being cancelled.
    with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
        try:
            async with await open_websocket(client, path, {}) as remote:
                sender = asyncio.create_task(_send(reader, remote, can_half_close=port != "vnc"))
                try:
                    await _receive(remote, writer)
                finally:
                    sender.cancel()
        except DeskboxError as error:
            output.print_error(error)
        except ConnectionClosed as closed:
            reason = (closed.rcvd and closed.rcvd.reason) or "The connection to the server broke."
            output.print_error(DeskboxError("server_unavailable", f"{port}: {reason}"))


async def _receive(remote: ClientConnection, writer: asyncio.StreamWriter) -> None:
    async for message in remote:
        if not message:
            writer.write_eof()
        elif isinstance(message, bytes):
            writer.write(message)
            await writer.drain()


async def _send(reader: asyncio.StreamReader, remote: ClientConnection, *, can_half_close: bool) -> None:
    with contextlib.suppress(ConnectionClosed):
        with contextlib.suppress(OSError):
            while data := await reader.read(_READ_BYTES):
                await remote.send(data)
            if can_half_close:
                return await remote.send(b"")
        return await remote.close()
