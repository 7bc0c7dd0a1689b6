"""Fitting a command's output into a response: its head and tail, or one page at a time."""

import codecs
import dataclasses
from collections.abc import Callable

from ...base.errors import DeskboxError
from ...base.json_size import json_size, start_within
from ...box.box import Box
from ...guest.shared.protocol import WINDOW
from ..budget import MARKER as MARKER
from . import processes
from .processes import Chunk, OutputRead, Process

STREAMS = ("stdout", "stderr")
MAX_CHARACTER_BYTES = 4

ToText = Callable[[bytes], str]

_BEYOND_THE_END = 1 << 61


def decode(data: bytes) -> str:
    return data.decode("utf-8", "replace")


@dataclasses.dataclass(frozen=True)
class Excerpt:
    """One stream, whole or with its middle left out."""

    head: bytes
    tail: bytes = b""
    omitted: int = 0

    @property
    def size(self) -> int:
        return len(self.head) + self.omitted + len(self.tail)

    def text(self, hint: str, to_text: ToText = decode) -> str:
        """Returns the excerpt as text. `hint` says how to get what is left out."""
        if not self.omitted:
            return to_text(self.head + self.tail)
        return f"{to_text(self.head)}\n{MARKER}\n[{self.omitted} bytes left out. {hint}]\n{to_text(self.tail)}"


@dataclasses.dataclass(frozen=True)
class Page:
    """The next part of one stream."""

    data: bytes
    next_offset: int
    skipped: int
    """Bytes before `data` that the log no longer holds."""


async def excerpts(box: Box, first: OutputRead, budgets: tuple[int, int]) -> list[Excerpt]:
    """Returns each stream within its budget of bytes. `first` was read from the start, after the command ended."""
    found = []
    for index, (piece, size, budget) in enumerate(zip(first.chunks, first.process.sizes, budgets, strict=True)):
        start = piece.data if piece.start == 0 else b""
        head_end = size if size <= budget else budget // 2
        head = start[:head_end] + (await _span(box, first.process, index, len(start), head_end, contiguous=True)).data
        tail_start = max(len(head), size - (budget - len(head)))
        tail = await _span(box, first.process, index, tail_start, size, contiguous=False)
        if tail.start > len(head):
            head, tail = _without_partial_end(head), _from_next_character(tail)
        found.append(Excerpt(head, tail.data, size - len(head) - len(tail.data)))
    return found


async def _span(box: Box, process: Process, index: int, start: int, end: int, *, contiguous: bool) -> Chunk:
    """Returns bytes of one stream up to `end`. At a gap it stops if `contiguous`, and otherwise starts afresh."""
    data = bytearray()
    while (at := start + len(data)) < end:
        offsets = (at, _BEYOND_THE_END) if index == 0 else (_BEYOND_THE_END, at)
        try:
            piece = (await processes.read(box, process.id, offsets, min(WINDOW, end - at))).chunks[index]
        except DeskboxError as error:
            if error.code != "process_not_found":  # its log made room for newer ones; the result still stands
                raise
            break
        if not piece.data or piece.start < at or (piece.start > at and contiguous):
            break
        if piece.start > at:
            start, data = piece.start, bytearray()
        data += piece.data[: max(0, end - piece.start)]
    return Chunk(start, bytes(data))


def _cut(stream: Excerpt, share: int) -> Excerpt:
    start, end = (stream.head, stream.tail) if stream.omitted else (stream.head + stream.tail,) * 2
    head, tail = _bytes(_characters(start)[: share // 2]), _bytes(_characters(end)[-(share // 2) :])
    return Excerpt(head, tail, stream.size - len(head) - len(tail))


def within_json_size(stream: Excerpt, limit: int) -> Excerpt:
    """Returns the stream cut so that it takes at most `limit` bytes in JSON, where escapes can make it much larger."""
    text = decode(stream.head + stream.tail)
    if json_size(text) <= limit:
        return stream
    fitting = min(len(start_within(end, limit // 2)) for end in (text, text[::-1]))
    return _cut(stream, 2 * fitting)


async def pages(
    box: Box, process_id: str, offsets: tuple[int, int], limit: int, *, wait: float, eager: bool, as_text: bool
) -> tuple[Process, list[Page]]:
    """Returns the process and the next page of each stream. With `as_text`, a page ends on a whole character."""
    reading = await processes.read(box, process_id, offsets, limit, wait=wait, eager=eager)
    found = _pages(reading, offsets, as_text)
    has_half_a_character = any(piece.data for piece in reading.chunks) and not any(page.data for page in found)
    if eager and reading.process.running and has_half_a_character:
        seen = [piece.end for piece in reading.chunks]
        reading = await processes.read(box, process_id, offsets, limit, wait=wait, eager=True, seen=seen)
        found = _pages(reading, offsets, as_text)
    return reading.process, found


async def tails(box: Box, process_id: str, size: int) -> list[bytes]:
    """Returns the last `size` bytes of each stream."""
    stdout, stderr = (await processes.read(box, process_id, (0, 0), 0)).process.sizes
    reading = await processes.read(box, process_id, (max(0, stdout - size), max(0, stderr - size)), size)
    return [without_partial_start(chunk.data) for chunk in reading.chunks]


def _pages(reading: OutputRead, offsets: tuple[int, int], as_text: bool) -> list[Page]:
    found = []
    for piece, offset, size in zip(reading.chunks, offsets, reading.process.sizes, strict=True):
        data = piece.data
        if as_text and (reading.process.running or piece.end < size):
            # Before a gap no more will come, and holding the last bytes back would stall the reader for ever.
            data = _without_partial_end(data) or (data if piece.end < size else b"")
        found.append(Page(data, piece.start + len(data), max(0, piece.start - offset)))
    return found


def _without_partial_end(data: bytes) -> bytes:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    decoder.decode(data[-(MAX_CHARACTER_BYTES - 1) :])
    return data[: len(data) - len(decoder.getstate()[0])]


def _from_next_character(piece: Chunk) -> Chunk:
    data = without_partial_start(piece.data)
    return Chunk(piece.end - len(data), data)


def without_partial_start(data: bytes) -> bytes:
    start = data[: MAX_CHARACTER_BYTES - 1]
    return data[len(start) - len(start.lstrip(bytes(range(0x80, 0xC0)))) :]


def _characters(data: bytes) -> str:
    """Decodes reversibly, unlike `decode`, so that a cut made in characters has an exact offset in bytes."""
    return data.decode("utf-8", "surrogateescape")


def _bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
