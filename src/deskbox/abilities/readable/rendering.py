"""A command's output as a terminal would leave it: without colours, and with only the last frame of a progress bar."""

import re

from ..terminal.emulator import transcript

_CONTROL = re.compile(rb"[\x1b\x08]|\r(?!\n|\Z)")
_BETWEEN_LINES = re.compile(rb"\x1b\[(\d{0,6})([ABEF])|\x1b\[0?J")
_ERASE_WHOLE_LINE, _ERASE_REST_OF_LINE = b"\x1b[2K", b"\x1b[K"


def has_controls(data: bytes) -> bool:
    """Returns whether the output was written for a terminal. CRLF line endings alone are data."""
    return _CONTROL.search(data) is not None


def render(data: bytes) -> str:
    """Returns the text that stays on a terminal of unlimited size. Output without controls is returned as it is."""
    if not has_controls(data):
        return data.decode(errors="replace")
    # Each row collects all that was written to it, so that what is left to do is within lines.
    rows, at, position = [bytearray()], 0, 0
    data = data.replace(_ERASE_WHOLE_LINE, b"\r" + _ERASE_REST_OF_LINE)
    for move in _BETWEEN_LINES.finditer(data):
        at, position = _write(rows, at, data[position : move.start()]), move.end()
        if move[2] is None:
            rows[at] += _ERASE_REST_OF_LINE
            del rows[at + 1 :]
        else:
            distance = max(1, int(move[1] or 1)) * (-1 if move[2] in b"AF" else 1)
            at = min(max(0, at + distance), len(rows) - 1)
            rows[at] += b"\r"
    at = _write(rows, at, data[position:])
    lines = transcript.plain(b"\n".join(rows)).split("\n")
    while len(lines) > at + 1 and not lines[-1]:
        lines.pop()
    return "\n".join(lines)


def _write(rows: list[bytearray], at: int, data: bytes) -> int:
    """Writes from row `at` downwards, and returns the row that it ends on."""
    first, *others = data.split(b"\n")
    rows[at] += first
    for row, line in enumerate(others, at + 1):
        if row < len(rows):
            rows[row] += b"\r" + line
        else:
            rows.append(bytearray(line))
    return at + len(others)
