"""Finding the paths of one side that may differ from the base, without looking at the others."""

import contextlib
import os
import re
import stat
import sys
from collections.abc import Callable, Collection, Iterable

from ..files.folder import Listing, ignore_vanished, is_under, join, parents, stamp_of
from ..files.generated import is_generated
from ..files.watch import EVERYTHING, Watch
from .base import Base, pack
from .sides import Side

_SHARED_MAPPING = re.compile(rb"^\S+ ...s \S+ (\w+):(\w+) (\d+)", re.MULTILINE)


def has_ancestor(path: str, paths: Collection[str]) -> bool:
    while path:
        path = path.rpartition("/")[0]
        if path in paths:
            return True
    return False


def outermost(paths: Collection[str]) -> list[str]:
    return [path for path in paths if not has_ancestor(path, paths)]


class Tracker:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self.tops: Collection[str] = ()
        """The paths to track, with all that is below them."""
        self.watch = Watch(on_change, self._is_wanted)
        self.generated: set[str] = set()
        """Only their top level is watched, as they are large and a user has few watches."""
        self.closed: set[str] = set()
        """The folders that this user may not read."""

    def _is_wanted(self, path: str) -> bool:
        tops = self.tops
        return EVERYTHING in tops or is_under(path, tops) or any(top.startswith(f"{path}/") for top in tops)

    def scan(self, side: Side, base: Base, changed: Collection[str]) -> set[str]:
        """Returns the `changed` paths, those below them whose stamps differ, and the other names of these files."""
        starts = {path for path in changed if path in self.tops or has_ancestor(path, self.tops)}
        starts |= {top for top in self.tops if has_ancestor(top, changed)}
        found = starts - {EVERYTHING}
        starts |= {folder for path in found if (folder := path.rpartition("/")[0]) in self.generated}
        linked = set()
        for start in sorted(outermost(starts)):
            with contextlib.suppress(PermissionError):
                if start in self.tops:
                    self._watch_the_way_to(side, start)
                info = side.stat(start) if start else side.folder.info
                self.closed -= {path for path in self.closed if is_under(path, [start])}
                if info and stat.S_ISDIR(info.st_mode) and not (start and self._is_opaque(side, start, info)):
                    self._walk(side, base, start, found)
                else:
                    self.generated.discard(start)
                    found.update(self._below(side, base, start))
                if info and stat.S_ISREG(info.st_mode) and info.st_nlink > 1:
                    linked.add(info.st_ino)
        return found.union(*base.names_of(linked, side.name).values())

    @staticmethod
    def _is_opaque(side: Side, path: str, info: os.stat_result) -> bool:
        return side.is_masked(path) or side.is_opaque(path, info)

    @staticmethod
    def _below(side: Side, base: Base, path: str) -> list[str]:
        # These rows are of a repository that the box made. It keeps using them until it is given a git directory.
        return [] if side.is_git(path) and side.stat(path) else base.below(path)

    def _watch_the_way_to(self, side: Side, top: str) -> None:
        for folder in ("", *parents(top)):
            with ignore_vanished(), side.folder.opened(folder) as fd:
                self.watch.add(folder, fd)

    def _walk(self, side: Side, base: Base, start: str, found: set[str]) -> None:
        closed: list[str] = []
        starts = [(start, not has_ancestor(start, self.generated))]
        while starts:
            start, is_watched = starts.pop()
            for listing in side.folder.walk(start, self.watch if is_watched else None, closed):
                is_unwatched_below = is_watched and is_generated(listing.path, listing.entries)
                (self.generated.add if is_unwatched_below else self.generated.discard)(listing.path)
                folders = self._compare(side, base, listing, found)
                if is_unwatched_below:
                    starts += [(join(listing.path, name), False) for name in folders]
                    folders = {}
                listing.entries.clear()
                listing.entries.update(folders)
        self.closed.update(closed)
        found.update(path for path in closed if path)

    def _compare(self, side: Side, base: Base, listing: Listing, found: set[str]) -> dict[str, os.DirEntry[str]]:
        """Adds a folder's differing paths to `found`, and returns the entries to enter."""
        stamps, folders = base.stamps_in(listing.path, side.name), {}
        for name, entry in listing.entries.items():
            try:
                info = entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
            except PermissionError:  # the folder can be listed, but not entered
                self.closed.add(listing.path)
                return {}
            before = stamps.pop(name, None)
            is_same = before == pack(stamp_of(info))
            if is_same and not stat.S_ISDIR(info.st_mode):
                continue
            path = join(listing.path, name)
            if not is_same:
                found.add(path)
            if stat.S_ISDIR(info.st_mode) and not side.is_opaque(path, info):
                folders[name] = entry
            elif before is not None:
                found.update(self._below(side, base, path))
        for name in stamps:
            found.update([path := join(listing.path, name)], base.below(path))
        return folders


def mapped_inodes(device: int) -> set[int]:
    """Returns the files on a device that a process in a box may have mapped. No watch reports a write to them."""
    if sys.platform != "linux":
        return set()
    # On btrfs and the like, the kernel shows another device number here than in `stat`.
    return {
        int(inode)
        for maps in _maps_of_boxes()
        for major, minor, inode in _SHARED_MAPPING.findall(maps)
        if os.makedev(int(major, 16), int(minor, 16)) == device or os.major(device) == 0
    }


def _maps_of_boxes() -> Iterable[bytes]:
    own = os.readlink("/proc/self/ns/mnt")
    for process in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/{process}/ns/mnt") != own:
                with open(f"/proc/{process}/maps", "rb") as maps:
                    yield maps.read()
