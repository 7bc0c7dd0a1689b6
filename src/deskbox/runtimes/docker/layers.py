"""Image layers in DESKBOX_HOME, as tar archives named by their SHA-256.

The folder of each box, snapshot or image has a hard link to every layer that it needs. So a layer is stored once, and
the file system frees it with the last of those folders.
"""

import asyncio
import contextlib
import hashlib
import os
from collections.abc import AsyncIterable, Collection, Iterable, Sequence
from pathlib import Path

from ...base.state_file import disk_errors
from ..snapshots import SpaceGuard


class LayerFolder:
    """The layers of one holder, which has one writer at a time."""

    def __init__(self, holder: Path) -> None:
        self._path = holder / "docker-layers"

    def paths(self, digests: Iterable[str]) -> list[Path]:
        return [self._path / digest for digest in digests]

    async def add(self, content: AsyncIterable[bytes]) -> Path:
        """Stores a layer, which `link` then makes durable."""
        draft, digest = self._path / "draft", hashlib.sha256()
        try:
            with disk_errors():
                self._path.mkdir(0o700, parents=True, exist_ok=True)
                guard = SpaceGuard(str(self._path))
                with draft.open("wb") as file:

                    def write(data: bytes) -> None:
                        guard.reserve(len(data))
                        digest.update(data)
                        file.write(data)

                    async for data in content:
                        await asyncio.to_thread(write, data)
                    file.flush()
                    await asyncio.to_thread(os.fsync, file.fileno())
                return self._link(draft, digest.hexdigest())
        finally:
            draft.unlink(missing_ok=True)

    async def link(self, layers: Sequence[Path]) -> list[str]:
        """Gives this holder a share in the layers, and returns their digests."""
        with disk_errors():
            self._path.mkdir(0o700, parents=True, exist_ok=True)
            digests = [self._link(layer, layer.name).name for layer in layers]
            await asyncio.to_thread(self._flush)
        return digests

    def keep_only(self, digests: Collection[str]) -> None:
        for path in self._path.glob("*"):
            if path.name not in digests:
                path.unlink()

    def size(self, digests: Iterable[str]) -> int:
        return sum(path.stat().st_size for path in self.paths(digests) if path.exists())

    def is_shared(self) -> bool:
        return any(path.stat().st_nlink > 1 for path in self._path.glob("*"))

    def _link(self, source: Path, digest: str) -> Path:
        with contextlib.suppress(FileExistsError):
            os.link(source, self._path / digest)
        return self._path / digest

    def _flush(self) -> None:
        descriptor = os.open(self._path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
