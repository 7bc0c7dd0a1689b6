"""The `watch.*` requests. A watch queues a directory's changes until they are read, even with no server."""

from __future__ import annotations

import errno
import os
import sys
import time

from ..core import loop, users
from ..core.paths import resolve
from ..shared import names
from ..shared.inotify import (
    ATTRIB,
    CREATE,
    DELETE,
    DELETE_SELF,
    IGNORED,
    IS_FOLDER,
    MODIFY,
    MOVE_SELF,
    MOVED_FROM,
    MOVED_TO,
    OVERFLOW,
    Inotify,
)
from ..shared.protocol import GuestError
from ..shared.staging import NEW_TEMP_PREFIX, TEMP_PREFIX
from .file_info import Describer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..core.connection import Call, Fields
    from ..shared import requests

MAX_WATCHES, MAX_FOLDERS, MAX_QUEUED = 64, 8192, 10_000

_MAX_PER_READ = 200
_ABANDONED_AFTER = 600
_KINDS = (
    (CREATE | MOVED_TO, "create"),
    (MODIFY, "write"),
    (DELETE | DELETE_SELF, "remove"),
    (MOVED_FROM | MOVE_SELF, "rename"),
    (ATTRIB, "chmod"),
)

_watches: dict[str, Watch] = {}
_inotify: Inotify | None = None


class Watch:
    def __init__(self, notifier: Inotify, top: str, args: requests.WatchStart) -> None:
        self.user = users.current()
        self.changed = loop.Condition()
        self.queue: list[Fields] = []
        self.failure = ""
        """Why the watch has missed changes, if it has. It then queues no more."""
        self.read_at = time.monotonic()
        self.folders: dict[int, str] = {}
        """The relative path of each watched directory, by watch descriptor."""
        self.has_entries = args["entries"]
        self._inotify, self._top, self._is_recursive = notifier, top, args["recursive"]
        self._last_moved = 0, ""
        """The cookie and the old name of the latest move."""

    def add_folder(self, start: str, describer: Describer | None = None, *, is_new: bool = False) -> None:
        """Watches a directory. A new one may have been filled before it was watched, so its content is reported."""
        ahead = [start]
        for folder in ahead:
            try:
                self.folders[self._inotify.add(path := os.path.join(self._top, folder))] = folder
                if self._is_recursive:
                    with os.scandir(path) as listing:
                        for item in listing:
                            if is_new and not item.name.startswith(TEMP_PREFIX):
                                self._record("create", os.path.join(folder, item.name), describer)
                            if item.is_dir(follow_symlinks=False):
                                ahead.append(os.path.join(folder, item.name))
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.ENOMEM):
                    self.failure = "the system's fs.inotify.max_user_watches is used up"
                elif not folder:  # any other has gone, or is closed to this user
                    raise
            if len(self.folders) > MAX_FOLDERS:
                self.failure = f"it has more than {MAX_FOLDERS} directories"
            if self.failure:
                return

    def remove_folder(self, start: str) -> None:
        for number, folder in list(self.folders.items()):
            if not start or f"{folder}/".startswith(f"{start}/"):
                del self.folders[number]
                if not any(number in watch.folders for watch in _watches.values()):
                    self._inotify.remove(number)

    def handle_event(self, number: int, mask: int, cookie: int, name: str, describer: Describer | None) -> None:
        if mask & OVERFLOW:
            self.failure = "changes came faster than the system could report them"
        if mask & IGNORED:
            self.folders.pop(number, None)
        folder = self.folders.get(number)
        if folder is None or self.failure or (folder and not name):  # the parent's watch reports the directory itself
            return
        path = os.path.join(folder, name) or "."
        if mask & MOVED_FROM:
            self._last_moved = cookie, name
        moved_from = self._last_moved[1] if mask & MOVED_TO and cookie == self._last_moved[0] else ""
        if mask & (ATTRIB | MODIFY) and name.startswith("#") and not os.path.lexists(os.path.join(self._top, path)):
            return  # Linux calls a file that has no name yet #INODE
        # Our own writes rename a temporary file. They are reported as the plain writes that they stand for.
        if name.startswith(TEMP_PREFIX):
            if moved_from and self.queue and self.queue[-1]["type"] == "rename":  # the old file, in an exchange
                self.queue.pop()
        elif moved_from.startswith(TEMP_PREFIX):
            if moved_from.startswith(NEW_TEMP_PREFIX):
                self._record("create", path, describer)
            self._record("write", path, describer)
        elif kind := next((kind for bits, kind in _KINDS if mask & bits), None):
            self._record(kind, path, describer)
            if self._is_recursive and name and mask & IS_FOLDER:
                if kind == "create":
                    self.add_folder(path, describer, is_new=bool(mask & CREATE))
                elif kind == "rename":
                    self.remove_folder(path)

    def _record(self, kind: str, path: str, describer: Describer | None) -> None:
        change: Fields = {"type": kind, "path": names.spell(path), "entry": None}
        if describer and kind not in ("remove", "rename"):
            try:
                change["entry"] = describer.entry(os.path.join(self._top, path))
            except OSError:
                pass
        if self.queue and (self.queue[-1]["type"], self.queue[-1]["path"]) == (kind, change["path"]):
            self.queue[-1] = change
        elif len(self.queue) < MAX_QUEUED:
            self.queue.append(change)
        else:
            self.failure = f"{MAX_QUEUED} changes were waiting to be read"


