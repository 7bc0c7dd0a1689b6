"""forward: ports of a box on this machine's loopback."""

import asyncio
import contextlib
import functools
import socket
from argparse import Namespace

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from ..base.errors import DeskboxError
from ..client.http import Client, box_path
from ..client.websocket import open_websocket
from . import show
from .session import client_of

_VNC, _VNC_PORT = "vnc", 5900
_READ = 256 << 10


def run(args: Namespace) -> None:
    wanted, client = [_parse(text) for text in args.ports], client_of(args)
    box = client.call("GET", box_path(args.box))
    with contextlib.ExitStack() as stack:
        listeners = {stack.enter_context(_listen(local, port)): port for local, port in wanted}
        made = [{"local": listener.getsockname()[1], "port": port} for listener, port in listeners.items()]
        if args.json:
            show.as_json({"forwards": made})
        else:
            for each in made:
                print(f"127.0.0.1:{each['local']} leads to {each['port']} in box {box['name']}.")
            print("Ctrl+C ends it.")
        print(end="", flush=True)
        asyncio.run(_serve(client, box["id"], listeners))


def _parse(text: str) -> tuple[int, int | str]:
    local, colon, port = text.rpartition(":")
    local = local if colon else str(_VNC_PORT) if port == _VNC else port
    if not (
        local.isdecimal() and int(local) < 65536 and (port == _VNC or (port.isdecimal() and 0 < int(port) < 65536))
    ):
        raise DeskboxError("invalid_request", f"{text!r} is not [LOCAL:]PORT. Give one like 5432, 15432:5432 or vnc.")
    return int(local), port if port == _VNC else int(port)


def _listen(local: int, port: int | str) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", local))
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        message = f"Cannot listen on 127.0.0.1:{local}: {reason}. Give another as LOCAL:{port}; 0 is any free one."
        raise DeskboxError("in_use", message) from None


async def _serve(client: Client, box_id: str, listeners: dict[socket.socket, int | str]) -> None:
    servers = [
        await asyncio.start_server(functools.partial(_carry, client, box_id, port), sock=listener)
        for listener, port in listeners.items()
    ]
    try:
        await asyncio.Future()
    finally:
        for server in servers:
            server.close()


async def _carry(
    client: Client, box_id: str, port: int | str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    path = box_path(box_id, "/desktop/vnc" if port == _VNC else f"/ports/{port}/tcp")
    # On Ctrl+C, Python 3.11's streams log a handler that ends by being cancelled.
    with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
        try:
            async with await open_websocket(client, path, {}) as remote:
                sending = asyncio.create_task(_send(reader, remote, can_half_close=port != _VNC))
                try:
                    await _receive(remote, writer)
                finally:
                    sending.cancel()
        except DeskboxError as error:
            show.problem(error)
        except ConnectionClosed as closed:
            reason = (closed.rcvd and closed.rcvd.reason) or "The connection to the server broke."
            show.problem(DeskboxError("server_unavailable", f"{port}: {reason}"))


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
            while data := await reader.read(_READ):
                await remote.send(data)
            if can_half_close:
                return await remote.send(b"")
        return await remote.close()
