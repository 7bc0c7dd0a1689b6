"""`deskbox-mcp`: the MCP server for an agent that runs in the box. The guest carries its requests to the server.

Each request has a connection of its own. The server first sends an empty line, so that a request which nobody picks
up is known not to have run.
"""

from __future__ import annotations

import _socket
import json
import os
import sys
import time

from ..shared import protocol
from ..shared.locations import MCP_SOCKET_NAME, SOCKETS
from ..shared.mcp_relay import Relay, RelayError, encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from ..shared.mcp_relay import Exchange, Message

# A program that starts with the box can get here before the server has told the guest to listen.
_LISTEN_TIMEOUT = 2
# Long enough for the server to restart.
_PICK_UP_TIMEOUT = 30
_INSTRUCTIONS = (
    "You are running inside a Deskbox box, an isolated computer. These tools drive this same box's browser and "
    "desktop, so localhost and file paths mean the same to them as to your own shell. Your user cannot reach the "
    "box's localhost: to show them a server that you started, give them a link from OpenPreview. When a page needs "
    "a person, say for a sign-in, use AskPerson."
)
_OFF = "Deskbox's tools are off in this box. Its owner turns them on by starting an agent with `deskbox run`."
_NOT_PICKED_UP = (
    "The Deskbox server did not pick this up, so it was not done. Wait for other calls to end, or ask your user to "
    "start the server with `deskbox run`."
)


def _connect() -> _socket.socket:
    deadline = time.monotonic() + _LISTEN_TIMEOUT
    while True:
        connection = _socket.socket(_socket.AF_UNIX)
        connection.settimeout(_PICK_UP_TIMEOUT)
        try:
            # On the host runtime the argument is the socket's folder, whose path can be too long for an address.
            os.chdir(sys.argv[1] if sys.argv[1:] else SOCKETS)
            connection.connect(MCP_SOCKET_NAME)
            return connection
        except OSError as error:
            connection.close()
            if isinstance(error, PermissionError):
                raise RelayError("forbidden", "Only the box's own user and root can use Deskbox's tools.") from None
            if not isinstance(error, (FileNotFoundError, ConnectionRefusedError)):
                raise RelayError("server_unavailable", _NOT_PICKED_UP) from None
            if time.monotonic() > deadline:
                raise RelayError("forbidden", _OFF) from None
        time.sleep(0.02)


def _ask_server(exchange: Exchange) -> Iterator[Message]:
    if len(request := encode(exchange.request)) > protocol.MAX_MCP_REQUEST:
        raise RelayError("too_large", f"A request can have {protocol.MAX_MCP_REQUEST >> 20} MiB. Put bulk in a file.")
    connection = _connect()
    try:
        exchange.use(connection)
        try:
            is_picked_up = connection.recv(1)
        except OSError:
            is_picked_up = b""
        if not is_picked_up:
            raise RelayError("server_unavailable", _NOT_PICKED_UP)
        connection.settimeout(None)
        connection.sendall(request)
        with open(connection.fileno(), "rb", closefd=False) as lines:
            yield from map(json.loads, lines)
    finally:
        connection.close()


def main() -> None:
    Relay(_ask_server, str(protocol.VERSION), ["tools"], _INSTRUCTIONS).run()
