"""Relaying local TCP connections to a box over WebSockets, in which an empty message is a half-close."""

import asyncio
import contextlib
import functools
import socket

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
