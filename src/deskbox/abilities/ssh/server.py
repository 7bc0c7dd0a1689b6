"""One SSH connection to a box. The caller's Deskbox token has authenticated it, so SSH itself asks for nothing.

The server opens no channel to the client. Agent, X11 and remote port forwarding are refused whatever the client's
configuration says, so a connection gives the box no way to the client's machine.
"""

import asyncio
import logging
from typing import Any

import asyncssh

from ...auth.principal import Principal
from ...base.version import __version__
from ...box.box import Box
from .forwarding import Forwards
from .sessions import Session
from .wire import Receive, Send, Wire

_MAX_SESSIONS = 64

log = logging.getLogger(__name__)


class SshServer:
    def __init__(self) -> None:
        asyncssh.set_log_level(logging.WARNING)
        # Nothing depends on the key: whatever carries the connection has already authenticated the server.
        self._options = asyncssh.SSHServerConnectionOptions(
            server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
            server_version=f"Deskbox_{__version__}",
            # A key exchange runs on the server's event loop, so only the quick ones are offered.
            kex_algs="*25519*,ecdh-sha2-nistp256",
            encryption_algs="aes*-gcm@openssh.com,aes*-ctr",
            compression_algs=None,
            gss_host=None,
            x509_trusted_certs=None,
            agent_forwarding=False,
            x11_forwarding=False,
            accept_env=["*"],
            line_editor=False,
            encoding=None,
            max_sessions=_MAX_SESSIONS,
        )

    async def serve(self, box: Box, principal: Principal, receive: Receive, send: Send) -> None:
        """Speaks SSH on these bytes until either side ends the connection. The box's running commands are hung up."""
        box.timeline.record(box.record, principal, "ssh", action="connect")
        wire = Wire(receive, send)
        options = asyncssh.SSHServerConnectionOptions(
            self._options, server_factory=lambda: _Requests(box, wire, Forwards(box, principal, wire))
        )
        await wire.run(asyncssh.SSHServerConnection(asyncio.get_running_loop(), options))


class _Requests(asyncssh.SSHServer):
    """Answers a client's requests. The base class refuses all others, such as to listen on a port."""

    def __init__(self, box: Box, wire: Wire, forwards: Forwards) -> None:
        self._box, self._wire, self._forwards = box, wire, forwards

    def begin_auth(self, username: str) -> bool:
        return False

    def session_requested(self) -> Session:
        return Session(self._box, self._wire)

    def connection_requested(self, dest_host: str, dest_port: int, orig_host: str, orig_port: int) -> Any:
        return self._forwards.to_port(dest_host, dest_port)

    def unix_connection_requested(self, dest_path: str) -> Any:
        return self._forwards.to_socket(dest_path)

    def connection_lost(self, exc: Exception | None) -> None:
        self._forwards.close()
        if exc and not isinstance(exc, asyncssh.Error):
            log.error("An SSH connection to box %s failed.", self._box.name, exc_info=exc)


def build() -> SshServer:
    return SshServer()
