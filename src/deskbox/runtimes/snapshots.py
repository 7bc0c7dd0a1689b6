"""What a runtime that has snapshots, or mounts for review, must do with them."""

import dataclasses
import errno
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Literal

from .box_config import BoxConfig

Frozen = Callable[[], AbstractAsyncContextManager[None]]
"""Within it, no process of the box runs."""


FLUSHED_SINGLY = 50
"""Flushing a whole disk waits for everyone's writes, so this many files are flushed one by one."""

_SPARE_BYTES = 256 << 20
_CHECK_EVERY = 16 << 20
_BLOCK = 4096


class Space:
    """Counts what a snapshot writes to a folder, as it must not take the last of that disk."""

    def __init__(self, folder: int | str) -> None:
        self.taken = 0
        self._folder, self._checked_at = folder, -_CHECK_EVERY

    def reserve(self, size: int) -> None:
        self.taken += max(size, _BLOCK)
        if self.taken - self._checked_at >= _CHECK_EVERY:
            self._checked_at, disk = self.taken, os.statvfs(self._folder)
            if disk.f_bavail * disk.f_frsize - size < min(_SPARE_BYTES, disk.f_blocks * disk.f_frsize // 20):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Taken:
    size_bytes: int
    """What it added to the disk."""
    left_out: Sequence[str] = ()
    """Paths besides the box's mounts and volumes."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Question:
    under: Sequence[str] = ()
    """Only these paths and what is below them. Empty is everything."""
    most: int = 10_000
    """The answer stops after one more than this."""
    text_bytes: int = 0
    """How much text the whole answer may hold."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Difference:
    """A change of content, kind, mode or owner. Times do not count, so nor does a folder for what is in it."""

    path: str
    old_mode: int | None
    """As `st_mode`. None where it did not exist."""
    new_mode: int | None
    texts: Sequence[str] | None = None
    """Before and after, if each is absent, a link, or UTF-8 without NUL of up to `LARGEST_TEXT`, and there was room."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Proposal(Difference):
    """A change that waits in a mount for review."""

    host_path: str
    inner_path: str
    """Within the folder."""
    version: str
    """A digest of the box's side, and so of `texts`."""
    changed_on_host: bool
    link: str | None = None
    """Where it leads, if the box's side is a link."""


Refusal = Literal["changed_on_host", "changed_in_box", "blocked", "unsupported"]


class Snapshots(ABC):
    """Ids are the server's. A box that is given has been started before, unless it `is_new`."""

    @abstractmethod
    async def take(self, box: BoxConfig, snapshot_id: str, frozen: Frozen) -> Taken:
        """Of a running or stopped box. Once it returns, the snapshot outlasts a power cut."""

    @abstractmethod
    async def restore(self, box: BoxConfig, snapshot_id: str, *, is_new: bool) -> None:
        """Gives a stopped or new box the snapshot's files, in one step. They outlast the snapshot."""

    @abstractmethod
    async def compare(self, box: BoxConfig, snapshot_id: str | None, question: Question) -> Sequence[Difference]:
        """From the snapshot, or from what the box was made with, to its files now. A folder precedes its content."""

    @abstractmethod
    async def export(self, snapshot_id: str, image_id: str, archive: Path) -> None:
        """Writes all its files, the image's too, as `docker save` would."""

    @abstractmethod
    async def load(self, archive: Path, snapshot_id: str) -> str:
        """From what `export` writes. Returns the id of the image that its boxes have."""

    @abstractmethod
    async def remove(self, snapshot_id: str) -> None:
        """It may be half made, or gone."""

    def disk_usage(self) -> int:
        """With what boxes keep of deleted snapshots, unless that counts in their own usage. 0 if it is not known."""
        return 0

    @abstractmethod
    async def sweep(self, snapshot_ids: Collection[str]) -> None:
        """Removes all others. It is called once, before any other call."""


class Reviews(ABC):
    """Paths are as the box sees them."""

    @abstractmethod
    async def proposals(self, box: BoxConfig, question: Question) -> Sequence[Proposal]: ...

    @abstractmethod
    async def apply(
        self, box: BoxConfig, versions: Mapping[str, str], frozen: Frozen, *, overwrite: bool
    ) -> Mapping[str, Refusal]:
        """Writes these proposals to the machine's folders, and returns those that it did not."""

    @abstractmethod
    async def discard(self, box: BoxConfig, paths: Sequence[str]) -> None:
        """The box is stopped. With no paths, everything goes."""
