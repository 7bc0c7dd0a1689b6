"""The few paths of a folder that matter to its protection. One walk finds them, and events keep them current."""

import contextlib
import os
import stat
from collections.abc import Callable, Collection, Container, Iterator
from typing import Literal

from ..files.folder import Folder, Listing, join, parents
from ..files.generated import is_generated
from ..files.watch import Watch

Kind = Literal["file", "folder", "link"]


def is_dot_git(path: str) -> bool:
    return path[-5:].lower() in (".git", "/.git")


def kind_of(folder: Folder, path: str) -> Kind | None:
    """Returns None for what is missing, cannot be looked at, or is a pipe, a socket or a device."""
    try:
        info = folder.stat(path)
    except PermissionError:
        return None
    kinds: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}
    return kinds.get(stat.S_IFMT(info.st_mode)) if info else None


class Inventory:
    def __init__(
        self,
        source: str,
        on_change: Callable[[], None],
        matters: Callable[[str, bool], bool],
        is_opaque: Callable[[str], bool],
        ordinary_suffixes: tuple[str, ...],
    ) -> None:
        """Repositories are always listed. `matters` takes any other path and whether it is a folder.

        Nothing is looked at in a folder that `is_opaque`, and no file with one of `ordinary_suffixes` matters.
        """
        self.paths: dict[str, Kind] = {}
        self.closed: set[str] = set()
        """The folders that this user may not read."""
        self.generated: set[str] = set()
        """The folders that a tool can make again. Only their own entries are looked at."""
        self.searched: Container[str] = ()
        """The folders that never count as generated."""
        self.ignore_changes = 0
        """Grows when a .gitignore may have changed."""
        self.watch = Watch(on_change, self._is_wanted)
        self.watch.put_back({""})
        self._source, self._matters, self._is_opaque = source, matters, is_opaque
        self._ordinary_suffixes = ordinary_suffixes
        self._followed: frozenset[str] = frozenset()
        self._entered: set[str] = set()

    def refresh(self, folder: Folder) -> None:
        changed = self.watch.take()
        self.ignore_changes += any(not path or path.endswith(".gitignore") for path in changed)
        try:
            self._look_at(folder, changed)
        except BaseException:
            self.watch.put_back(changed)
            raise

    def enter(self, folder: Folder, generated: Collection[str]) -> None:
        """Looks for repositories in these generated folders, from now on."""
        self._entered.update(generated)
        self._look_at(folder, set(generated))

    def follow(self, folder: Folder, paths: Collection[str]) -> None:
        """Makes every event on these paths or their parents count, also in a generated folder."""
        known = {*paths, *self.paths, *self.generated}
        self._followed = frozenset(known.union(*map(parents, known)))
        for path in {parent for each in paths for parent in parents(each) if self.is_left_out(parent)}:
            with contextlib.suppress(OSError), folder.opened(path) as fd:
                self.watch.add(path, fd)

    def is_left_out(self, path: str) -> bool:
        """Returns whether the path is in a subfolder of a generated one. People keep files beside a pyvenv.cfg."""
        return not self.generated.isdisjoint(parents(path)[:-1])

    @property
    def skipped(self) -> set[str]:
        return self.generated - self._entered

    @property
    def unsearched(self) -> set[str]:
        """The folders in which a repository would not have been seen."""
        return self.skipped | self.closed | {path for path in self.paths if self._is_opaque(path)}

    def _is_wanted(self, path: str) -> bool:
        if path in self._followed or _marks_repository(path):
            return True
        if self._matters(path, False):
            return not self.is_left_out(path)
        if path.endswith(".gitignore"):
            return bool(self.generated)
        if self._is_skipped(path.rpartition("/")[0]):
            return False
        try:  # a new folder has to be watched
            return stat.S_ISDIR(os.lstat(f"{self._source}/{path}").st_mode)
        except OSError:
            return False

    def _look_at(self, folder: Folder, changed: set[str]) -> None:
        def is_changed(path: str) -> bool:
            return "" in changed or path in changed or not changed.isdisjoint(parents(path))

        self.paths = {path: kind for path, kind in self.paths.items() if not is_changed(path)}
        self.closed = {path for path in self.closed if not is_changed(path)}
        self.generated = {path for path in self.generated if not is_changed(path)}
        for top in [""] if "" in changed else changed:
            above = parents(top)
            if not changed.isdisjoint(above) or any(map(self._stops, above)) or any(map(self._is_skipped, above[:-1])):
                continue
            kind = kind_of(folder, top)
            if top and kind and self._is_listed(top, kind == "folder"):
                self.paths[top] = kind
            if kind == "folder" and not (top and self._stops(top)) and not any(map(self._is_skipped, above)):
                closed: list[str] = []
                for listing in folder.walk(top, self.watch, closed):
                    self.paths.update(self._list(listing))
                self.closed.update(closed)

    def _stops(self, path: str) -> bool:
        return is_dot_git(path) or self._is_opaque(path)

    def _is_skipped(self, path: str) -> bool:
        return path in self.generated and path not in self._entered

    def _is_listed(self, path: str, is_folder: bool) -> bool:
        return _marks_repository(path) or (self._matters(path, is_folder) and not self.is_left_out(path))

    def _list(self, listing: Listing) -> Iterator[tuple[str, Kind]]:
        looks_generated = is_generated(listing.path, listing.entries) and listing.path not in self.searched
        if looks_generated and not self.is_left_out(f"{listing.path}/."):
            self.generated.add(listing.path)
        is_skipped = self._is_skipped(listing.path)
        for name, entry in list(listing.entries.items()):
            is_folder = entry.is_dir(follow_symlinks=False)
            if not is_folder and name.endswith(self._ordinary_suffixes):
                continue
            path = join(listing.path, name)
            if is_folder and (is_skipped or self._stops(path)):
                del listing.entries[name]
            if self._is_listed(path, is_folder) and (is_folder or entry.is_symlink() or entry.is_file()):
                yield path, "folder" if is_folder else "link" if entry.is_symlink() else "file"


def _marks_repository(path: str) -> bool:
    return is_dot_git(path) or f"/{path}".endswith(("/HEAD", "/commondir"))
