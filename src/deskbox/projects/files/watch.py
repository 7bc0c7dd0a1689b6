"""Knowing which paths of a folder have changed without looking at the others."""

import contextlib
import ctypes
import logging
import os
import selectors
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable

from ...guest.shared import inotify

EVERYTHING = ""
"""The path that stands for the whole folder."""

_MAX_CHANGED_PATHS = 100_000
# Events that come in a flood are read in batches. The few of an editor's save are not made to wait.
_REST_SECONDS, _FLOOD_WAKES = 0.005, 20
# The magic numbers of NFS, SMB, SMB2, CIFS, 9p, FUSE and Ceph, whose files other machines can change unseen.
_SHARED_FILE_SYSTEMS = (0x6969, 0x517B, 0xFE534D42, 0xFF534D42, 0x01021997, 0x65735546, 0x00C36400)
_ADVICE = "Mount a smaller folder, or raise fs.inotify.max_user_watches."

log = logging.getLogger("deskbox")
_libc = ctypes.CDLL(None)


class Watch:
    """The changes in the folders that were added to it. It can be used from any thread.

    Where changes cannot be watched, as on macOS, on a network file system or past `fs.inotify.max_user_watches`,
    everything always counts as changed.
    """

    def __init__(self, on_change: Callable[[], None], is_wanted: Callable[[str], bool] = lambda path: True) -> None:
        """`on_change` is called, in any thread, at the first change after each `take`. Both must be quick."""
        self.is_blind = sys.platform != "linux"
        self._on_change, self._is_wanted = on_change, is_wanted
        self._folders: dict[int, str] = {}
        self._devices: set[int] = set()
        self._changed: set[str] = set()
        self.has_leftovers = False
        """Whether anything has been put back since the last `take`."""

    def add(self, path: str, fd: int) -> None:
        """Watches the entries of an open folder, which are reported below `path`. Add a folder again if it moved."""
        if self.is_blind:
            return
        if (device := os.fstat(fd).st_dev) not in self._devices:
            self._devices.add(device)
            self.is_blind = file_system_of(fd) in _SHARED_FILE_SYSTEMS
        with _hub.lock:
            try:
                self._folders[_hub.subscribe(self, fd)] = path
            except OSError as error:
                log.warning(
                    "A mounted folder cannot be watched (%s), so its boxes are slow. %s", error.strerror, _ADVICE
                )
                self.is_blind = True
                self.close()  # the person's editor needs watches too

    @property
    def has_changes(self) -> bool:
        """Whether `take` would return anything. Every change that a system call has finished counts."""
        with _hub.lock:
            _hub.collect()
            return self.is_blind or bool(self._changed)

    def take(self) -> set[str]:
        """Returns the paths that may have changed since the last call. For a folder, so may all that is below it."""
        with _hub.lock:
            _hub.collect()
            changed, self._changed, self.has_leftovers = self._changed, set(), False
        return {EVERYTHING} if self.is_blind or EVERYTHING in changed else changed

    def put_back(self, paths: set[str]) -> None:
        """Has the next `take` return these too, as when looking at them failed."""
        with _hub.lock:
            self._changed |= paths
            self.has_leftovers = True

    def close(self) -> None:
        with _hub.lock:
            for number in self._folders:
                _hub.unsubscribe(self, number)
            self._folders.clear()

    def _handle(self, number: int, mask: int, name: str) -> None:
        if mask & inotify.IGNORED:
            del self._folders[number]
        elif mask & inotify.OVERFLOW or len(self._changed) > _MAX_CHANGED_PATHS:
            self._mark(EVERYTHING)
        elif name:  # the parent's watch reports a folder's own changes
            path = f"{folder}/{name}" if (folder := self._folders[number]) else name
            if path not in self._changed and self._is_wanted(path):
                self._mark(path)

    def _mark(self, path: str) -> None:
        is_first = not self._changed
        if path == EVERYTHING:
            self._changed.clear()
        self._changed.add(path)
        if is_first:
            self._on_change()


class _Hub:
    """The process's one inotify instance, and the thread that keeps its queue from overflowing."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._inotify: inotify.Inotify | None = None
        self._watches: defaultdict[int, set[Watch]] = defaultdict(set)

    def subscribe(self, watch: Watch, fd: int) -> int:
        if self._inotify is None:
            self._inotify = inotify.Inotify(self._dispatch)
            threading.Thread(target=self._run, args=[self._inotify.fd], name="inotify", daemon=True).start()
        # Closing counts, as it is the only sign of what was written through a memory mapping.
        number = self._inotify.add(f"/proc/self/fd/{fd}/.", inotify.CLOSE_WRITE)
        self._watches[number].add(watch)
        return number

    def unsubscribe(self, watch: Watch, number: int) -> None:
        self._watches[number].discard(watch)
        if self._inotify and not self._watches[number]:
            del self._watches[number]
            self._inotify.remove(number)

    def collect(self) -> None:
        if self._inotify:
            self._inotify.collect()

    def _dispatch(self, events: list[inotify.Event]) -> None:
        for number, mask, _, name in events:
            is_overflow = mask & inotify.OVERFLOW
            for watch in set().union(*self._watches.values()) if is_overflow else self._watches.get(number, ()):
                watch._handle(number, mask, name)
            if mask & inotify.IGNORED:
                self._watches.pop(number, None)

    def _run(self, fd: int) -> None:
        with selectors.PollSelector() as selector:
            selector.register(fd, selectors.EVENT_READ)
            wakes = 0
            while True:
                if not selector.select(_REST_SECONDS):
                    wakes = 0
                    selector.select()
                with self.lock, contextlib.suppress(RuntimeError):  # a listener's event loop has closed
                    self.collect()
                if (wakes := wakes + 1) > _FLOOD_WAKES:
                    time.sleep(_REST_SECONDS)


def file_system_of(fd: int) -> int:
    """Returns the magic number of a file's file system on Linux, and otherwise 0."""
    info = (ctypes.c_long * 32)()
    return int(info[0]) & 0xFFFFFFFF if sys.platform == "linux" and _libc.fstatfs(fd, info) == 0 else 0


_hub = _Hub()
