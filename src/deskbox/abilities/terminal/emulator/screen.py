"""A terminal's state: the emulator, and what it leaves to us (queries, modes, prompt marks)."""

import codecs
import collections
import re

import avt
import avt.util

from .limits import MAX_ROWS, SCROLLBACK_LINES, clamp_size
from .modes import MODE_SEQUENCE, Modes
from .prompt_marks import Shell

_SPECIAL = re.compile(
    rb"\x1b(?:\[(?:(?P<query>\??6n|5n|[>=]?0?c|18t)"
    rb"|(?P<repeat>\d{4,60})b|(?P<erase>3J))"
    rb"|\](?:133;(?P<mark>[A-D][^\a\x1b]{0,100})|(?P<colour>1[01]);\?)(?:\a|\x1b\\)"
    rb"|(?P<mode>%s))" % MODE_SEQUENCE.encode()
)
_UNFINISHED = re.compile(rb"\x1b(?:\[[\d;?<>= ]*|\][^\a\x1b]*\x1b?)?\Z")
_MAX_SPECIAL_LENGTH = 120
_BELL_OR_STRING = re.compile(rb"\x1b\][^\a\x1b]*\a|(\a)")
_FIXED_ANSWERS = {b"5n": "\x1b[0n", b"c": "\x1b[?62;22c", b">c": "\x1b[>1;10;0c", b"=c": "\x1bP!|00000000\x1b\\"}
_COLOURS = {b"10": "rgb:cccc/cccc/cccc", b"11": "rgb:0000/0000/0000"}
_MAX_REPEAT = 999
# The emulator holds every line that one feed scrolls off, at full width.
_SLICE = 2048
_MAX_ANSWERS = 64
_STATEFUL = (b"\x1b", b"\x0e", b"\x0f")


class Screen:
    def __init__(self, cols: int, rows: int, offset: int = 0) -> None:
        self.vt = avt.Vt(*clamp_size(cols, rows), scrollback_limit=0)
        self.offset = offset
        self.shell = Shell()
        self.modes = Modes()
        self.scrollback: collections.deque[avt.Line] = collections.deque(maxlen=SCROLLBACK_LINES)
        self.scrolled = 0
        self.bells = 0
        self.changed_rows: set[int] = set()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = b""

    @property
    def undrawn(self) -> bytes:
        """The end of the output, if that is only the start of a character or of a sequence that is handled here."""
        return self._decoder.getstate()[0] + self._held

    def feed(self, data: bytes) -> list[tuple[int, str]]:
        """Draws output, and returns the responses to the program's queries, each with its query's end offset."""
        base, data = self.offset - len(self._held), self._held + data
        self.offset = base + len(data)
        answers, position = [], 0
        for special in _SPECIAL.finditer(data):
            self._draw(data[position : special.start()])
            position = special.end()
            if answer := self._handle(special, base):
                answers.append((base + position, answer))
        unfinished = _UNFINISHED.search(data, max(position, len(data) - _MAX_SPECIAL_LENGTH))
        end = unfinished.start() if unfinished else len(data)
        self._draw(data[position:end])
        self._held = data[end:]
        return answers[-_MAX_ANSWERS:]

    def resize(self, cols: int, rows: int) -> None:
        if clamp_size(cols, rows) != self.vt.size:
            self._record_changes(*self.vt.resize(*clamp_size(cols, rows)))
            self.changed_rows.update(range(MAX_ROWS))

    def lines(self) -> list[str]:
        return [line.text.rstrip() for line in self.vt.view()]

    def history(self) -> list[str]:
        """Returns the scrollback and the screen, with wrapped lines joined."""
        joiner = avt.util.TextUnwrapper()
        joined = [*map(joiner.push, [*self.scrollback, *self.vt.view()]), joiner.flush()]
        return "\n".join(line.rstrip() for line in joined if line is not None).rstrip("\n").split("\n")

    def _handle(self, special: re.Match[bytes], base: int) -> str | None:
        self._draw(b"\x1b[%db" % _MAX_REPEAT if special["repeat"] else special.group())
        if special["mark"]:
            self.shell.mark(special["mark"], base + special.start(), base + special.end())
        elif special["mode"]:
            self.modes.apply(special.group().decode())
        elif special["erase"]:
            self.scrollback.clear()
        elif colour := special["colour"]:
            return f"\x1b]{colour.decode()};{_COLOURS[colour]}\x1b\\"
        elif query := special["query"]:
            return self._answer(query)
        return None

    def _answer(self, query: bytes) -> str:
        (cols, rows), cursor = self.vt.size, self.vt.cursor
        if query.endswith(b"6n"):
            return f"\x1b[{query[:-2].decode()}{cursor.row + 1};{min(cursor.col + 1, cols)}R"
        return f"\x1b[8;{rows};{cols}t" if query == b"18t" else _FIXED_ANSWERS[query.replace(b"0c", b"c")]

    def _draw(self, data: bytes) -> None:
        if b"\a" in data:
            self.bells += any(_BELL_OR_STRING.findall(data))
        text = self._decoder.decode(_abridged(data))
        for start in range(0, len(text), _SLICE):
            self._record_changes(*self.vt.feed_str(text[start : start + _SLICE]))

    def _record_changes(self, changed_rows: list[int], scrolled_off: list[avt.Line]) -> None:
        self.changed_rows.update(changed_rows)
        self.scrollback.extend(scrolled_off)
        self.scrolled += len(scrolled_off)


def _abridged(data: bytes) -> bytes:
    """Drops the middle of a flood of plain lines, which would pass through the screen and the scrollback unseen."""
    visible = SCROLLBACK_LINES + MAX_ROWS
    if len(data) < 4 * visible or data.count(b"\r\n") < visible + 2 * MAX_ROWS:
        return data
    start = len(data) - len(data.split(b"\r\n", MAX_ROWS)[-1])
    end = len(data.rsplit(b"\r\n", visible)[0])
    return data if any(data.find(byte, 0, end) >= 0 for byte in _STATEFUL) else data[:start] + data[end + 2 :]
