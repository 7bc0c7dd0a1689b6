"""Fitting a command's output into a response: its head and tail, or one page at a time."""

import codecs
import dataclasses

from ...base.errors import DeskboxError
from ...base.json_size import json_size, start_within
from ...box.box import Box
from ...guest.shared.protocol import WINDOW
from . import processes
from .processes import Chunk, OutputRead, Process

MARKER = "... output truncated ..."
STREAMS = ("stdout", "stderr")
MAX_CHARACTER_BYTES = 4

_BEYOND_THE_END = 1 << 61


@dataclasses.dataclass(frozen=True)
class Excerpt:
    """One stream, whole or with its middle left out."""

    head: bytes
    tail: bytes = b""
    omitted: int = 0

    def text(self, hint: str) -> str:
        """Returns the excerpt as text. `hint` says how to get what is left out."""
        if not self.omitted:
            return decode(self.head + self.tail)
        return f"{decode(self.head)}\n{MARKER}\n[{self.omitted} bytes left out. {hint}]\n{decode(self.tail)}"


@dataclasses.dataclass(frozen=True)
class Page:
    """The next part of one stream."""

    data: bytes
    next_offset: int
    skipped: int
    """Bytes before `data` that the log no longer holds."""


def decode(data: bytes) -> str:
    return data.decode("utf-8", "replace")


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


def within_characters(streams: list[Excerpt], budget: int) -> list[Excerpt]:
    """Returns the streams cut to `budget` characters in all. What a short one leaves over goes to the other."""
    if sum(len(stream.head) + len(stream.tail) for stream in streams) <= budget:
        return streams
    lengths = [len(_characters(stream.head + stream.tail)) for stream in streams]
    shares = [max(budget // 2, budget - lengths[1]), max(budget // 2, budget - lengths[0])]
    return [
        stream if length <= share else _cut(stream, share)
        for stream, length, share in zip(streams, lengths, shares, strict=True)
    ]


def _cut(stream: Excerpt, share: int) -> Excerpt:
    start, end = (stream.head, stream.tail) if stream.omitted else (stream.head + stream.tail,) * 2
    head, tail = _bytes(_characters(start)[: share // 2]), _bytes(_characters(end)[-(share // 2) :])
    return Excerpt(head, tail, len(stream.head) + len(stream.tail) + stream.omitted - len(head) - len(tail))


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


def _pages(reading: OutputRead, offsets: tuple[int, int], as_text: bool) -> list[Page]:
    found = []
    for piece, offset, size in zip(reading.chunks, offsets, reading.process.sizes, strict=True):
        data = piece.data
        if as_text and (reading.process.running or piece.end < size):
            # Before a gap no more will come, and holding the last bytes back would stall the reader for ever.
            data = _without_partial_end(data) or (data if piece.end < size else b"")
        found.append(Page(data, piece.start + len(data), max(0, piece.start - offset)))
    return found


def shortened(page: Page, characters: int) -> Page:
    data = _bytes(_characters(page.data)[:characters])
    return Page(data, page.next_offset - len(page.data) + len(data), page.skipped)


def _without_partial_end(data: bytes) -> bytes:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    decoder.decode(data[-(MAX_CHARACTER_BYTES - 1) :])
    return data[: len(data) - len(decoder.getstate()[0])]


def _from_next_character(piece: Chunk) -> Chunk:
    start = piece.data[: MAX_CHARACTER_BYTES - 1]
    partial = len(start) - len(start.lstrip(bytes(range(0x80, 0xC0))))
    return Chunk(piece.start + partial, piece.data[partial:])


def _characters(data: bytes) -> str:
    """Decodes reversibly, unlike `decode`, so that a cut made in characters has an exact offset in bytes."""
    return data.decode("utf-8", "surrogateescape")


def _bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