def _dispatch(events: list[tuple[int, int, int, str]]) -> None:
    for watch in _watches.values():
        with users.ActingAs(watch.user):
            describer = Describer() if watch.has_entries else None
            for event in events:
                watch.handle_event(*event, describer)
        watch.changed.notify()


async def start(call: Call, args: requests.WatchStart) -> Fields:
    global _inotify
    if sys.platform != "linux":
        raise GuestError("invalid", "only a box on Linux can watch a directory")
    top, handle = resolve(args["path"], args["root"]), args["id"]
    if len(_watches) >= MAX_WATCHES:
        oldest = min(_watches, key=lambda each: _watches[each].read_at)
        if time.monotonic() - _watches[oldest].read_at < _ABANDONED_AFTER:
            raise GuestError("too_many_watches", str(MAX_WATCHES))
        _end(oldest)
    if _inotify is None:
        _inotify = Inotify(_dispatch)
        loop.on_readable(_inotify.fd, _inotify.collect)
    _inotify.collect()  # earlier events do not belong to this watch
    watch = _watches[handle] = Watch(_inotify, top, args)
    try:
        watch.add_folder("")
        if watch.failure:
            raise GuestError("invalid", f"{watch.failure}. Watch a smaller directory")
    except BaseException:
        _end(handle)
        raise
    return {}


async def read(call: Call, args: requests.WatchRead) -> Fields:
    """Returns the oldest changes, after waiting up to `wait` seconds for one."""
    watch = _get(args)
    watch.read_at = time.monotonic()
    if _inotify:
        _inotify.collect()
    await watch.changed.until(lambda: watch.queue or watch.failure, args["wait"])
    changes, watch.queue = watch.queue[:_MAX_PER_READ], watch.queue[_MAX_PER_READ:]
    if watch.failure and not changes and not args["has_some"]:
        raise GuestError("watch_failed", watch.failure)
    return {"changes": changes, "more": bool(watch.queue)}


async def stop(call: Call, args: requests.ById) -> Fields:
    _get(args)
    _end(args["id"])
    return {}


def _get(args: requests.ById) -> Watch:
    if args["id"] not in _watches:
        raise GuestError("no_watch", "")
    return _watches[args["id"]]


def _end(handle: str) -> None:
    global _inotify
    _watches.pop(handle).remove_folder("")
    if _inotify and not _watches:
        loop.close(_inotify.fd)
        _inotify = None
