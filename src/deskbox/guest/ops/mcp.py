"""The `mcp.*` requests: the socket to which `deskbox-mcp` connects, and whose connections the server collects."""

from __future__ import annotations

import _socket
import os
import shlex
import sys

from ..core import loop, users
from ..shared.locations import MCP_PROGRAM_NAME, MCP_SOCKET_NAME, SOCKETS
from . import tunnels

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..core.connection import Call, Fields
    from ..shared import requests

_BOOT = "import sys; sys.path.append(sys.argv.pop(1)); from deskbox.guest.programs.mcp import main; main()"


class McpSocket:
    """It stays open between two servers, so that a request waits for the next one."""

    def __init__(self, is_isolated: bool, scratch: str) -> None:
        self._is_isolated = is_isolated
        self._folder = SOCKETS if is_isolated else scratch
        self._listener: _socket.socket | None = None

    async def listen(self, call: Call, args: requests.McpListen) -> Fields:
        if args["enabled"]:
            self._open()
        elif self._listener:
            loop.close(self._listener.detach())
            self._listener = None
        return {}

    async def accept(self, call: Call, args: requests.NoArgs) -> Fields:
        """Waits for a connection, and then is a tunnel to it."""
        listener = self._open()
        while True:
            await loop.readable(listener.fileno())
            try:
                peer = _socket.socket(fileno=listener._accept()[0])  # type: ignore[attr-defined]
            except (BlockingIOError, ConnectionAbortedError):
                continue
            peer.setblocking(False)
            return await tunnels.join(call, peer)

    def _open(self) -> _socket.socket:
        if self._listener is None:
            user = users.current()
            with users.ActingAs(users.ROOT):
                os.makedirs(self._folder, 0o755, exist_ok=True)
                os.chdir(self._folder)  # on the host runtime, its path can be too long for an address
                try:
                    if os.path.lexists(MCP_SOCKET_NAME):
                        os.unlink(MCP_SOCKET_NAME)
                    listener = loop.listen_at(MCP_SOCKET_NAME)
                    if not self._is_isolated:
                        self._write_program()
                    elif user.uid:
                        os.lchown(MCP_SOCKET_NAME, user.uid, user.gid)
                finally:
                    os.chdir("/")
            listener.setblocking(False)
            self._listener = listener
        return self._listener

    def _write_program(self) -> None:
        """Writes `deskbox-mcp` for a box of the host runtime, which has no kit."""
        source = __file__.rpartition("/deskbox/guest/")[0]
        argv = [sys.executable, "-I", "-S", "-X", "utf8", "-c", _BOOT, source, self._folder]
        with open(MCP_PROGRAM_NAME, "w") as script:
            script.write(f"#!/bin/sh\nexec {shlex.join(argv)}\n")
        os.chmod(MCP_PROGRAM_NAME, 0o755)
