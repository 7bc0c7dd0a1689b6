"""The ballast: space and inodes that the server holds on its home's disk, and gives up when that disk is full.

It is given up a little at a time, just before a write, because whatever filled the disk may take the rest at once.
"""

import contextlib
import os
import sys
from pathlib import Path

_FILE_BYTES = 64 << 10
_MAX_FILES = 1024
_SHARE_OF_DISK = 16
# ext4 counts up to this much as free, and lets not even root have it.
_KEPT_FROM_ROOT = 16 << 20
# These count files. One step is enough to write the databases and start a box.
_STEP = 64
_MIN_ROOM_AFTER_REFILL = 2 * _STEP


class Ballast:
    """A folder of small files, which are numbered from 0. Any process may give some up; the server refills it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def make_room(self, *, urgent: bool = False) -> None:
        """Frees enough for a few small writes. Half of the ballast is kept for those that are `urgent`."""
        self._release(_STEP, keep_half=not urgent)

    def make_room_to_start(self) -> None:
        """Frees as much as a server may need to start, which can include building its caches again."""
        self._release(_MAX_FILES, keep_half=False)

    def refill(self) -> None:
        """Takes back what was given up, as far as the disk can spare it."""
        with contextlib.suppress(OSError):  # the next call tries again
            disk = os.statvfs(self._folder.parent)
            wanted, spare = _full_count(disk), _room(disk) - _MIN_ROOM_AFTER_REFILL
            if spare <= 0 or (self._folder / str(wanted - 1)).exists():
                return
            self._folder.mkdir(0o700, exist_ok=True)
            held = len(self._names())
            for number in range(held, min(wanted, held + spare)):
                _allocate(self._folder / str(number))

    def missing_bytes(self) -> int:
        """Returns what a refill would take, given room."""
        wanted = _full_count(os.statvfs(self._folder.parent))
        if (self._folder / str(wanted - 1)).exists():
            return 0
        return max(0, wanted - len(self._names())) * _FILE_BYTES

    def _names(self) -> list[str]:
        names = os.listdir(self._folder) if self._folder.exists() else []
        return sorted(names, key=lambda name: (len(name), name))

    def _release(self, wanted_room: int, *, keep_half: bool) -> None:
        with contextlib.suppress(OSError):  # there is no ballast yet, and the write will say what else is wrong
            disk = os.statvfs(self._folder)
            # Counted beforehand, since some file systems take a while to show freed space.
            if (missing := wanted_room - _room(disk)) > 0:
                kept = _full_count(disk) // 2 if keep_half else 0
                for name in reversed(self._names()[kept:][-missing:]):
                    (self._folder / name).unlink(missing_ok=True)


def _room(disk: os.statvfs_result) -> int:
    """Returns how many more of the ballast's files would fit. Some file systems have no limit on inodes."""
    for_root = disk.f_bfree * disk.f_frsize - _KEPT_FROM_ROOT if os.geteuid() == 0 else 0
    by_size = max(disk.f_bavail * disk.f_frsize, for_root) // _FILE_BYTES
    return min(by_size, disk.f_favail) if disk.f_files else by_size


def _full_count(disk: os.statvfs_result) -> int:
    by_size = disk.f_blocks * disk.f_frsize // _FILE_BYTES
    return min(_MAX_FILES, min(by_size, disk.f_files or by_size) // _SHARE_OF_DISK)


def _allocate(path: Path) -> None:
    with path.open("wb", buffering=0) as file:
        if sys.platform == "linux":
            os.posix_fallocate(file.fileno(), 0, _FILE_BYTES)
        else:
            file.write(os.urandom(_FILE_BYTES))
