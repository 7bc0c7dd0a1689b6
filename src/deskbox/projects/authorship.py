"""Telling that a change cannot have been a box's, although something runs there, such as a development server."""

import os
import time
from collections.abc import Callable
from typing import NamedTuple

from .files.folder import Folder
from .files.watch import file_system_of

Counters = Callable[[], object]
"""Returns a value that changes when a box does a kind of work or starts a program, or None if that is not known."""

# A file's times come from a clock that lags by up to this much.
_TICK_NS = 10_000_000
# ext4, XFS, Btrfs and F2FS. On others, such as tmpfs and ZFS, Linux does not count who wrote.
_COUNTING_FILE_SYSTEMS = (0xEF53, 0x58465342, 0x9123683E, 0xF2F52010)


def counts_writes(source: str) -> bool:
    with Folder(source) as folder:
        return file_system_of(folder.fd) in _COUNTING_FILE_SYSTEMS


class _Sample(NamedTuple):
    taken_at: int
    counters: object


class Silence:
    """Whether a box's counters have stood still since an observer last looked at a folder. Each needs its own."""

    def __init__(self, read: Counters) -> None:
        self._read = read
        self._before = self._last = _Sample(0, None)

    def begin(self) -> None:
        """Call this just before taking the folder's changes."""
        self._before, self._last = self._last, self._sample()

    def skip(self, has_changes: Callable[[], bool]) -> None:
        """Forgets what the box has done elsewhere, if the folder is as it was."""
        sample = self._sample()
        if not has_changes():
            self._last = sample

    def holds(self) -> bool:
        if self._before.counters is not None and self._before.counters != self._read():
            self._before = _Sample(0, None)
        return self._before.counters is not None

    def covers(self, info: os.stat_result) -> bool:
        """Returns whether someone else wrote this file. Deleting, renaming and emptying one leave no such proof."""
        return info.st_size > 0 and info.st_mtime_ns > self._before.taken_at - _TICK_NS and self.holds()

    def _sample(self) -> _Sample:
        return _Sample(time.time_ns(), self._read())


class Alibi(NamedTuple):
    """What can show that a change was not an active box's."""

    no_writes: Silence
    """It covers only saves."""
    no_cpu: Silence
    """It covers every change, as a program that has not run has done nothing."""
