"""The newest output as it was written, and as plain text."""

import re

MAX_SIZE = 4 << 20

_SEQUENCE = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*(?:[@-~]|\Z)|[\]PX^_][^\a\x1b]*(?:\a|\x1b\\)?|[ -/]*(?:[0-~]|\Z))"
    r"|[\x00-\x07\x0b-\x0c\x0e-\x1f\x7f-\x9f]"
)
_ERASE_LINE = re.compile(r"\x1b\[[012]?K")
_FIRST_COLUMN = re.compile(r"\x1b\[[01]?G")
_ERASED = "\ufffe"
_REDRAW = re.compile(rb"\x1b\[[\d;]*[AFHfd]|\x1b[Mc]")
_COMMAND_BEGAN = re.compile(rb"\x1b\]133;C[^\a\x1b]*(?:\a|\x1b\\)")
_UNFINISHED = re.compile(
    rb"(?:\x1b(?:\[[0-?]*[ -/]*|\][^\a\x1b]*\x1b?|[ "
    rb"-/]*)|[\xc2-\xdf]|[\xe0-\xef][\x80-\xbf]?|[\xf0-\xf4][\x80-\xbf]{0,2})\Z"
)
# A program's own prompt may well end in the first letter or two of what was typed.
_MIN_ECHO_LENGTH = 2
_MARK = b"\x1b]133;"
# From the end of a prompt to the start of its command, or failing that mark, to the end of the line.
_COMMAND_LINE = re.compile(rb"\x1b\]133;B(?:(?:(?!\x1b\]133;).)*(?=\x1b\]133;C)|[^\n]*)", re.DOTALL)


class Transcript:
    def __init__(self, offset: int) -> None:
        self.start = offset
        self._data = bytearray()

    @property
    def end(self) -> int:
        return self.start + len(self._data)

    def append(self, offset: int, data: bytes) -> None:
        if offset != self.end:
            self.start = offset
            self._data = bytearray()
        self._data += data
        self.forget_before(self.end - MAX_SIZE)

    def forget_before(self, offset: int) -> None:
        if offset > self.start:
            del self._data[: offset - self.start]
            self.start = offset

    def between(self, start: int, end: int) -> bytes:
        return bytes(self._data[max(0, start - self.start) : max(0, end - self.start)])

    def command_start(self, since: int) -> int | None:
        """Returns where the output of the first command after `since` begins, behind the echo of its line."""
        found = _COMMAND_BEGAN.search(self._data, max(0, since - self.start))
        return self.start + found.end() if found else None

    def without_command_lines(self, start: int) -> bytes:
        """Returns the output from `start` on, less what a shell echoed at its prompts."""
        at = max(0, start - self.start)
        last_mark = self._data.rfind(_MARK, 0, at)
        follows_prompt = last_mark >= 0 and self._data.startswith(_MARK + b"B", last_mark)
        is_at_prompt = follows_prompt and self._data.find(b"\n", last_mark, at) < 0
        prompt_end = _MARK + b"B\a" if is_at_prompt else b""
        return _COMMAND_LINE.sub(b"", prompt_end + self._data[at:])


def redraws(data: bytes) -> bool:
    """Returns whether the cursor goes back over earlier lines, which makes nonsense of the plain text."""
    return _REDRAW.search(data) is not None


def plain(data: bytes) -> str:
    text = _FIRST_COLUMN.sub("\r", _ERASE_LINE.sub(_ERASED, data.decode(errors="replace")))
    text = _SEQUENCE.sub("", text).replace("\r\n", "\n")
    if not any(mark in text for mark in ("\r", "\b", _ERASED)):
        return text
    return "\n".join(map(_overwritten, text.split("\n")))


def _overwritten(line: str) -> str:
    """Returns what is left of a line that a progress bar or a line editor has gone back over."""
    cells: list[str] = []
    column = 0
    for piece in re.split(f"([\r\b{_ERASED}])", line):
        if piece == _ERASED:
            del cells[column:]
        elif piece in ("\r", "\b"):
            column = max(0, column - 1) if piece == "\b" else 0
        else:
            cells[column : column + len(piece)] = piece
            column += len(piece)
    return "".join(cells)


def without_echo(text: str, typed: str) -> str:
    """Returns `text` without the first echo of each typed line, or an echo that has only begun to arrive."""
    lines = text.split("\n")
    at = 0
    for line in filter(None, map(str.strip, typed.splitlines())):
        found = next((index for index in range(at, len(lines)) if lines[index].rstrip().endswith(line)), None)
        if found is None:
            sizes = range(len(line), _MIN_ECHO_LENGTH, -1)
            begun = next((size for size in sizes if lines[-1].endswith(line[:size])), 0)
            lines[-1] = lines[-1][: len(lines[-1]) - begun]
        else:
            lines[found], at = lines[found].rstrip().removesuffix(line), found + 1
    return "\n".join(lines)


def complete_length(data: bytes) -> int:
    """Returns how much of `data` comes before an escape sequence or a character that has only begun."""
    unfinished = _UNFINISHED.search(data, max(0, len(data) - 256))
    return unfinished.start() if unfinished else len(data)
