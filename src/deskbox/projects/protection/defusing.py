"""Keeping the repositories that a box can write harmless for the person's git, as they change."""

import contextlib
import hashlib
import os
import secrets
import stat
import time
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from ...runtimes.box_config import Mount
from ..files.folder import VANISHED, Folder, is_under, join, parents
from ..files.watch import Watch
from .aside import BOX_ONLY, SUFFIX, is_box_only, replace_with_link
from .harmless import Defuser
from .identity import identify
from .inventory import kind_of
from .pointers import directory_at, read_pointer
from .purge import ALTERNATES, REMOVED, dissociate, purge, remove_symlinks

_WATCHED_NAMES = ("config", "config.worktree", "commondir", "hooks", "HEAD", "objects", "refs", "alternates")
# Many clones are deleted at once, which fails while files are being added to them.
_COPY_AFTER_SECONDS = 20
_FOLDER = "box-only"


class Defusing:
    def __init__(self, source: str, target: str, state: Path, on_change: Callable[[], None]) -> None:
        self.watch = Watch(on_change, self._is_wanted)
        self.stores_at: Callable[[str], list[str]] = lambda _: []
        """See `dissociate`."""
        self._source, self._target = source, target
        box_only = f"{BOX_ONLY}/{hashlib.sha256(os.fsencode(source)).hexdigest()[:12]}"
        self.mount = Mount(source=str(state / _FOLDER), target=box_only)
        self._defuser = Defuser(box_only, self.watch)
        self._directories: set[str] = set()
        self._borrowing: dict[str, float] = {}
        self._swept: set[tuple[str, str]] = set()
        """The paths and identities of the git directories in which no symlink has appeared since they were walked."""

    def prepare_mount(self, project: Folder) -> None:
        os.makedirs(self.mount.source, exist_ok=True)
        if os.geteuid() == 0:
            os.chown(self.mount.source, project.info.st_uid, project.info.st_gid)
        with contextlib.suppress(OSError), Folder(os.path.realpath(self.mount.source)) as private:
            replace_with_link(private, "project", self._target)

    def purge(self, folder: Folder, path: str) -> list[str]:
        """Readies a git directory for becoming the person's. Returns notices, or raises OSError."""
        with contextlib.closing(Watch(lambda: None)) as unused:
            changed = purge(folder, path, Defuser(self.mount.target, unused))
        notice = f"A box could write {path}, so its hooks, settings and symlinks were set aside there, as *{SUFFIX}."
        return [notice] if changed else []

    def update(
        self, folder: Folder, paths: Collection[str], writers: Callable[[str], Iterable[str]], *, is_last: bool
    ) -> list[str]:
        """`writers` returns the state folders of the boxes that can write a path. `is_last`: this box has stopped."""
        notices, changed, self._directories = [], self.watch.take(), set()
        self._swept = {
            each for each in self._swept if each[0] in paths and not any(_touches(each[0], x) for x in changed)
        }
        self._defuser.awaited.clear()
        if is_last:  # a write through a memory mapping may have left no trace
            self._defuser.forget()
        # Folders go first, as a `.git` file is harmless if it leads to one of them.
        for path in sorted(paths, key=lambda path: (kind_of(folder, path) != "folder", path)):
            try:
                if kind_of(folder, path) == "folder":
                    notices += self._defuse(folder, path, is_last)
                elif kind_of(folder, path) and self._hide_pointer(folder, path, writers):
                    notices.append(
                        f"{path} leads to a git directory of the box's, so on the machine its folder is plain files."
                    )
            except OSError as error:
                if error.errno not in VANISHED:  # else it is being changed, and another event follows
                    notices.append(
                        f"The repository {path} cannot be checked: {error.strerror}. Run no git in it on the machine."
                    )
        return notices

    def _defuse(self, folder: Folder, top: str, is_last: bool) -> list[str]:
        directories, moved = self._defuser.defuse(folder, top)
        self._directories |= directories
        notices = [
            f"The machine's git must not obey a box, so what could run in {path} is now in {path}{SUFFIX}."
            for path in moved
        ]
        known = top, identify(f"{self._source}/{top}")
        if is_last or known not in self._swept:
            if remove_symlinks(folder, top, None if is_last else self.watch):
                notices.append(
                    f"The machine's git would write through the symlinks in {top}, so they were removed. "
                    f"{REMOVED} there lists them."
                )
            self._swept.add(known)
            for path in (path for path in directories if kind_of(folder, join(path, ALTERNATES))):
                self._borrowing.setdefault(path, time.monotonic() + _COPY_AFTER_SECONDS)
        return notices

    @property
    def has_borrowers(self) -> bool:
        return bool(self._borrowing)

    @property
    def is_copy_due(self) -> bool:
        return any(due < time.monotonic() for due in list(self._borrowing.values()))

    def copy_borrowed(self, folder: Folder, *, at_once: bool) -> list[str]:
        """Makes the box's clones of the project work on the machine, where they may be submodules."""
        notices = []
        for path in [path for path, due in self._borrowing.items() if at_once or due < time.monotonic()]:
            del self._borrowing[path]
            try:
                dissociate(folder, path, self.stores_at)
            except OSError as error:
                if kind_of(folder, join(path, ALTERNATES)):
                    notices.append(f"{path} works only in the box ({error.strerror}). Clone with `--dissociate`.")
        return notices

    def _hide_pointer(self, folder: Folder, path: str, writers: Callable[[str], Iterable[str]]) -> bool:
        """Makes a `.git` file or symlink lead nowhere on the machine, unless it leads to a harmless directory."""
        is_link = kind_of(folder, path) == "link"
        leads_to = folder.readlink(path) if is_link else read_pointer(folder, path)
        if is_link and is_box_only(leads_to or ""):
            return False
        # A file with a second name could be changed under that name without an event here.
        is_plain = not is_link and (info := folder.stat(path)) and info.st_nlink == 1
        if is_plain and (leads_to == "" or self._leads_to_defused(folder, path, leads_to)):
            return False
        name = secrets.token_hex(8)
        # Any of the boxes may have made it.
        for each in {self.mount.source, *(f"{state}/{_FOLDER}" for state in writers(path))}:
            with contextlib.suppress(OSError), Folder(os.path.realpath(each)) as private:
                if is_link:
                    start = f"{self.mount.target}/project/{os.path.dirname(path)}"
                    replace_with_link(private, name, os.path.join(start, leads_to or ""))
                else:
                    private.write(name, os.fsencode(f"gitdir: {leads_to}\n" if leads_to else ""))
        replace_with_link(folder, path, f"{self.mount.target}/{name}")
        return True

    def _leads_to_defused(self, folder: Folder, dot_git: str, leads_to: str | None) -> bool:
        # While git clones a submodule, the file has the box's absolute path of a directory that is still being made.
        if leads_to and leads_to.startswith(f"{self._target}/") and "/modules/" in leads_to:
            if self._target != self._source and is_under(os.path.realpath(leads_to), [self._source]):
                return False
            leads_to = self._source + leads_to.removeprefix(self._target)
        if (directory := directory_at(f"{self._source}/{dot_git}", leads_to)) is None:
            return False
        path = os.path.relpath(directory, self._source)
        nearest = next((each for each in reversed((*parents(path), path)) if kind_of(folder, each)), "")
        is_coming = nearest in self._defuser.awaited and "/modules/" in path
        return path in self._directories or is_coming

    def _is_wanted(self, path: str) -> bool:
        folder, _, name = path.rpartition("/")
        if name in _WATCHED_NAMES or folder.endswith("hooks"):
            return True
        with contextlib.suppress(OSError):
            mode = os.lstat(f"{self._source}/{path}").st_mode
            is_new_objects = len(name) == 2 and folder.endswith(".git/objects")
            return stat.S_ISLNK(mode) or (stat.S_ISDIR(mode) and not is_new_objects)
        return False


def _touches(top: str, changed: str) -> bool:
    return is_under(changed, [top]) or is_under(top, [changed])
