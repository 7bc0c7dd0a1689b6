"""The interface of a runtime's snapshot store."""

import dataclasses
import errno
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from .box_config import BoxConfig

Frozen = Callable[[], AbstractAsyncContextManager[None]]
"""Returns a context manager, within which no process of the box runs."""


MAX_SINGLE_FSYNCS = 50
"""Up to this many files are flushed one by one, as flushing a whole disk waits for everyone's writes."""

_MIN_FREE_BYTES = 256 << 20
_CHECK_INTERVAL_BYTES = 16 << 20
_BLOCK = 4096


class SpaceGuard:
    """Counts what is written to a folder, and raises ENOSPC before it takes the last of that disk."""

    def __init__(self, folder: int | str) -> None:
        self.used_bytes = 0
        self._folder, self._checked_at = folder, -_CHECK_INTERVAL_BYTES

    def reserve(self, size: int) -> None:
        self.used_bytes += max(size, _BLOCK)
        if self.used_bytes - self._checked_at >= _CHECK_INTERVAL_BYTES:
            self._checked_at, disk = self.used_bytes, os.statvfs(self._folder)
            if disk.f_bavail * disk.f_frsize - size < min(_MIN_FREE_BYTES, disk.f_blocks * disk.f_frsize // 20):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@dataclasses.dataclass(frozen=True, kw_only=True)
class SnapshotResult:
    size_bytes: int
    """The bytes that the snapshot added to the disk."""
    left_out: Sequence[str] = ()
    """What the snapshot lacks, besides the box's mounts and volumes."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class DiffQuery:
    under: Sequence[str] = ()
    """The paths to compare, with all that is below them. Empty means everything."""
    limit: int = 10_000
    """The number of changes wanted. The result has one more if there are more."""
    text_bytes: int = 0
    """How much text the whole result may hold."""
    text_paths: Sequence[str] | None = None
    """The only paths whose text is wanted, if not all."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Difference:
    """A change of content, kind, mode or owner. Times do not count, and a folder does not change with its entries."""

    path: str
    old_mode: int | None
    """The old `st_mode`, or None if the path did not exist."""
    new_mode: int | None
    texts: Sequence[str] | None = None
    """The old and the new text, if both are UTF-8 without NUL and `diff_policy` lets the diff hold them."""
    sizes: Sequence[int] = (0, 0)
    """The old and the new size in bytes."""


class Snapshots(ABC):
    """A runtime's snapshot store. The server chooses the ids. A box has been started before, unless `is_new` is set."""

    @abstractmethod
    async def take(self, box: BoxConfig, snapshot_id: str, frozen: Frozen) -> SnapshotResult:
        """Takes a snapshot of a running or stopped box. Once this returns, the snapshot survives a power cut."""

    @abstractmethod
    async def restore(self, box: BoxConfig, snapshot_id: str, *, is_new: bool) -> None:
        """Gives a stopped or new box the snapshot's files, in one step. They outlast the snapshot."""

    @abstractmethod
    async def compare(self, box: BoxConfig, snapshot_id: str | None, query: DiffQuery) -> Sequence[Difference]:
        """Returns the changes since the snapshot, or since the box was created. A folder precedes its content."""

    @abstractmethod
    async def export(self, snapshot_id: str, image_id: str, archive: Path) -> None:
        """Writes all of the snapshot's files, the image's too, as `docker save` would."""

    @abstractmethod
    async def load(self, archive: Path, snapshot_id: str) -> str:
        """Imports what `export` wrote. Returns the id of the image that the snapshot's boxes have."""

    @abstractmethod
    async def remove(self, snapshot_id: str) -> None:
        """Deletes a snapshot, which may be incomplete or gone already."""

    def disk_usage(self) -> int:
        """Returns the bytes that snapshots take, or 0 if that is not known.

        That includes what boxes keep of deleted snapshots, unless it counts in their own usage.
        """
        return 0

    @abstractmethod
    async def sweep(self, snapshot_ids: Collection[str]) -> None:
        """Deletes all snapshots but these. It is called once, before any other call."""
