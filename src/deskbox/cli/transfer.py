"""Streaming files to and from the server, with a progress bar."""

import contextlib
import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from ..base.errors import DeskboxError
from ..client.http_exchange import Response
from ..client.rest import RestClient
from ..guest.shared import text
from ..guest.shared.atomic_write import AtomicWrite
from . import output

_CHUNK_BYTES = 1 << 20


def chunks(file: BinaryIO) -> Iterator[bytes]:
    return iter(lambda: file.read(_CHUNK_BYTES), b"")


def read_text(path: str) -> str:
    """Returns the text of a file, or of stdin for `-`."""
    try:
        return text.decode(sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes())
    except UnicodeDecodeError as error:
        line, source = error.object.count(b"\n", 0, error.start) + 1, "the input" if path == "-" else path
        raise DeskboxError("invalid_request", f"Line {line} of {source} is not UTF-8. Save it as UTF-8.") from None


def with_progress(source: Iterable[bytes], advance: Callable[[int], None]) -> Iterator[bytes]:
    for chunk in source:
        advance(len(chunk))
        yield chunk


@contextlib.contextmanager
def upload_archive(path: str) -> Iterator[Iterator[bytes]]:
    """Opens an archive, or stdin for `-`, and yields its chunks. The progress bar shows only while they are read."""

    def read(file: BinaryIO) -> Iterator[bytes]:
        with output.transfer_progress("sending the archive", os.fstat(file.fileno()).st_size or None) as advance:
            yield from with_progress(chunks(file), advance)

    with contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
        yield read(file)


@contextlib.contextmanager
def download(client: RestClient, response: Response, label: str, total_bytes: int | None) -> Iterator[BinaryIO]:
    """Yields the response's body as a file. Reading it advances a progress bar."""

    class Body(io.RawIOBase):
        def readable(self) -> bool:
            return True

        def readinto(self, buffer: Any) -> int:
            data = client.read(response, len(buffer))
            buffer[: len(data)] = data
            advance(len(data))
            return len(data)

    with output.transfer_progress(label, total_bytes) as advance:
        yield io.BufferedReader(Body(), _CHUNK_BYTES)


def save(body: BinaryIO, path: Path, mode: int) -> int:
    """Writes a download to `path` and returns its size. A download that breaks off leaves the old file as it was."""
    if path.exists() and not path.is_file():  # such as /dev/stdout
        with path.open("wb") as device:
            return sum(map(device.write, chunks(body)))
    path.parent.mkdir(parents=True, exist_ok=True)
    with AtomicWrite(os.path.realpath(path)) as replacement, open(replacement.fd, "wb", closefd=False) as file:
        size = sum(map(file.write, chunks(body)))
        file.flush()
        replacement.commit(None if path.exists() else mode & 0o755)
    return size
