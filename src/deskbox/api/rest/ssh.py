"""The WebSocket that carries an SSH connection to a box."""

import contextlib
from typing import TYPE_CHECKING

from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from ...abilities import ssh
from ...base.errors import DeskboxError
from ...base.lazy import Lazy
from ..http.errors import error_response
from ..routing.context import accept, box_of, principal_of

if TYPE_CHECKING:
    from ...abilities.ssh.server import SshServer

per_box = APIRouter()

_server: "Lazy[SshServer]" = Lazy(".server", ssh.__name__)


@per_box.websocket("/ssh")
async def connect_ssh(socket: WebSocket) -> None:
    """Carries an SSH connection, whose bytes are the binary messages. An empty message ends it."""
    try:
        box = box_of(socket)
        await box.running()
    except DeskboxError as error:
        await socket.send_denial_response(error_response(error))
        return

    async def receive() -> bytes:
        return (await socket.receive()).get("bytes") or b""

    server = await _server.get()
    await accept(socket)
    with contextlib.suppress(WebSocketDisconnect, RuntimeError):  # the client has left
        await server.serve(box, principal_of(socket), receive, socket.send_bytes)
        await socket.close()
