"""Encodes netlink messages, and the nftables rules that travel in them."""

import _socket as socket
import struct

REQUEST, ACK, CREATE, APPEND = 0x1, 0x4, 0x400, 0x800
ERROR = 2
SOCK_DIAG, NETFILTER = 4, 12
NETWORK_HEADER, TRANSPORT_HEADER = 1, 2
EQUAL, DIFFERENT = 0, 1

_NFTABLES, _BATCH_BEGIN, _BATCH_END = 10, 16, 17
_NEW_TABLE, _NEW_CHAIN, _NEW_RULE, _DELETE_RULES = 0, 3, 6, 8
_NESTED = 0x8000
_OUTPUT_HOOK = 3
_TABLE = b"egress\0"


def message(kind: int, flags: int, body: bytes) -> bytes:
    return struct.pack("=IHHII", 16 + len(body), kind, REQUEST | flags, 0, 0) + body


def attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("=HH", 4 + len(value), kind) + value + b"\0" * (-len(value) % 4)


def number(kind: int, value: int) -> bytes:
    return attribute(kind, value.to_bytes(4))


def nested(kind: int, *attributes: bytes) -> bytes:
    return attribute(kind | _NESTED, b"".join(attributes))


def expression(name: bytes, *attributes: bytes) -> bytes:
    return nested(1, attribute(1, name + b"\0"), nested(2, *attributes))


def load(header: int, offset: int, size: int) -> bytes:
    """Returns an expression that loads a part of the packet, for `test`."""
    return expression(b"payload", number(1, 1), number(2, header), number(3, offset), number(4, size))


def test(operator: int, value: bytes) -> bytes:
    return expression(b"cmp", number(1, 1), number(2, operator), nested(3, attribute(1, value)))


def compare(header: int, offset: int, operator: int, value: bytes) -> bytes:
    return load(header, offset, len(value)) + test(operator, value)


def transaction(
    chains: dict[tuple[bytes, bytes, int], list[bytes]], flags: int, *, replace: bool, hook: int = _OUTPUT_HOOK
) -> list[bytes]:
    """Returns the messages that give rules to chains, each known by its name, type and priority."""

    def change(kind: int, more_flags: int, *attributes: bytes) -> bytes:
        body = struct.pack("!BBH", socket.AF_INET, 0, 0) + attribute(1, _TABLE) + b"".join(attributes)
        return message(_NFTABLES << 8 | kind, flags | more_flags, body)

    changes = [change(_NEW_TABLE, CREATE)]
    for (name, kind, priority), rules in chains.items():
        place = nested(4, number(1, hook), number(2, priority & 0xFFFFFFFF))
        changes.append(change(_NEW_CHAIN, CREATE, attribute(3, name + b"\0"), place, attribute(7, kind + b"\0")))
        chain = attribute(2, name + b"\0")
        if replace:
            changes.append(change(_DELETE_RULES, 0, chain))
        changes += [change(_NEW_RULE, CREATE | APPEND, chain, nested(4, rule)) for rule in rules]
    batch = struct.pack("!BBH", 0, 0, _NFTABLES)
    return [message(_BATCH_BEGIN, 0, batch), *changes, message(_BATCH_END, 0, batch)]
