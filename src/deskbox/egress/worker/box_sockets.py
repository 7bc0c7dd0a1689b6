"""Asks the kernel about a box's own end of a connection, for what no packet tells."""

import functools
import socket
import struct

from ...guest.shared import netlink
from ...guest.shared.locations import REDIRECT_PORT
from .handshakes import Flow

_BY_FAMILY = 20
_LOOPBACK = 1
_LISTENING = 10
_NO_TIMER, _KEEP_ALIVE_TIMER = 0, 2
_ALL = 0xFFFFFFFF


class BoxSockets:
    """`channel` is a sock_diag socket in the box's network namespace."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel

    @functools.cached_property
    def is_supported(self) -> bool:
        """Whether a socket that is known to exist is found. A kernel without the module finds none."""
        return self._find(Flow(socket.inet_aton("127.0.0.1"), REDIRECT_PORT, bytes(4), 0)) is not None

    def is_gone(self, flow: Flow) -> bool:
        return self.is_supported and ((found := self._find(flow)) is None or found[0] == _LISTENING)

    def next_probe(self, flow: Flow) -> int | None:
        """Returns the seconds until the socket's next keep-alive probe, 0 if it sends none, or None if unknown."""
        _, timer, milliseconds = self._find(flow) or (0, None, 0)
        return 0 if timer == _NO_TIMER else milliseconds // 1000 + 1 if timer == _KEEP_ALIVE_TIMER else None

    def _find(self, flow: Flow) -> tuple[int, int, int] | None:
        """Returns a socket's state, which of its timers is running, and the milliseconds left on that."""
        request = struct.pack("=BBxxI", socket.AF_INET, socket.IPPROTO_TCP, _ALL)
        request += struct.pack("!HH16s16s", flow.source_port, flow.port, flow.source, flow.address)
        try:
            self._channel.send(netlink.message(_BY_FAMILY, 0, request + struct.pack("=III", _LOOPBACK, _ALL, _ALL)))
            reply = self._channel.recv(4096)
        except OSError:
            return None
        return struct.unpack_from("=17xBB49xI", reply) if struct.unpack_from("=4xH", reply)[0] == _BY_FAMILY else None
