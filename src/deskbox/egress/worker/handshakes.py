"""Holds the first packet of a box's connections in a netfilter queue, so that `connect` waits for the real host.

This only makes `connect` truthful, and enforces nothing. Without a worker, or without the kernel's modules, packets
pass at once, and each connection is checked when it is accepted.
"""

import contextlib
import errno
import functools
import logging
import os
import socket
import struct
from collections.abc import Iterable
from typing import NamedTuple

from ...guest.shared import netlink, netns
from ...guest.shared.locations import DNS_PORT
from ...guest.shared.netlink import DIFFERENT, EQUAL, NETWORK_HEADER, TRANSPORT_HEADER, attribute, expression, number
from ...guest.shared.protocol import MAX_CONNECTIONS

_PACKET, _VERDICT, _CONFIG = 0x300, 0x301, 0x302
_PACKET_ID, _PAYLOAD = 1, 10
_DROP, _ACCEPT = 0, 1
_QUEUE_HEADER = struct.pack("!BBH", socket.AF_INET, 0, 0)
_MAX_HEADER_BYTES = 80
_SOL_NETLINK, _NO_ENOBUFS = 270, 5
_SYN, _SYN_AND_ACK = b"\x02", b"\x12"
# Before connection tracking, so that the queue sees the real destination. After NAT, as an ICMP error needs a local
# address to come from.
_HOLD_CHAIN, _REFUSE_CHAIN = (b"hold", b"filter", -300), (b"refuse", b"filter", 0)
# The type and ICMP code of the `reject` that gives each error. A packet's mark is the error that it is to get.
_REJECTS = {errno.ECONNREFUSED: (1, 0), errno.ENETUNREACH: (0, 0), errno.EHOSTUNREACH: (0, 1)}

log = logging.getLogger("deskbox")


class Flow(NamedTuple):
    """The two ends of a connection, as the box's own socket has them."""

    source: bytes
    source_port: int
    address: bytes
    port: int


class HandshakeQueue:
    """The queue of one box. `channel` is a netfilter socket in the box's network namespace."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._host_ports: list[int] | None = None
        channel.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
        channel.setsockopt(_SOL_NETLINK, _NO_ENOBUFS, 1)  # the box sends again what a burst lost
        bind, copy_packets = struct.pack("!BxH", 1, socket.AF_INET), struct.pack("!IB", _MAX_HEADER_BYTES, 2)
        settings = attribute(1, bind) + attribute(2, copy_packets) + number(3, 2 * MAX_CONNECTIONS)
        self._send(netlink.message(_CONFIG, 0, _QUEUE_HEADER + settings))

    def hold(self, host_ports: Iterable[int]) -> None:
        """Queues the connections that leave the box, and those to these ports of its loopback."""
        if (ports := sorted(host_ports)) != self._host_ports:
            chains = {_HOLD_CHAIN: _hold_rules(ports), _REFUSE_CHAIN: _refuse_rules()}
            self._send(b"".join(netlink.transaction(chains, 0, replace=True)))
            self._host_ports = ports

    def receive(self) -> tuple[int, Flow] | None:
        """Returns a packet's id and flow, or None for another message. Raises BlockingIOError if there is none."""
        message = self._channel.recv(4096)
        kind, status, request = struct.unpack_from("=4xH10xi4xH", message)
        if kind == netlink.ERROR and request != _VERDICT:
            _warn_once(-status)
        if kind != _PACKET:
            return None
        attributes, offset = {}, 20
        while offset < len(message):
            size, name = struct.unpack_from("=HH", message, offset)
            attributes[name] = message[offset + 4 : offset + size]
            offset += size + -size % 4
        packet = attributes[_PAYLOAD].ljust(_MAX_HEADER_BYTES, b"\0")  # a box with `containers` can queue anything
        source_port, port = struct.unpack_from("!HH", packet, (packet[0] & 0xF) * 4)
        return int.from_bytes(attributes[_PACKET_ID][:4]), Flow(packet[12:16], source_port, packet[16:20], port)

    def release(self, packet: int) -> None:
        self._decide(packet, _ACCEPT)

    def drop(self, packet: int) -> None:
        self._decide(packet, _DROP)

    def refuse(self, packet: int, code: int | None = errno.ECONNREFUSED) -> None:
        """Makes the box's `connect` fail with `code`, or with EHOSTUNREACH if no packet can give that."""
        self._decide(packet, _ACCEPT, number(3, code if code and code in _REJECTS else errno.EHOSTUNREACH))

    def _decide(self, packet: int, verdict: int, mark: bytes = b"") -> None:
        body = _QUEUE_HEADER + attribute(2, struct.pack("!II", verdict, packet)) + mark
        self._send(netlink.message(_VERDICT, 0, body))

    def _send(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # the kernel's objections come as messages
            self._channel.send(data)


def _hold_rules(host_ports: list[int]) -> list[bytes]:
    accept = expression(b"immediate", number(1, 0), netlink.nested(2, netlink.nested(2, number(1, _ACCEPT))))
    masks = netlink.nested(4, attribute(1, _SYN_AND_ACK)), netlink.nested(5, attribute(1, b"\0"))
    flags = netlink.load(TRANSPORT_HEADER, 13, 1) + expression(b"bitwise", *(number(n, 1) for n in (1, 2, 3)), *masks)
    # The iptables target, because more kernels have it than nftables' own. Its flag bypasses a queue with no reader.
    queue_zero = struct.pack("=HHH2x", 0, 1, 1)
    queue = expression(b"target", attribute(1, b"NFQUEUE\0"), number(2, 3), attribute(3, queue_zero))
    to_loopback = netlink.compare(NETWORK_HEADER, 16, EQUAL, socket.inet_aton("127.0.0.1"))
    return [
        flags + netlink.test(DIFFERENT, _SYN) + accept,
        netns.has_protocol(socket.IPPROTO_TCP, DIFFERENT) + accept,
        netns.has_port(DNS_PORT) + accept,
        netns.is_outbound() + netns.takes_default_route() + queue,
        *(netns.has_port(port) + to_loopback + queue for port in host_ports),
    ]


@functools.cache
def _refuse_rules() -> list[bytes]:
    mark = expression(b"meta", number(1, 1), number(2, 3))
    return [
        mark
        + netlink.test(EQUAL, struct.pack("=I", code))
        + expression(b"reject", number(1, kind), attribute(2, bytes([icmp_code])))
        for code, (kind, icmp_code) in _REJECTS.items()
    ]


@functools.cache
def _warn_once(code: int) -> None:
    log.warning(
        "This kernel cannot hold a box's connections (%s), so `connect` succeeds there even if the host is down. "
        "Load the modules nfnetlink_queue, xt_NFQUEUE, nft_compat and nft_reject_ipv4.",
        os.strerror(code),
    )
