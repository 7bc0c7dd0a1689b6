"""Comparing paths of a folder with what the last checkpoint saw there, and recording the differences."""

import errno
import hashlib
import json
import os
import stat
import sys
import time
from collections import deque
from collections.abc import Collection
from typing import NamedTuple

from ...guest.shared.inodes import start_writeback
from ..files.commit import Parents
from ..files.content import attributes_of
from ..files.folder import VANISHED, Folder, Listing, join, open_file, parents
from ..files.generated import is_generated
from ..files.watch import Watch
from ..files.writer import STAGING_PREFIX
from . import versions
from .journal import CHUNK_BYTES
from .recorder import Known, Recorder, inode_of, known_at, mtime_of, packed_stamp
from .versions import Version

MAX_PATHS = 500_000

_READ_ATTEMPTS = 2


class Rules(NamedTuple):
    by_box: bool
    is_restored: bool
    """Whether an undo wrote it, so that its content is stored already."""
    max_bytes: int
    home: str | None
    """Where DESKBOX_HOME is, if it lies in the folder."""


class _File(NamedTuple):
    path: str
    size: int
    known: Known | None


class Scan:
    """The work of one checkpoint."""

    def __init__(self, folder: Folder, watch: Watch, recorder: Recorder, rules: Rules) -> None:
        self._folder, self._watch, self._recorder, self._rules = folder, watch, recorder, rules
        self._journal = recorder.journal
        self._folders: deque[tuple[str, Known | None, os.stat_result]] = deque()
        self._files: dict[str, _File] = {}
        self._named: Collection[str] = ()
        self._new_files = 0
        # A box cannot use up what the person's next files need.
        self._max_paths = MAX_PATHS if rules.by_box and not rules.is_restored else MAX_PATHS * 6 // 5
        self._is_boxs_content = rules.by_box and not rules.is_restored
        self._is_overfull = self._is_boxs_content and self._journal.size > rules.max_bytes * 1.25

    def run(self, paths: Collection[str]) -> None:
        """Looks at these paths and all below them. A named file is read even if its stamp is unchanged."""
        self._named = paths
        if "" in paths and not self._rules.by_box:  # there may be room for them by now
            self._named = {*paths, *self._recorder.left_out_for(versions.NO_ROOM)}
        with Parents(self._folder) as opened:
            for path in self._starts(paths):
                self._look_at(path, opened)
            # Level by level, so that it is a deep folder of data that passes the limit, and not the source beside it.
            while self._folders:
                self._visit(*self._folders.popleft())
                self._recorder.pause()
            self._read_files(opened)

    def _starts(self, paths: Collection[str]) -> list[str]:
        """Returns where to start. A change in a folder that is new, empty or left out is a change of that folder."""
        is_open: dict[str, bool] = {}
        found = set()
        for path in paths:
            for parent in ["", *parents(path)] if path else ():
                if parent not in is_open:
                    known = known_at(self._journal, parent)
                    is_plain = bool(known and known.is_folder and not known.withheld and parent not in paths)
                    is_open[parent] = is_plain and self._recorder.has_entries(parent) and self._has_room(len(paths))
                if not is_open[parent]:
                    found.add(parent)
                    break
            else:
                found.add(path)
        return sorted(found)

    def _has_room(self, count: int) -> bool:
        return self._recorder.paths + len(self._folders) + self._new_files + count <= self._max_paths

    def _look_at(self, path: str, opened: Parents) -> None:
        try:
            info = opened.stat(path) if path else self._folder.info
        except PermissionError:
            return  # its folder has just been closed to us, which is a change of its own
        self._found(path, known_at(self._journal, path), info)

    def _found(self, path: str, known: Known | None, info: os.stat_result | None) -> None:
        if info is None:
            if known:
                self._recorder.remove(path, known)
        elif path.rpartition("/")[2] == ".git" and self._is_persons_repository(known, info):
            if not known or known.is_folder != stat.S_ISDIR(info.st_mode):
                kind = stat.S_IFMT(info.st_mode)
                version = Version(kind | 0o755, withheld=versions.REPOSITORY, inode=inode_of(info))
                self._recorder.record(path, known, version, info, 0)
        elif stat.S_ISDIR(info.st_mode):
            self._folders.append((path, known, info))
        elif not known or known.stamp != packed_stamp(info) or path in self._named:
            self._new_files += known is None
            self._files[path] = _File(path, info.st_size, known)

    def _is_persons_repository(self, known: Known | None, info: os.stat_result) -> bool:
        if known:
            return known.withheld == versions.REPOSITORY
        query = "SELECT 1 FROM versions WHERE withheld = ? AND inode = ?"  # it came along with a folder that moved
        return not self._rules.by_box or bool(self._journal.value(query, versions.REPOSITORY, inode_of(info)))

    def _visit(self, path: str, known: Known | None, info: os.stat_result) -> None:
        if path == self._rules.home or info.st_dev != self._folder.info.st_dev:
            why = versions.HOME if path == self._rules.home else versions.ELSEWHERE
            if not known or known.withheld != why:
                self._recorder.record(path, known, Version(info.st_mode, withheld=why), info, 0)
            return
        closed: list[str] = []
        is_listed = False
        for listing in self._folder.walk(path, self._watch, closed):
            try:
                self._compare(listing, known, info)
            except PermissionError:  # it can be listed but not entered
                closed.append(path)
            is_listed = True
            break
        if closed:  # what was recorded below it stays
            self._recorder.record(path, known, Version(info.st_mode, withheld=versions.UNREADABLE), info, 0)
        elif known and not is_listed:
            self._recorder.remove(path, known)

    def _compare(self, listing: Listing, known: Known | None, info: os.stat_result) -> None:
        path, entries = listing.path, listing.entries
        recorded = self._recorder.stamps_in(path) if known else {}
        mode = info.st_mode if path else stat.S_IFDIR
        if not recorded and (is_generated(path, entries) or path.startswith(STAGING_PREFIX)):
            # Its names are all that shows whether somebody else has put something there since.
            names = hashlib.sha256(os.fsencode("/".join(sorted(entries)))).digest()
            if not known or known.stamp != packed_stamp(info):
                version = Version(mode, names, withheld=versions.GENERATED)
                self._recorder.record(path, known, version, info, time.time_ns())
            return
        new_count = len(entries.keys() - recorded.keys())
        is_crowded = not self._has_room(new_count) and bool(new_count)
        changed, has_named = [], len(self._named) > 1
        for name, entry in entries.items():
            if (stamp := recorded.pop(name, None)) is None and is_crowded:
                continue
            try:
                now = entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                now = None
            is_same = now and stamp == packed_stamp(now) and not stat.S_ISDIR(now.st_mode)
            if not is_same or (has_named and join(path, name) in self._named):
                changed.append((join(path, name), stamp is not None, now))
        withheld = versions.CROWDED if is_crowded else ""
        if not known or known.stamp != packed_stamp(info) or known.withheld != withheld:
            version = Version(mode, b"", _attributes(listing.fd) if path else "", withheld)
            self._recorder.record(path, known, version, info, time.time_ns())
        for each, is_known, now in (*((join(path, name), True, None) for name in recorded), *changed):
            self._found(each, known_at(self._journal, each) if is_known else None, now)

    def _read_files(self, opened: Parents) -> None:
        files = list(self._files.values())
        if self._recorder.stored_bytes + sum(file.size for file in files) > self._rules.max_bytes // 2:
            files.sort(key=lambda file: file.size)
        linked: set[int] = set()
        for file in files:  # it grows
            info = self._read(file, opened)
            # A write through one name of a file is not reported for the others.
            if info and info.st_nlink > 1 and info.st_ino not in linked:
                linked.add(info.st_ino)
                for path in self._recorder.names_of(info):
                    if path not in self._files and (known := known_at(self._journal, path)) and not known.is_folder:
                        self._files[path] = _File(path, info.st_size, known)
                        files.append(self._files[path])

    def _read(self, file: _File, opened: Parents) -> os.stat_result | None:
        read_at = time.time_ns()
        try:
            parent, name = opened.of(file.path)
            found = self._version_of(file, parent, name)
        except PermissionError:
            return None
        except BlockingIOError:  # a program has a lease on it, which our attempt has begun to break
            self._watch.put_back({file.path})
            return None
        except OSError as error:
            if error.errno not in (*VANISHED, errno.EINVAL):  # EINVAL: it is no longer a symlink
                raise
            found = None
        if found:
            self._recorder.record(file.path, file.known, *found, read_at)
        elif file.known:  # whatever has taken its place is reported to the next checkpoint
            self._recorder.remove(file.path, file.known)
        return found[1] if found else None

    def _version_of(self, file: _File, parent: int, name: str) -> tuple[Version, os.stat_result] | None:
        info = os.lstat(name, dir_fd=parent)
        if stat.S_ISDIR(info.st_mode):
            return None
        if stat.S_ISLNK(info.st_mode):
            target = os.fsencode(os.readlink(name, dir_fd=parent))
            return Version(info.st_mode, target, size=len(target)), info
        if not stat.S_ISREG(info.st_mode):
            return Version(info.st_mode, withheld=versions.SPECIAL), info
        if not (why := self._why_not_stored(info.st_size, file.known)):
            try:
                with open_file(parent, name) as source:
                    return self._store(source.fileno(), file.known)
            except OSError as error:
                if not isinstance(error, PermissionError) and error.errno not in (errno.EIO, errno.ESTALE):
                    raise
                why = versions.UNREADABLE
        return _without_content(info, why), info

    def _why_not_stored(self, size: int, known: Known | None) -> str:
        if size > versions.MAX_FILE_BYTES:
            return versions.LARGE
        # The rest is for earlier versions. Small files and the person's still fit when others no longer do.
        max_bytes = self._rules.max_bytes
        share = 0.5 + 0.2 * (size <= max_bytes / 1000) + 0.1 * (not self._is_boxs_content)
        growth = size - (known.stored_size if known else 0)
        fits = growth <= 0 or self._recorder.stored_bytes + growth <= max_bytes * share
        return "" if size == 0 or (fits and not self._is_overfull) else versions.NO_ROOM

    def _store(self, fd: int, known: Known | None) -> tuple[Version, os.stat_result]:
        self._recorder.begin()
        if sys.platform == "linux":  # the next write is then counted for whoever makes it
            start_writeback(fd)
        after = os.fstat(fd)
        # A file that never rests is recorded as it was read, and again by the next checkpoint.
        for _ in range(_READ_ATTEMPTS):
            info, digests, size = after, [], 0
            if why := self._why_not_stored(info.st_size, known):
                return _without_content(info, why), info
            while size < info.st_size and (data := os.pread(fd, min(CHUNK_BYTES, info.st_size - size), size)):
                digests.append(self._journal.store(data))
                size += len(data)
            if (after := os.fstat(fd)).st_ctime_ns == info.st_ctime_ns:
                break
        inode = inode_of(info) if info.st_nlink > 1 else 0
        return Version(info.st_mode, b"".join(digests), _attributes(fd), "", size, mtime_of(info), inode), info


def _without_content(info: os.stat_result, why: str) -> Version:
    sign = b"%d %d" % (info.st_size, info.st_mtime_ns)
    return Version(info.st_mode, sign, withheld=why, size=info.st_size, mtime_ns=mtime_of(info))


def _attributes(fd: int) -> str:
    found = attributes_of(fd)
    return json.dumps({name: value.hex() for name, value in found.items()}) if found else ""
