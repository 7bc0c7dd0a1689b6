"""The Connect protocol with its JSON codec: the frames of a stream, and the codes of errors."""

import json
import struct
from collections.abc import Mapping

from .....base.errors import DeskboxError
from ... import errors

STREAM_TYPE = "application/connect+json"

_HEAD = struct.Struct("!BI")
_MESSAGE, _END = 0, 2
_LONGEST_TIMEOUT = 10
_OF_CODE = {
    "cannot_run": ("invalid_argument", 400),
    "user_not_found": ("unauthenticated", 401),
    "already_exists": ("already_exists", 409),
}
_OF_STATUS = {
    400: ("invalid_argument", 400),
    401: ("unauthenticated", 401),
    403: ("permission_denied", 403),
    404: ("not_found", 404),
    409: ("failed_precondition", 400),
    413: ("invalid_argument", 400),
    429: ("resource_exhausted", 429),
    504: ("deadline_exceeded", 504),
}


class Frames:
    """Cuts a request's body into messages, wherever its pieces happen to end."""

    def __init__(self, largest: int) -> None:
        self._largest = largest
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        self._buffer += data
        messages, start = [], 0
        while len(self._buffer) - start >= _HEAD.size:
            flags, length = _HEAD.unpack_from(self._buffer, start)
            if flags != _MESSAGE:
                raise DeskboxError("invalid_request", f"A frame has the flags {flags}. Send plain, uncompressed JSON.")
            if length > self._largest:
                raise DeskboxError("too_large", f"A message is over {self._largest} bytes. Send it in pieces.")
            if (end := start + _HEAD.size + length) > len(self._buffer):
                break
            messages.append(bytes(self._buffer[end - length : end]))
            start = end
        del self._buffer[:start]
        return messages

    def end(self) -> None:
        if self._buffer:
            raise DeskboxError("invalid_request", "The request ends in the middle of a frame. Send it again.")


def encoded(message: Mapping[str, object]) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode()


def frame(message: Mapping[str, object], flags: int = _MESSAGE) -> bytes:
    payload = encoded(message)
    return _HEAD.pack(flags, len(payload)) + payload


def last_frame(error: DeskboxError | None = None) -> bytes:
    return frame({"error": failure(error)[0]} if error else {}, _END)


def failure(error: DeskboxError) -> tuple[dict[str, str], int]:
    """The body and, outside a stream, the status."""
    if errors.is_dead(error):
        return {"code": "unavailable", "message": f"{errors.NOT_FOUND}. {error}"}, 503
    code, status = _OF_CODE.get(error.code) or _OF_STATUS.get(error.status, ("internal", 500))
    return {"code": code, "message": error.message.encode(errors="replace").decode()}, status


def seconds_in(header: str | None) -> float | None:
    """Of Connect-Timeout-Ms."""
    if header is None:
        return None
    if not (header.isascii() and header.isdecimal() and len(header) <= _LONGEST_TIMEOUT):
        raise DeskboxError("invalid_request", f"Connect-Timeout-Ms must have 1 to {_LONGEST_TIMEOUT} digits.")
    return int(header) / 1000 or None
