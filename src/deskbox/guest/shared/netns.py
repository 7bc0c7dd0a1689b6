"""A box's network: loopback alone, with outbound TCP and DNS redirected to sockets that the egress worker serves.

This speaks netlink itself, because running `ip` and `nft` would take longer than all the rest of a box's start.
"""

import _socket as socket
import os
import struct
import sys

from . import netlink
from .locations import DNS_PORT, PROXY_PORT, REDIRECT_PORT
from .netlink import ACK, CREATE, DIFFERENT, EQUAL, NETWORK_HEADER, TRANSPORT_HEADER, attribute, message

NETLINK_ROLES = {"netfilter": netlink.NETFILTER, "sock-diag": netlink.SOCK_DIAG}
"""The roles of the sockets through which the egress worker talks to the kernel about a box's network."""

# Reserved for a host's own end of a tunnel (RFC 7335), so it is never a real destination.
_BOX_ADDRESS = socket.inet_aton("192.0.0.2")
_LOOPBACK = 1
_KEEPALIVE_SECONDS = 5
_TCP_CLOSE = 7

_NEW_LINK, _NEW_ADDRESS, _NEW_ROUTE = 16, 20, 24


def bring_up() -> None:
    send(socket.NETLINK_ROUTE, [message(_NEW_LINK, ACK, struct.pack("=BxHiII", 0, 0, _LOOPBACK, 1, 1))])
    # This namespace's own setting. The box has no capability over its network, yet root expects to use port 80.
    try:
        with open("/proc/sys/net/ipv4/ip_unprivileged_port_start", "wb") as setting:
            setting.write(b"0")
    except OSError:
        pass


def add_rules() -> None:
    send(netlink.NETFILTER, _redirect_rules())


def redirect() -> None:
    """Adds the NAT rules and the default route. Raises OSError, with no route added, if nftables NAT is missing."""
    add_rules()
    address = struct.pack("=BBBBI", socket.AF_INET, 32, 0, 0, _LOOPBACK) + attribute(2, _BOX_ADDRESS)
    main_table, static, link_scope, unicast = 254, 4, 253, 1
    route = struct.pack("=8BI", socket.AF_INET, 0, 0, 0, main_table, static, link_scope, unicast, 0)
    route += attribute(4, struct.pack("=I", _LOOPBACK)) + attribute(7, _BOX_ADDRESS)
    flags = ACK | CREATE
    send(socket.NETLINK_ROUTE, [message(_NEW_ADDRESS, flags, address), message(_NEW_ROUTE, flags, route)])


def main() -> None:
    """Runs in a short-lived container that shares the box's network and has CAP_NET_ADMIN, which the box lacks."""
    try:
        redirect()
    except OSError as error:
        sys.exit(error.strerror)


def listen(role: str) -> socket.socket:
    """Returns a socket on the box's loopback. A numeric role forwards that port of the host."""
    if role in NETLINK_ROLES:
        try:
            channel = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_ROLES[role])
            channel.connect((0, 0))  # so that only the kernel can send to it, even in a box with `containers`
            return channel
        except OSError:  # the worker does without, but each role needs a descriptor
            return socket.socket(socket.AF_UNIX)
    ports = {"redirect": REDIRECT_PORT, "proxy": PROXY_PORT, "dns-tcp": DNS_PORT, "dns-udp": DNS_PORT}
    listener = socket.socket(socket.AF_INET, socket.SOCK_DGRAM if role == "dns-udp" else socket.SOCK_STREAM)
    if role != "dns-udp":
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind(("127.0.0.1", ports.get(role) or int(role)))
    if role == "dns-udp":
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)  # for a burst of queries
    else:
        listener.listen(4096)
    return listener


def keep_alive(connection: socket.socket) -> None:
    """Probes a quiet connection from the box. Nothing else tells a closed end from one that has finished sending."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL):
        connection.setsockopt(socket.IPPROTO_TCP, option, _KEEPALIVE_SECONDS)


def is_closed(connection: socket.socket) -> bool:
    """Returns whether a connection is over, even if it has data left to read."""
    return connection.fileno() < 0 or connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] == _TCP_CLOSE


def is_outbound() -> bytes:
    return b"".join(netlink.compare(NETWORK_HEADER, 16, DIFFERENT, local) for local in (b"\x7f", _BOX_ADDRESS))


def takes_default_route(operator: int = EQUAL) -> bytes:
    """Tests the source address that the default route gives. Packets for an engine's bridge have another."""
    return netlink.compare(NETWORK_HEADER, 12, operator, _BOX_ADDRESS)


def has_protocol(protocol: int, operator: int = EQUAL) -> bytes:
    return netlink.compare(NETWORK_HEADER, 9, operator, bytes([protocol]))


def has_port(port: int) -> bytes:
    return netlink.compare(TRANSPORT_HEADER, 2, EQUAL, port.to_bytes(2))


def _redirect_rules() -> list[bytes]:
    outbound = is_outbound()
    rules = [
        outbound + has_protocol(socket.IPPROTO_UDP) + has_port(DNS_PORT) + _redirect_to(DNS_PORT),
        outbound + has_protocol(socket.IPPROTO_TCP) + has_port(DNS_PORT) + _redirect_to(DNS_PORT),
        outbound + has_protocol(socket.IPPROTO_TCP) + _redirect_to(REDIRECT_PORT),
    ]
    return netlink.transaction({(b"egress", b"nat", -100): rules}, ACK, replace=False)


def _redirect_to(port: int) -> bytes:
    register, value = netlink.number(1, 1), netlink.nested(2, attribute(1, port.to_bytes(2)))
    return netlink.expression(b"immediate", register, value) + netlink.expression(b"redir", register)


def send(protocol: int, messages: list[bytes]) -> None:
    channel = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol)
    try:
        channel.settimeout(10)
        channel.send(b"".join(messages))
        for _ in (each for each in messages if struct.unpack_from("=6xH", each)[0] & ACK):
            kind, status = struct.unpack_from("=4xH10xi", channel.recv(1 << 16))
            if kind == netlink.ERROR and status:
                raise OSError(-status, f"setting up the network: {os.strerror(-status)}")
    finally:
        channel.close()
