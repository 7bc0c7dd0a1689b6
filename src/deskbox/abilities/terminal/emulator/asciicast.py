"""Reading a recording's folder."""

import contextlib
from collections.abc import Iterator
from pathlib import Path


def parts_of(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.cast"))


def join_parts(folder: Path) -> Iterator[bytes]:
    """Yields the parts as one asciicast, line by line."""
    with contextlib.ExitStack() as closing:
        files = []
        for part in parts_of(folder):
            with contextlib.suppress(FileNotFoundError):
                files.append(closing.enter_context(part.open("rb")))
        for file in files:
            header = file.readline()
            yield header if file is files[0] else b""
            while lines := file.readlines(1 << 18):
                yield b"".join(line for line in lines if line.endswith(b"]\n"))
