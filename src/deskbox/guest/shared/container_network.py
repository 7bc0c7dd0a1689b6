"""NAT rules that fit an engine's bridges into the box's network. They make things work, and guard nothing."""

import _socket as socket
import struct

from . import netlink, netns
from .locations import DNS_PORT, REDIRECT_PORT
from .netlink import ACK, DIFFERENT, EQUAL, NETWORK_HEADER, attribute, expression, nested, number

_PREROUTING_HOOK, _AHEAD_OF_OTHER_NAT = 0, -110
_SOURCE, _DESTINATION = 12, 16  # offsets in an IPv4 header
_FIB_INTERFACE, _FIB_BY_DESTINATION, _LOOPBACK = 1, 2, 1
_DESTINATION_NAT = 1


def redirect() -> None:
    """Sends what containers address to the outside to the egress listeners, and lets the box reach containers."""
    with open("/proc/sys/net/ipv4/conf/all/route_localnet", "wb") as setting:  # the listeners are on loopback
        setting.write(b"1")
    # The default route is the only one through loopback.
    outbound = expression(b"fib", number(1, 1), number(2, _FIB_INTERFACE), number(3, _FIB_BY_DESTINATION))
    outbound += netlink.test(EQUAL, struct.pack("=I", _LOOPBACK))
    tcp, udp = map(netns.has_protocol, (socket.IPPROTO_TCP, socket.IPPROTO_UDP))
    dns = netns.has_port(DNS_PORT) + _to_listener(DNS_PORT)
    rules = [outbound + udp + dns, outbound + tcp + dns, outbound + tcp + _to_listener(REDIRECT_PORT)]
    chains = {(b"from-containers", b"nat", _AHEAD_OF_OTHER_NAT): rules}
    netns.send(netlink.NETFILTER, netlink.transaction(chains, ACK, replace=True, hook=_PREROUTING_HOOK))
    # Translating a destination to itself keeps the box's own redirect from taking the connection.
    on_bridge = netlink.compare(NETWORK_HEADER, _SOURCE, DIFFERENT, b"\x7f") + netns.takes_default_route(DIFFERENT)
    unchanged = netlink.load(NETWORK_HEADER, _DESTINATION, 4) + _translate()
    chains = {(b"to-containers", b"nat", _AHEAD_OF_OTHER_NAT): [on_bridge + unchanged]}
    netns.send(netlink.NETFILTER, netlink.transaction(chains, ACK, replace=True))


def _to_listener(port: int) -> bytes:
    values = socket.inet_aton("127.0.0.1"), port.to_bytes(2)
    loads = (expression(b"immediate", number(1, n), nested(2, attribute(1, v))) for n, v in enumerate(values, 1))
    return b"".join(loads) + _translate(number(5, 2))


def _translate(*port: bytes) -> bytes:
    """Changes the destination to the address in register 1."""
    return expression(b"nat", number(1, _DESTINATION_NAT), number(2, socket.AF_INET), number(3, 1), *port)
