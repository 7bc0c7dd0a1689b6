"""NAT rules that fit an engine's bridges into the box's network. They make things work, and guard nothing."""

import _socket as socket
import struct

from . import netns
from .locations import DNS_PORT, REDIRECT_PORT
from .netns import _attribute, _compare, _expression, _message, _nested, _number

_TABLE = b"containers\0"
_PREROUTING, _OUTPUT = 0, 3
_AHEAD_OF_OTHER_NAT = -110
_SOURCE, _PROTOCOL, _DESTINATION = 12, 9, 16  # offsets in an IPv4 header
_FIB_INTERFACE, _FIB_BY_DESTINATION = 1, 2
_DESTINATION_NAT = 1


def redirect() -> None:
    """Sends what containers address to the outside to the egress listeners, and lets the box reach containers."""
    with open("/proc/sys/net/ipv4/conf/all/route_localnet", "wb") as setting:  # the listeners are on loopback
        setting.write(b"1")
    # The default route is the only one through loopback.
    outbound = _expression(b"fib", _number(1, 1), _number(2, _FIB_INTERFACE), _number(3, _FIB_BY_DESTINATION))
    loopback = _attribute(1, struct.pack("=I", netns._LOOPBACK))
    outbound += _expression(b"cmp", _number(1, 1), _number(2, netns._EQUAL), _nested(3, loopback))
    tcp, udp = (_header_is(_PROTOCOL, bytes([number])) for number in (socket.IPPROTO_TCP, socket.IPPROTO_UDP))
    dns = _compare(netns._TRANSPORT_HEADER, 2, netns._EQUAL, DNS_PORT.to_bytes(2))
    from_containers = [
        outbound + udp + dns + _to_listener(DNS_PORT),
        outbound + tcp + dns + _to_listener(DNS_PORT),
        outbound + tcp + _to_listener(REDIRECT_PORT),
    ]
    # The default route gives the box's own address as the source, so any other is a bridge's. Translating the
    # destination to itself keeps the box's redirect from taking the connection.
    to_containers = b"".join(
        _compare(netns._NETWORK_HEADER, _SOURCE, netns._DIFFERENT, own) for own in (b"\x7f", netns._BOX_ADDRESS)
    )
    to_containers += _expression(b"payload", _number(1, 1), _number(2, 1), _number(3, _DESTINATION), _number(4, 4))
    to_containers += _translate()
    batch = struct.pack("!BBH", 0, 0, netns._NFTABLES)
    messages = [
        _message(netns._BATCH_BEGIN, 0, batch),
        _change(netns._NEW_TABLE),
        *_chain(b"from\0", _PREROUTING, from_containers),
        *_chain(b"to\0", _OUTPUT, [to_containers]),
        _message(netns._BATCH_END, 0, batch),
    ]
    netns._send(netns._NETLINK_NETFILTER, messages)


def _header_is(offset: int, value: bytes) -> bytes:
    return _compare(netns._NETWORK_HEADER, offset, netns._EQUAL, value)


def _to_listener(port: int) -> bytes:
    values = socket.inet_aton("127.0.0.1"), port.to_bytes(2)
    loads = (_expression(b"immediate", _number(1, n), _nested(2, _attribute(1, v))) for n, v in enumerate(values, 1))
    return b"".join(loads) + _translate(_number(5, 2))


def _translate(*port: bytes) -> bytes:
    """Changes the destination to the address in register 1."""
    return _expression(b"nat", _number(1, _DESTINATION_NAT), _number(2, socket.AF_INET), _number(3, 1), *port)


def _chain(name: bytes, hook: int, rules: list[bytes]) -> list[bytes]:
    position = _nested(4, _number(1, hook), _number(2, _AHEAD_OF_OTHER_NAT & 0xFFFFFFFF))
    return [
        _change(netns._NEW_CHAIN, _attribute(3, name), position, _attribute(7, b"nat\0")),
        *(_change(netns._NEW_RULE, _attribute(2, name), _nested(4, rule)) for rule in rules),
    ]


def _change(kind: int, *attributes: bytes) -> bytes:
    body = struct.pack("!BBH", socket.AF_INET, 0, 0) + _attribute(1, _TABLE) + b"".join(attributes)
    return _message(netns._NFTABLES << 8 | kind, netns._ACK | netns._CREATE | netns._APPEND, body)
