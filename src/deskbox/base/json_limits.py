"""Measuring untrusted JSON before it is parsed.

Parsing and validating hold the event loop, and cost time and memory by the value rather than by the byte: a long string
is cheap, and as many bytes of `[],` are not.
"""

from .errors import DeskboxError

MAX_VALUES = 20_000
"""The limit for a client's request. Each value can cost several validation errors."""
MAX_GUEST_VALUES = 200_000
"""The limit for a message from a box, several times what an honest guest sends."""
MAX_KEY_BYTES = 1024
"""Each validation error holds a copy of the keys above it."""

_SLICE_BYTES = 64 << 10
# Converting a number takes time that grows with the square of its length, so a long one counts as several.
_BYTES_PER_NUMBER = 32


class JsonMeter:
    """Measures a JSON text in UTF-8 as its chunks arrive, wherever they happen to end. It does not check the syntax."""

    def __init__(self) -> None:
        self.longest_key = 0
        self._separators = self._quotes = self._unquoted_bytes = self._string_bytes = 0
        self._open_escape = b""

    @property
    def values(self) -> int:
        """About how many members and elements there are, at any depth."""
        return max(self._separators, self._quotes // 4, self._unquoted_bytes // _BYTES_PER_NUMBER)

    def feed(self, data: bytes, max_values: int) -> bool:
        """Returns whether the text so far is within `max_values`, and stops measuring once it is not."""
        for start in range(0, len(data), _SLICE_BYTES):
            self._measure(data[start : start + _SLICE_BYTES])
            if self.values > max_values:
                return False
        return True

    def check_request(self, data: bytes) -> None:
        """Measures the next chunk of a client's JSON, and raises once that is over the limits."""
        if b"\0" in data:  # Python would parse it as UTF-16, in which our quotes are not its quotes
            raise DeskboxError("invalid_request", "The request is not JSON in UTF-8. Send that, or upload a file.")
        if not self.feed(data, MAX_VALUES) or self.longest_key > MAX_KEY_BYTES:
            raise DeskboxError(
                "too_large",
                f"JSON may have {MAX_VALUES:,} values, and keys of {MAX_KEY_BYTES:,} bytes. "
                "Put bulk data in a file, and stream it with PUT /v1/files/upload or `deskbox cp`.",
            )

    def _measure(self, data: bytes) -> None:
        data = (self._open_escape + data).replace(b"\\\\", b"..").replace(b'\\"', b"..")
        self._open_escape = b"\\" if data.endswith(b"\\") else b""
        for index, part in enumerate(data.removesuffix(b"\\").split(b'"')):
            self._quotes += index > 0
            if self._quotes % 2:
                self._string_bytes = len(part) + (0 if index else self._string_bytes)
            elif syntax := part.translate(None, b" \t\r\n"):
                self._separators += len(syntax) - len(syntax.translate(None, b",[{"))
                self._unquoted_bytes += len(syntax)
                if syntax.startswith(b":"):
                    self.longest_key = max(self.longest_key, self._string_bytes)


def is_within(data: bytes, max_values: int) -> bool:
    return len(data) <= max_values or JsonMeter().feed(data, max_values)


def check_request(text: str | bytes) -> None:
    """Raises if a client's JSON is too costly to parse."""
    if len(text) > MAX_KEY_BYTES:
        JsonMeter().check_request(text.encode(errors="replace") if isinstance(text, str) else text)
