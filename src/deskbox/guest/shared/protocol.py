"""The wire format between the server and a guest. Both ends import this module.

A connection carries frames: a kind, a channel number, a length and a payload. A REQUEST opens a channel under a number
that the connection has never used. DATA then flows either way, within a window that CREDIT refills, until that way's
END. One REPLY or ERROR from the guest closes the channel, also after a CANCEL.
"""

from __future__ import annotations

import _json
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

VERSION = 1

REQUEST, REPLY, ERROR, DATA, END, CREDIT, CANCEL = range(1, 8)

HEADER = struct.Struct("!BII")
COUNT = struct.Struct("!I")

MAX_PAYLOAD = 4 << 20
# A control frame waits behind at most one chunk.
CHUNK = 256 << 10
WINDOW = 4 * CHUNK

PENDING_CONNECTION = struct.Struct("!IHH4s")
"""A record of the `egress.watch` stream: a connection's number, its role's index, and its target port and address."""
ABANDONED = 0xFFFF
"""In place of a role's index, says that the box's end of the connection with that number is gone."""
MAX_CONNECTIONS, MAX_QUERIES = 4096, 1024
"""How many outgoing connections and DNS queries one box may have open."""
MAX_ATTRIBUTE_BYTES = 4096
"""The limit on a file's extended attributes, names and values together. It is about what ext4 can store."""
MAX_MCP_REQUEST = 1 << 20
"""The limit in bytes on a request of an agent in the box."""
SERVICE_STOP_TIMEOUT = 15
"""Seconds that a service gets to exit after its stop signal. Chromium can take this long to save its profile."""


class ProtocolError(Exception):
    """The other end broke the protocol, so nothing more on this connection can be trusted."""


class GuestError(Exception):
    """The guest's error reply to a request. The server maps `code` through a fixed table."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def frame(kind: int, channel: int, payload: bytes = b"") -> bytes:
    return HEADER.pack(kind, channel, len(payload)) + payload


class FrameParser:
    """Cuts a byte stream into frames, wherever the reads happen to end."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[tuple[int, int, bytes]]:
        buffer = self._buffer
        buffer += data
        frames = []
        start = 0
        with memoryview(buffer) as view:
            while len(buffer) - start >= HEADER.size:
                kind, channel, length = HEADER.unpack_from(buffer, start)
                if not REQUEST <= kind <= CANCEL or length > MAX_PAYLOAD:
                    raise ProtocolError(f"a frame of kind {kind} and length {length}")
                end = start + HEADER.size + length
                if end > len(buffer):
                    break
                frames.append((kind, channel, bytes(view[start + HEADER.size : end])))
                start = end
        del buffer[:start]
        return frames


def pack_message(fields: dict[str, Any], blob: bytes = b"") -> bytes:
    """Encodes a JSON object followed by raw bytes, so that binary data is never escaped."""
    text = "".join(_encode(fields, 0)).encode("ascii")
    return COUNT.pack(len(text)) + text + blob


def unpack_message(payload: bytes) -> tuple[dict[str, Any], bytes]:
    try:
        end = COUNT.size + COUNT.unpack_from(payload)[0]
        fields, _ = _scan(payload[COUNT.size : end].decode("ascii"), 0)
    except Exception as error:  # the C scanner's errors range from StopIteration to RecursionError
        raise ProtocolError("a message that is not JSON") from error
    if not isinstance(fields, dict):
        raise ProtocolError("a message that is not a JSON object")
    return fields, payload[end:]


def unpack_credit(payload: bytes, outstanding: int) -> int:
    credit: int = COUNT.unpack(payload)[0] if len(payload) == COUNT.size else 0
    if not 0 < credit <= outstanding:
        raise ProtocolError("credit for bytes that were never sent")
    return credit


def _not_json(value: object) -> Any:
    raise ValueError(f"{value!r} has no JSON form")


class _ScannerOptions:
    strict = True
    object_hook = object_pairs_hook = array_hook = None
    parse_float = float
    parse_int = int
    parse_constant = staticmethod(_not_json)


# The C half of `json`, used directly: the Python half imports `re`, which adds half again to the guest's start.
_accelerator: Any = _json
_scan = _accelerator.make_scanner(_ScannerOptions)
_encode = _accelerator.make_encoder(None, _not_json, _json.encode_basestring_ascii, None, ":", ",", False, False, False)
