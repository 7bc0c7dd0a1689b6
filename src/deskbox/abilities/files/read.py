"""Reading a file for a person or a model: some lines of its text, whatever its size and encoding, or its picture."""

import codecs
import contextlib
import dataclasses
from collections.abc import AsyncGenerator, AsyncIterator

from ...base.errors import DeskboxError
from ...guest.shared import text
from . import filesystem
from .paths import Scope

# What model APIs take, once base64 has added its third.
_MAX_IMAGE_SIZE = 3_750_000
_ENCODING_SAMPLE = 1 << 20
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
    content: str
    encoding: str
    next_line: int | None
    """The line to continue from, if the limit cut the text short."""
    cut_in_line: bool = False
    """The first line alone is over the limit, and the rest of it was skipped."""
    lines_in_all: int | None = None
    """The file's line count, given only if the first requested line is past the end."""


async def read_lines(scope: Scope, path: str, first: int, count: int | None, limit: int, *, detect: bool) -> Lines:
    """Returns at most `count` lines and `limit` characters, from line `first`. Without `detect`, assumes UTF-8."""
    async with contextlib.aclosing(filesystem.read(scope, path)) as chunks:
        start = await _sample(chunks)
        return await _lines(_encoding(start) if detect else "utf-8", start, chunks, first, count, limit)


async def view(scope: Scope, path: str, first: int, count: int | None, limit: int) -> Lines | Picture:
    """Returns lines as `read_lines` does, or an image as a picture. Any other binary file is refused."""
    async with contextlib.aclosing(filesystem.read(scope, path)) as chunks:
        start = await _sample(chunks)
        if media_type := _image_type(start):
            start += await _sample(chunks, _MAX_IMAGE_SIZE + 1 - len(start))
            if len(start) > _MAX_IMAGE_SIZE:
                message = f"read file: {path} is an image of over {_MAX_IMAGE_SIZE // 1000} kB."
                raise DeskboxError("too_large", f"{message} Make a smaller copy with a command.")
            return Picture(start, media_type)
        if text.is_binary(start):
            message = f"read file: {path} is binary. Look at it with a command such as file, xxd or base64."
            raise DeskboxError("invalid_request", message)
        return await _lines(_encoding(start), start, chunks, first, count, limit)


def _image_type(start: bytes) -> str | None:
    if start[:4] == b"RIFF" and start[8:12] == b"WEBP":
        return "image/webp"
    return next((kind for signature, kind in _IMAGE_SIGNATURES.items() if start.startswith(signature)), None)


async def _sample(chunks: AsyncIterator[bytes], size: int = _ENCODING_SAMPLE) -> bytes:
    start = b""
    while len(start) < size and (chunk := await anext(chunks, b"")):
        start += chunk
    return start


def _encoding(start: bytes) -> str:
    # A sample may end inside a character, which must not count as damage.
    return text.encoding_of(start if len(start) < _ENCODING_SAMPLE else start[: start.rfind(b" ") + 1] or start)


async def _lines(
    encoding: str, start: bytes, rest: AsyncIterator[bytes], first: int, count: int | None, limit: int
) -> Lines:
    parts: list[str] = []
    to_skip, size, lines = first - 1, 0, 0
    ends_in_line = False
    async with contextlib.aclosing(_decoded(start, rest, encoding)) as pieces:
        async for piece in pieces:
            if to_skip:
                ends_in_line = not piece.endswith("\n") if piece else ends_in_line
                skipped = min(to_skip, piece.count("\n"))
                piece, to_skip = (piece.split("\n", skipped)[-1] if skipped == to_skip else ""), to_skip - skipped
            parts.append(piece)
            size, lines = size + len(piece), lines + piece.count("\n")
            if size > limit or (count is not None and lines >= count):
                break
    content = "".join(parts)
    if first > 1 and not content:
        return Lines("", encoding, None, lines_in_all=first - 1 - to_skip + ends_in_line)
    if count is not None and lines >= count:
        content = content[: len(content) - len(content.split("\n", count)[-1])]
    if len(content) <= limit:
        return Lines(content, encoding, None)
    full_lines = content[: content.rfind("\n", 0, limit) + 1]
    return Lines(full_lines or content[:limit], encoding, first + max(1, full_lines.count("\n")), not full_lines)


async def _decoded(start: bytes, rest: AsyncIterator[bytes], encoding: str) -> AsyncGenerator[str]:
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    # A UTF-8 mark stays, so that writing the text back keeps it. A wide one means nothing once decoded.
    yield decoder.decode(start) if encoding == "utf-8" else decoder.decode(start).removeprefix("\ufeff")
    async for chunk in rest:
        yield decoder.decode(chunk)
    yield decoder.decode(b"", final=True)
