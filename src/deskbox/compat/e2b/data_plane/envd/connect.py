"""The Connect protocol with its JSON codec: the frames of a stream, and the codes of errors."""

import json
import struct
from collections.abc import Mapping

from .....base.errors import DeskboxError
from ... import errors

STREAM_TYPE = "application/connect+json"

_HEADER = struct.Struct("!BI")
_MESSAGE, _END = 0, 2
_MAX_TIMEOUT_DIGITS = 10
_BY_ERROR_CODE = {
    "cannot_run": ("invalid_argument", 400),
    "user_not_found": ("unauthenticated", 401),
    "already_exists": ("already_exists", 409),
}
_BY_STATUS = {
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
    """Splits a request's body into messages, wherever its chunks happen to end."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        self._buffer += data
        messages, start = [], 0
        while len(self._buffer) - start >= _HEADER.size:
            flags, length = _HEADER.unpack_from(self._buffer, start)
            if flags != _MESSAGE:
                raise DeskboxError("invalid_request", f"A frame has the flags {flags}. Send plain, uncompressed JSON.")
            if length > self._max_bytes:
                raise DeskboxError("too_large", f"A message is over {self._max_bytes} bytes. Send it in pieces.")
            if (end := start + _HEADER.size + length) > len(self._buffer):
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
    return _HEADER.pack(flags, len(payload)) + payload


def end_frame(error: DeskboxError | None = None) -> bytes:
    return frame({"error": error_and_status(error)[0]} if error else {}, _END)


def error_and_status(error: DeskboxError) -> tuple[dict[str, str], int]:
    """Returns an error's Connect body, and the HTTP status to use outside a stream."""
    if errors.is_dead(error):
        return {"code": "unavailable", "message": f"{errors.NOT_FOUND}. {error}"}, 503
    code, status = _BY_ERROR_CODE.get(error.code) or _BY_STATUS.get(error.status, ("internal", 500))
    return {"code": code, "message": error.message.encode(errors="replace").decode()}, status


def seconds_in(header: str | None) -> float | None:
    """Parses a Connect-Timeout-Ms header into seconds. None means no timeout."""
    if header is None:
        return None
    if not (header.isascii() and header.isdecimal() and len(header) <= _MAX_TIMEOUT_DIGITS):
        raise DeskboxError("invalid_request", f"Connect-Timeout-Ms must have 1 to {_MAX_TIMEOUT_DIGITS} digits.")
    return int(header) / 1000 or None
