"""The format in which a tree of files is sent and stored. Both ends import this module.

A stream is a sequence of records, closed by END. A listing has an ENTRY for each path, sorted by name, with a directory
before its content. A file's content is cut into pieces, which are identified by digest. A piece is a bitmap of its
pages followed by the pages that are not all zeros, so equal content has equal digests wherever its holes are.
"""

from __future__ import annotations

import json
import struct
from _blake2 import blake2b  # hashlib loads OpenSSL, and that loads whatever the image's openssl.cnf names
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

ENTRY, PIECE, TEXT, END = range(1, 5)
HEADER = struct.Struct("!BI")

PAGE = 4096
SPAN = 1 << 20
"""How much of a file one piece covers."""
MAP = SPAN // PAGE // 8

_ZEROS = bytes(PAGE)


class Entry(NamedTuple):
    path: str
    mode: int
    uid: int
    gid: int
    atime_ns: int
    mtime_ns: int
    attributes: dict[str, str]
    """The extended attributes, with values in hex."""
    link: str = ""
    first_name: str = ""
    """The first path of a file that has several hard links. It is set in that path's own entry too."""
    size: int = 0
    is_sparse: bool = False
    mark: str = ""
    """A fingerprint of the inode. Equal marks prove equal content, unless they are empty."""
    pieces: Iterable[tuple[int, str, int]] = ()
    """The number, digest and length of each piece that is not all zeros."""

    @property
    def is_hard_link(self) -> bool:
        return self.first_name not in ("", self.path)

    @classmethod
    def parse(cls, payload: bytes) -> Entry:
        return cls(*json.loads(payload))

    def as_record(self) -> bytes:
        return record(ENTRY, json.dumps(self, separators=(",", ":")).encode())


def record(kind: int, payload: bytes = b"") -> bytes:
    return HEADER.pack(kind, len(payload)) + payload


def records(stream: IO[bytes]) -> Iterator[bytes]:
    """Yields the payloads up to END. The stream's sender must be trusted."""
    while len(header := stream.read(HEADER.size)) == HEADER.size:
        kind, length = HEADER.unpack(header)
        if kind == END:
            return
        if len(payload := stream.read(length)) < length:
            break
        yield payload
    raise ValueError("the stream ended early")


def digest_of(data: bytes) -> str:
    return blake2b(data, digest_size=32).hexdigest()


def pack_piece(data: bytes) -> bytes:
    """Encodes one span of a file. The result is empty if the span is all zeros."""
    every_page = (data[at : at + PAGE] for at in range(0, len(data), PAGE))
    pages = {number: page for number, page in enumerate(every_page) if not _ZEROS.startswith(page)}
    return b"".join((sum(1 << number for number in pages).to_bytes(MAP, "little"), *pages.values())) if pages else b""


def unpack_piece(piece: bytes) -> Iterator[tuple[int, bytes]]:
    """Yields each run of pages, with its offset in the piece's span."""
    present, start, taken = int.from_bytes(piece[:MAP], "little"), 0, MAP
    for run in f"{present:b}"[::-1].split("0"):
        if length := len(run) * PAGE:
            yield start, piece[taken : taken + length]
        start, taken = start + length + PAGE, taken + length


def listing_order(path: str) -> list[str]:
    return path.split("/")


def is_under(path: str, folders: Iterable[str]) -> bool:
    """Whether `path` is one of `folders` or inside one. The empty string stands for the root."""
    return any(not folder or path == folder or path.startswith(f"{folder}/") for folder in folders)


def top_folders(folders: Iterable[str]) -> list[str]:
    """Returns the folders that are not inside another, in listing order."""
    found: list[str] = []
    for folder in sorted(folders, key=listing_order):
        if not is_under(folder, found):
            found.append(folder)
    return found


def as_text(data: bytes) -> str | None:
    try:
        return None if b"\0" in data else data.decode()
    except ValueError:
        return None
