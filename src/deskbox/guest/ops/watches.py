"""The `watch.*` requests. A watch gathers the changes in a folder until they are read, also with no server there."""

from __future__ import annotations

import errno
import os
import sys
import time

from ..core import inotify, loop, users
from ..core.paths import printable, resolve
from ..shared.atomic_write import DRAFT, DRAFT_OF_NEW
from ..shared.protocol import Refusal
from .file_info import Describer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..core.connection import Call, Fields

MOST_WATCHES, MOST_FOLDERS, MOST_WAITING = 64, 8192, 10_000

_READ_AT_ONCE = 200
_ABANDONED_AFTER = 600
_KINDS = (
    (inotify.CREATE | inotify.MOVED_TO, "create"),
    (inotify.MODIFY, "write"),
    (inotify.DELETE | inotify.DELETE_SELF, "remove"),
    (inotify.MOVED_FROM | inotify.MOVE_SELF, "rename"),
    (inotify.ATTRIB, "chmod"),
)

_watches: dict[str, Watch] = {}
_kernel: inotify.Inotify | None = None


class Watch:
    def __init__(self, kernel: inotify.Inotify, top: str, args: Fields) -> None:
        self.user = users.current()
        self.changed = loop.Condition()
        self.waiting: list[Fields] = []
        self.failure = ""
        """Why it can no longer tell of every change. It then gathers no more."""
        self.read_at = time.monotonic()
        self.folders: dict[int, str] = {}
        """By the kernel's number, each one's path from the top."""
        self.has_entries: bool = args["entries"]
        self._kernel, self._top, self._is_recursive = kernel, top, args["recursive"]
        self._draft = 0, ""

    def enter(self, start: str, describer: Describer | None = None, *, is_new: bool = False) -> None:
        """What a new folder holds came before we could watch it, so that is told now."""
        ahead = [start]
        for folder in ahead:
            try:
                self.folders[self._kernel.add(path := os.path.join(self._top, folder))] = folder
                if self._is_recursive:
                    with os.scandir(path) as listing:
                        for item in listing:
                            if is_new and not item.name.startswith(DRAFT):
                                self._note("create", os.path.join(folder, item.name), describer)
                            if item.is_dir(follow_symlinks=False):
                                ahead.append(os.path.join(folder, item.name))
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.ENOMEM):
                    self.failure = "the system's fs.inotify.max_user_watches is used up"
                elif not folder:  # any other has gone, or is closed to this user
                    raise
            if len(self.folders) > MOST_FOLDERS:
                self.failure = f"it has more than {MOST_FOLDERS} folders"
            if self.failure:
                return

    def leave(self, start: str) -> None:
        for number, folder in list(self.folders.items()):
            if not start or f"{folder}/".startswith(f"{start}/"):
                del self.folders[number]
                if not any(number in watch.folders for watch in _watches.values()):
                    self._kernel.remove(number)

    def take(self, number: int, mask: int, cookie: int, name: str, describer: Describer | None) -> None:
        if mask & inotify.OVERFLOW:
            self.failure = "changes came faster than the system could report them"
        if mask & inotify.IGNORED:
            self.folders.pop(number, None)
        folder = self.folders.get(number)
        if folder is None or self.failure or (folder and not name):  # a folder's parent tells of the folder itself
            return
        path = os.path.join(folder, name) or "."
        # Our own writes go by way of a draft. They are told as the plain writes that they stand for.
        if name.startswith(DRAFT):
            if mask & inotify.MOVED_FROM:
                self._draft = cookie, name
        elif mask & inotify.MOVED_TO and cookie == self._draft[0]:
            if self._draft[1].startswith(DRAFT_OF_NEW):
                self._note("create", path, describer)
            self._note("write", path, describer)
        elif kind := next((kind for bits, kind in _KINDS if mask & bits), None):
            self._note(kind, path, describer)
            if self._is_recursive and name and mask & inotify.IS_FOLDER:
                if kind == "create":
                    self.enter(path, describer, is_new=bool(mask & inotify.CREATE))
                elif kind == "rename":
                    self.leave(path)

    def _note(self, kind: str, path: str, describer: Describer | None) -> None:
        change: Fields = {"type": kind, "path": printable(path), "entry": None}
        if describer and kind not in ("remove", "rename"):
            try:
                change["entry"] = describer.entry(os.path.join(self._top, path))
            except OSError:
                pass
        if self.waiting and (self.waiting[-1]["type"], self.waiting[-1]["path"]) == (kind, change["path"]):
            self.waiting[-1] = change
        elif len(self.waiting) < MOST_WAITING:
            self.waiting.append(change)
        else:
            self.failure = f"{MOST_WAITING} changes were waiting to be read"


def _hand_out(reports: list[tuple[int, int, int, str]]) -> None:
    for watch in _watches.values():
        with users.ActingAs(watch.user):
            describer = Describer() if watch.has_entries else None
            for report in reports:
                watch.take(*report, describer)
        watch.changed.notify()


async def start(call: Call) -> Fields:
    global _kernel
    if sys.platform != "linux":
        raise Refusal("invalid", "only a box on Linux can watch a folder")
    top, handle = resolve(call.args["path"], call.args["root"]), call.args["id"]
    if len(_watches) >= MOST_WATCHES:
        oldest = min(_watches, key=lambda each: _watches[each].read_at)
        if time.monotonic() - _watches[oldest].read_at < _ABANDONED_AFTER:
            raise Refusal("too_many_watches", str(MOST_WATCHES))
        _end(oldest)
    _kernel = _kernel or inotify.Inotify(_hand_out)
    _kernel.collect()  # what happened before is not this watch's news
    watch = _watches[handle] = Watch(_kernel, top, call.args)
    try:
        watch.enter("")
        if watch.failure:
            raise Refusal("invalid", f"{watch.failure}. Watch a smaller folder")
    except BaseException:
        _end(handle)
        raise
    return {}


async def read(call: Call) -> Fields:
    """The oldest changes, after waiting up to `wait` seconds for one."""
    watch = _get(call)
    watch.read_at = time.monotonic()
    if _kernel:
        _kernel.collect()
    await watch.changed.until(lambda: watch.waiting or watch.failure, call.args["wait"])
    changes, watch.waiting = watch.waiting[:_READ_AT_ONCE], watch.waiting[_READ_AT_ONCE:]
    if watch.failure and not changes and not call.args["has_some"]:
        raise Refusal("watch_failed", watch.failure)
    return {"changes": changes, "more": bool(watch.waiting)}


async def stop(call: Call) -> Fields:
    _get(call)
    _end(call.args["id"])
    return {}


def _get(call: Call) -> Watch:
    if call.args["id"] not in _watches:
        raise Refusal("no_watch", "")
    return _watches[call.args["id"]]


def _end(handle: str) -> None:
    global _kernel
    _watches.pop(handle).leave("")
    if _kernel and not _watches:
        _kernel.close()
        _kernel = None
