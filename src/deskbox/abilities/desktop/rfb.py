"""Splitting what a VNC viewer sends into messages (RFC 6143), so that input can be told apart from viewing."""

import dataclasses
import struct
from collections.abc import Iterator

from ...base.errors import DeskboxError

_MAX_MESSAGE_SIZE = 1 << 20
_ENCODINGS, _KEY, _POINTER, _CUT_TEXT, _FENCE, _RESIZE, _QEMU_KEY = 2, 4, 5, 6, 248, 251, 255
_PIXEL_FORMAT, _UPDATE_REQUEST, _CONTINUOUS_UPDATES = 0, 3, 150
_INPUT = {_KEY: 8, _POINTER: 6, _CUT_TEXT: 8, _RESIZE: 8, _QEMU_KEY: 12}
_HEADER_SIZES = _INPUT | {_PIXEL_FORMAT: 20, _ENCODINGS: 4, _UPDATE_REQUEST: 10, _CONTINUOUS_UPDATES: 10, _FENCE: 9}
# The steps after each version's greeting: the choice of security, where there is one, and ClientInit.
_HANDSHAKE_STEPS = {b"RFB 003.003\n": 1, b"RFB 003.007\n": 2, b"RFB 003.008\n": 2}
# It changes the length of pointer messages, and the server would then cut the stream elsewhere than we do.
_EXTENDED_BUTTONS = struct.pack(">i", -316)


@dataclasses.dataclass(frozen=True)
class Message:
    data: bytes
    is_input: bool = False
    control: bytes | None = None
    """Identifies the key, or the pointer, that the message is about."""
    undo: bytes | None = None
    """The message that releases the key or button, if this one holds it down."""


class Splitter:
    def __init__(self) -> None:
        self._unread = bytearray()
        self._steps_left: int | None = None

    def feed(self, data: bytes) -> Iterator[Message]:
        self._unread += data
        while self._unread and len(self._unread) >= (size := self._next_size()):
            message = bytes(self._unread[:size])
            del self._unread[:size]
            yield self._read(message)

    def _next_size(self) -> int:
        if self._steps_left != 0:
            return 12 if self._steps_left is None else 1
        data, kind = self._unread, self._unread[0]
        if kind not in _HEADER_SIZES or (kind == _QEMU_KEY and any(data[1:2])):
            raise _protocol_error(f"a message of the unknown type {kind}")
        size = _HEADER_SIZES[kind]
        if len(data) < size:
            return size
        if kind == _ENCODINGS:
            size += 4 * int.from_bytes(data[2:4])
        elif kind == _CUT_TEXT:  # a negative length marks the extended clipboard
            size += abs(int.from_bytes(data[4:8], signed=True))
        elif kind == _FENCE:
            size += data[8]
        elif kind == _RESIZE:
            size += 16 * data[6]
        if size > _MAX_MESSAGE_SIZE:
            raise _protocol_error("over 1 MiB of clipboard text")
        return size

    def _read(self, data: bytes) -> Message:
        if self._steps_left is None:
            if data not in _HANDSHAKE_STEPS:
                raise _protocol_error("no RFB greeting")
            self._steps_left = _HANDSHAKE_STEPS[data]
            return Message(data)
        if self._steps_left:
            self._steps_left -= 1
            return Message(data)
        kind = data[0]
        if kind == _ENCODINGS:
            allowed = [each for at in range(4, len(data), 4) if (each := data[at : at + 4]) != _EXTENDED_BUTTONS]
            return Message(struct.pack(">BxH", kind, len(allowed)) + b"".join(allowed))
        if kind in (_KEY, _POINTER, _QEMU_KEY):
            control = b"pointer" if kind == _POINTER else data[-4:]
            rest = 4 if kind == _QEMU_KEY else 2  # where the fields that say "down" end
            released = data[:1].ljust(rest, b"\0") + data[rest:]
            return Message(data, True, control, released if released != data else None)
        return Message(data, kind in _INPUT)


def _protocol_error(what: str) -> DeskboxError:
    return DeskboxError("invalid_request", f"The viewer sent {what}. Connect again.")
