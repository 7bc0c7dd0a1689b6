"""Reading a file for a person or a model: some lines of its text, whatever its size and encoding, or its picture."""

import asyncio
import codecs
import contextlib
import dataclasses
from collections.abc import AsyncGenerator, AsyncIterator
from pathlib import PurePosixPath

from ...base.errors import DeskboxError
from ...guest.shared import text
from ..budget import Budget
from . import encodings, filesystem
from .paths import Scope

# What model APIs take, once base64 has added its third.
_MAX_IMAGE_SIZE = 3_750_000
_IMAGE_SIGNATURES = {
    b"\x89PNG\r\n\x1a\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF87a": "image/gif",
    b"GIF89a": "image/gif",
}


@dataclasses.dataclass(frozen=True)
class Picture:
    data: bytes
    media_type: str


@dataclasses.dataclass(frozen=True)
class Lines:
    pieces: list[bytes]
    """The text as UTF-8, in pieces that are whole characters. One large string could take four times the memory."""
    encoding: str
    is_guess: bool
    next_line: int | None
    """The line to continue from, if the limit cut the text short."""
    next_column: int | None = None
    """The character of that line to continue from, if the line alone is over the limit."""
    lines_in_all: int | None = None
    """The file's line count, given only if the first requested line is past the end."""

    @property
    def content(self) -> str:
        return b"".join(self.pieces).decode()


@dataclasses.dataclass(frozen=True)
class Range:
    """At most `count` lines from line `first`, which take at most `limit` bytes as JSON."""

    first: int
    count: int | None
    limit: int
    column: int = 1
    """The character of the first line to start at."""
    max_lines: int | None = None
    """Unlike `count`, this is part of the limit: stopping here cuts the text short."""


async def read_lines(scope: Scope, path: str, wanted: Range, encoding: str | None) -> Lines:
    """Returns some of a file's lines. Without an `encoding`, a file that is not marked or UTF-8 gets a guess."""
    async with contextlib.aclosing(filesystem.read(scope, path)) as chunks:
        start = await _sample(chunks)
        return await _lines(*await _encoding(start, encoding), start, chunks, wanted)


async def view(scope: Scope, path: str, wanted: Range, encoding: str | None) -> Lines | Picture:
    """Returns lines as `read_lines` does, or an image as a picture. Any other binary file is refused."""
    async with contextlib.aclosing(filesystem.read(scope, path)) as chunks:
        start = await _sample(chunks)
        if media_type := _image_type(start):
            start += await _sample(chunks, _MAX_IMAGE_SIZE + 1 - len(start))
            if len(start) > _MAX_IMAGE_SIZE:
                message = f"read file: {path} is an image of over {_MAX_IMAGE_SIZE // 1000} kB."
                raise DeskboxError("too_large", f"{message} Make a smaller copy with a command.")
            return Picture(start, media_type)
        encoding, is_guess = await _encoding(start, encoding)
        if text.is_binary(start, encoding):
            advice = pdf_advice(scope, path, start) or "Look at it with a command such as file, xxd or base64."
            raise DeskboxError("invalid_request", f"read file: {path} is binary. {advice}")
        return await _lines(encoding, is_guess, start, chunks, wanted)


def pdf_advice(scope: Scope, path: str, start: bytes) -> str | None:
    """Says how to get the text of a file that starts with these bytes, if it is a PDF."""
    if not start.startswith(b"%PDF-"):
        return None
    url = PurePosixPath(scope.absolute(path)).as_uri()
    return f"It is a PDF. For its text, navigate the browser to {url} and read the page."


def _image_type(start: bytes) -> str | None:
    if start[:4] == b"RIFF" and start[8:12] == b"WEBP":
        return "image/webp"
    return next((kind for signature, kind in _IMAGE_SIGNATURES.items() if start.startswith(signature)), None)


async def _sample(chunks: AsyncIterator[bytes], size: int = encodings.SAMPLE) -> bytes:
    start = b""
    while len(start) < size and (chunk := await anext(chunks, b"")):
        start += chunk
    return start


async def _encoding(start: bytes, given: str | None) -> tuple[str, bool]:
    """Returns the encoding to read a file in, and whether it is a guess."""
    if given == "utf-8":
        return given, False
    if declared := text.declared_encoding(start, given):
        return declared, False
    if encodings.is_utf8(start):
        return "utf-8", False
    return await asyncio.to_thread(encodings.guess, start) or "utf-8", True


async def _lines(encoding: str, is_guess: bool, start: bytes, rest: AsyncIterator[bytes], wanted: Range) -> Lines:
    kept: list[bytes] = []
    to_skip, columns_to_skip, lines = wanted.first - 1, wanted.column - 1, 0
    room = Budget(wanted.limit, wanted.max_lines or wanted.limit)
    ends_in_line = False
    async with contextlib.aclosing(_decoded(start, rest, encoding)) as pieces:
        async for piece in pieces:
            if to_skip:
                ends_in_line = not piece.endswith("\n") if piece else ends_in_line
                skipped = min(to_skip, piece.count("\n"))
                piece, to_skip = (piece.split("\n", skipped)[-1] if skipped == to_skip else ""), to_skip - skipped
            if columns_to_skip:
                line, line_break, _ = piece.partition("\n")
                piece = piece[min(columns_to_skip, len(line)) :]
                columns_to_skip = 0 if line_break else max(0, columns_to_skip - len(line))
            if wanted.count is not None and lines + piece.count("\n") >= wanted.count:
                piece = piece[: len(piece) - len(piece.split("\n", wanted.count - lines)[-1])]
            left = room.less(piece)
            fitting = room.start_of(piece) if left.is_overdrawn else piece
            kept.append(fitting.encode())
            room, lines = left, lines + fitting.count("\n")
            if room.is_overdrawn and lines:
                return Lines(_full_lines(kept), encoding, is_guess, wanted.first + lines)
            if room.is_overdrawn:
                column = wanted.column + sum(len(each.decode()) for each in kept)
                return Lines(kept, encoding, is_guess, wanted.first, column)
            if lines == wanted.count:
                break
    if wanted.first > 1 and not any(kept):
        return Lines([], encoding, is_guess, None, lines_in_all=wanted.first - 1 - to_skip + ends_in_line)
    return Lines(kept, encoding, is_guess, None)


def _full_lines(pieces: list[bytes]) -> list[bytes]:
    last = max(index for index, piece in enumerate(pieces) if b"\n" in piece)
    return [*pieces[:last], pieces[last][: pieces[last].rindex(b"\n") + 1]]


async def _decoded(start: bytes, rest: AsyncIterator[bytes], encoding: str) -> AsyncGenerator[str]:
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    # A UTF-8 mark stays, so that writing the text back keeps it. A wide one means nothing once decoded.
    yield decoder.decode(start) if encoding == "utf-8" else decoder.decode(start).removeprefix(text.BOM)
    async for chunk in rest:
        yield decoder.decode(chunk)
    yield decoder.decode(b"", final=True)
