"""A box's network: loopback alone, with outbound TCP and DNS redirected to sockets that the egress worker serves.

This speaks netlink itself, because running `ip` and `nft` would take longer than all the rest of a box's start.
"""

import _socket as socket
import os
import struct
import sys

from .locations import DNS_PORT, PROXY_PORT, REDIRECT_PORT

# Reserved for a host's own end of a tunnel (RFC 7335), so it is never a real destination.
_BOX_ADDRESS = socket.inet_aton("192.0.0.2")
_LOOPBACK = 1
_KEEPALIVE_SECONDS = 5
_TCP_CLOSE = 7

_REQUEST, _ACK, _CREATE, _APPEND = 0x1, 0x4, 0x400, 0x800
_ERROR, _NEW_LINK, _NEW_ADDRESS, _NEW_ROUTE = 2, 16, 20, 24
_NETLINK_NETFILTER, _NFTABLES, _BATCH_BEGIN, _BATCH_END = 12, 10, 16, 17
_NEW_TABLE, _NEW_CHAIN, _NEW_RULE = 0, 3, 6
_NESTED = 0x8000
_NETWORK_HEADER, _TRANSPORT_HEADER = 1, 2
_EQUAL, _DIFFERENT = 0, 1
_NAME = b"egress\0"


def bring_up() -> None:
    _send(socket.NETLINK_ROUTE, [_message(_NEW_LINK, _ACK, struct.pack("=BxHiII", 0, 0, _LOOPBACK, 1, 1))])
    # This namespace's own setting. The box has no capability over its network, yet root expects to use port 80.
    try:
        with open("/proc/sys/net/ipv4/ip_unprivileged_port_start", "wb") as setting:
            setting.write(b"0")
    except OSError:
        pass


def add_rules() -> None:
    _send(_NETLINK_NETFILTER, _redirect_rules())


def redirect() -> None:
    """Adds the NAT rules and the default route. Raises OSError, with no route added, if nftables NAT is missing."""
    add_rules()
    address = struct.pack("=BBBBI", socket.AF_INET, 32, 0, 0, _LOOPBACK) + _attribute(2, _BOX_ADDRESS)
    main_table, static, link_scope, unicast = 254, 4, 253, 1
    route = struct.pack("=8BI", socket.AF_INET, 0, 0, 0, main_table, static, link_scope, unicast, 0)
    route += _attribute(4, struct.pack("=I", _LOOPBACK)) + _attribute(7, _BOX_ADDRESS)
    flags = _ACK | _CREATE
    _send(socket.NETLINK_ROUTE, [_message(_NEW_ADDRESS, flags, address), _message(_NEW_ROUTE, flags, route)])


def main() -> None:
    """Runs in a short-lived container that shares the box's network and has CAP_NET_ADMIN, which the box lacks."""
    try:
        redirect()
    except OSError as error:
        sys.exit(error.strerror)


def listen(role: str) -> socket.socket:
    """Returns a socket on the box's loopback. A numeric role forwards that port of the host."""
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


def _redirect_rules() -> list[bytes]:
    def change(kind: int, *attributes: bytes) -> bytes:
        body = struct.pack("!BBH", socket.AF_INET, 0, 0) + _attribute(1, _NAME) + b"".join(attributes)
        return _message(_NFTABLES << 8 | kind, _ACK | _CREATE | _APPEND, body)

    def rule(*expressions: bytes) -> bytes:
        return change(_NEW_RULE, _attribute(2, _NAME), _nested(4, *expressions))

    def protocol(number: int) -> bytes:
        return _compare(_NETWORK_HEADER, 9, _EQUAL, bytes([number]))

    outbound = b"".join(_compare(_NETWORK_HEADER, 16, _DIFFERENT, local) for local in (b"\x7f", _BOX_ADDRESS))
    to_dns_port = _compare(_TRANSPORT_HEADER, 2, _EQUAL, DNS_PORT.to_bytes(2))
    output_hook = _nested(4, _number(1, 3), _number(2, -100 & 0xFFFFFFFF))
    batch = struct.pack("!BBH", 0, 0, _NFTABLES)
    return [
        _message(_BATCH_BEGIN, 0, batch),
        change(_NEW_TABLE),
        change(_NEW_CHAIN, _attribute(3, _NAME), output_hook, _attribute(7, b"nat\0")),
        rule(outbound, protocol(socket.IPPROTO_UDP), to_dns_port, _redirect_to(DNS_PORT)),
        rule(outbound, protocol(socket.IPPROTO_TCP), to_dns_port, _redirect_to(DNS_PORT)),
        rule(outbound, protocol(socket.IPPROTO_TCP), _redirect_to(REDIRECT_PORT)),
        _message(_BATCH_END, 0, batch),
    ]


def _compare(header: int, offset: int, operator: int, value: bytes) -> bytes:
    load = _expression(b"payload", _number(1, 1), _number(2, header), _number(3, offset), _number(4, len(value)))
    return load + _expression(b"cmp", _number(1, 1), _number(2, operator), _nested(3, _attribute(1, value)))


def _redirect_to(port: int) -> bytes:
    load = _expression(b"immediate", _number(1, 1), _nested(2, _attribute(1, port.to_bytes(2))))
    return load + _expression(b"redir", _number(1, 1))


def _expression(name: bytes, *attributes: bytes) -> bytes:
    return _nested(1, _attribute(1, name + b"\0"), _nested(2, *attributes))


def _number(kind: int, value: int) -> bytes:
    return _attribute(kind, value.to_bytes(4))


def _nested(kind: int, *attributes: bytes) -> bytes:
    return _attribute(kind | _NESTED, b"".join(attributes))


def _attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("=HH", 4 + len(value), kind) + value + b"\0" * (-len(value) % 4)


def _message(kind: int, flags: int, body: bytes) -> bytes:
    return struct.pack("=IHHII", 16 + len(body), kind, _REQUEST | flags, 0, 0) + body


def _send(protocol: int, messages: list[bytes]) -> None:
    netlink = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol)
    try:
        netlink.settimeout(10)
        netlink.send(b"".join(messages))
        for _ in (message for message in messages if struct.unpack_from("=6xH", message)[0] & _ACK):
            kind, status = struct.unpack_from("=4xH10xi", netlink.recv(1 << 16))
            if kind == _ERROR and status:
                raise OSError(-status, f"setting up the network: {os.strerror(-status)}")
    finally:
        netlink.close()
