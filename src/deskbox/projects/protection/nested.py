"""Telling the person's repositories in a folder from those that a box may have written.

The server mounts and runs git in the person's. So one that a box could write becomes theirs only while no running box
can write it, and only once it has been purged.
"""

import contextlib
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from ...runtimes.box_config import Cover
from ..files.folder import Folder, is_under, parents
from .aside import is_box_only
from .defusing import Defusing
from .harmless import is_git_directory
from .identity import identify, is_unique
from .inventory import Inventory, is_dot_git, kind_of
from .origins import Doubted, Origins, Reach, way_to
from .pointers import directory_at, is_checkout_of, read_pointer

_MAX_UNSEARCHED = 2000


class NestedRepositories:
    """A repository is named by its `.git`, or by its folder if it is bare. Hold the folder in `origins` for a call."""

    def __init__(
        self,
        source: str,
        target: str,
        state: Path,
        stored: Mapping[str, Any],
        origins: Origins,
        on_change: Callable[[], None],
    ) -> None:
        self.persons: dict[str, str] = stored.get("persons", {})
        """Each with its identity."""
        self.own: set[str] = set(stored.get("own", ()))
        """Those that boxes may have written, and may delete."""
        self.waiting: set[str] = set()
        """Those that seem to be the person's, but that a box can still write."""
        self.awaits_restart = False
        """Whether this box is such a one."""
        self.defusing = Defusing(source, target, state, on_change)
        self._source, self._state, self._origins = source, state, origins
        self._git_directories: Collection[str] = ()

    def stored(self) -> dict[str, Any]:
        return {"persons": dict(self.persons), "own": sorted(self.own)}

    @property
    def is_writing(self) -> bool:
        return self._origins.reach_of(str(self._state)) is not None

    def update(
        self,
        folder: Folder,
        inventory: Inventory,
        git_directories: Collection[str],
        guarded: Collection[str] | None,
        *,
        by_box: bool,
        takes_top: bool,
    ) -> list[str]:
        """Sorts the repositories. `guarded` is what the person has that is run unasked, or None if that is unknown.

        With `takes_top`, a repository that a box made of the whole folder becomes the person's too.
        """
        found = set(repositories_in(folder, inventory))
        found |= {path for path in (*self.persons, *self.own) if inventory.is_left_out(path) and kind_of(folder, path)}
        self._git_directories, origins, notices = git_directories, self._origins, list[str]()
        persons, own, waiting = {}, set[str](), set[str]()
        # Folders go first, as a `.git` file is the person's only if the one that it leads to is.
        for path in sorted(found, key=lambda path: (kind_of(folder, path) != "folder", path)):
            if not (identity := identify(full := self._absolute(path))):
                continue
            # An undo writes a box's files while the box is stopped.
            is_restored = by_box and not self.is_writing and identity not in self.persons.values()
            if not (is_restored or origins.is_doubted(full, is_bare=not is_dot_git(path))):
                if self._vouch_for_target(folder, path, notices):
                    persons[path] = identity
                else:
                    waiting.add(path)
                continue
            doubted = self._record(path, identity, guarded, by_box)
            if kind_of(folder, path) == "folder":
                is_wanted = doubted.seems_persons or (takes_top and path == ".git")
            else:
                if takes_top and path == ".git" and not origins.writers(full):
                    self._vouch_for_target(folder, path, notices)
                is_wanted = doubted.seems_persons = self._is_persons_checkout(folder, path)
            if is_wanted and self._hand_over(folder, path, notices):
                persons[path] = identity
            else:
                (waiting if doubted.seems_persons and is_dot_git(path) else own).add(path)
        self.persons, self.own, self.waiting = persons, own, waiting
        self.awaits_restart = any(str(self._state) in self._writers(path) for path in waiting)
        self._forget_deleted()
        return notices

    def defuse(self, folder: Folder, *, is_last: bool = False) -> list[str]:
        waiting = [path for path in self.waiting if kind_of(folder, path) == "folder"]
        return self.defusing.update(folder, {*self.own, *waiting}, self._writers, is_last=is_last)

    def surrounds_only_own(self, path: str) -> bool:
        """Returns whether a path lies in a clone of a box's, which came with all that is run unasked in it."""
        clones = (self._origins.find(self._absolute(each)) for x in parents(path) if (each := f"{x}/.git") in self.own)
        return any(each and not each.surrounds_guarded for each in clones)

    def covers(self, folder: Folder) -> list[Cover]:
        """Keeps the box out of what waits for other boxes to restart, so that they need not all stop at once."""
        blocked = [path for path in sorted(self.waiting) if str(self._state) not in self._writers(path)]
        if blocked:
            (self._state / "empty-folder").mkdir(exist_ok=True)
            (self._state / "empty-file").touch()
        kinds = {path: kind for path in blocked if (kind := kind_of(folder, path)) in ("file", "folder")}
        return [Cover(path=path, source=f"{self._state}/empty-{kind}", read_only=True) for path, kind in kinds.items()]

    def begin_run(self, guarded: Iterable[str], git_directories: Iterable[str]) -> None:
        """Records what the box, which is about to start, will not be able to write."""
        covered = [identity for path, identity in self.persons.items() if is_dot_git(path)]
        covered += [identify(self._absolute(path)) for path in (*self.waiting, *guarded)]
        covered += [identify(path) for path in git_directories if not self._origins.is_doubted(path)]
        bare = [identity for path, identity in self.persons.items() if not is_dot_git(path)]
        reach = Reach(self._source, identify(self._source), list(filter(None, covered)), bare)
        self._origins.start(str(self._state), reach)

    def end_run(self, unsearched: Iterable[str] | None) -> None:
        """Records that the box has stopped. `unsearched` are the folders that were not looked in, or None for all."""
        if reach := self._origins.reach_of(str(self._state)):
            folders = [full for path in unsearched or () if reach.holds(way_to(full := self._absolute(path)))]
            left = [Reach(each, identify(each), [*reach.covered], reach.bare) for each in folders]
            self._origins.stop(str(self._state), [reach] if unsearched is None or len(left) > _MAX_UNSEARCHED else left)
        self.awaits_restart = False

    def expect(self, paths: Iterable[str]) -> None:
        """Doubts these repositories, which the server has written for a box. They are the person's once purged."""
        for full in map(self._absolute, paths):
            if identity := identify(full):
                self._origins.doubt(identity, Doubted(full, seems_persons=True, surrounds_guarded=True))

    def _absolute(self, path: str) -> str:
        return f"{self._source}/{path}" if path else self._source

    def _writers(self, path: str) -> set[str]:
        return self._origins.writers(self._absolute(path))

    def _record(self, path: str, identity: str, guarded: Collection[str] | None, by_box: bool) -> Doubted:
        known = self._origins.find(full := self._absolute(path))
        if known and known.path == full:
            return known
        is_quiet = not by_box and self._origins.active.isdisjoint(self._writers(path))
        surrounds = guarded is None or any(is_under(each, [path.rpartition("/")[0]]) for each in guarded)
        self._origins.doubt(identity, doubted := Doubted(full, known.seems_persons if known else is_quiet, surrounds))
        return doubted

    def _hand_over(self, folder: Folder, path: str, notices: list[str]) -> bool:
        if self._origins.writers(full := f"{folder.path}/{path}"):
            return False
        try:
            if kind_of(folder, path) == "folder" and is_dot_git(path):
                notices += self.defusing.purge(folder, path)
            elif kind_of(folder, path) == "folder":
                notices += self.defusing.update(folder, [path], self._writers, is_last=True)
        except OSError as error:
            if doubted := self._origins.find(full):
                doubted.seems_persons = False
            notices.append(
                f"The repository {full} counts as a box's and is not protected, as a box could write it and "
                f"{error.strerror}. Mend that, and start a box in its folder."
            )
            return False
        self._origins.trust(full)
        return True

    def _vouch_for_target(self, folder: Folder, path: str, notices: list[str]) -> bool:
        """Returns whether what a `.git` file or symlink leads to is the person's, after making it so if it can be."""
        if (kind := kind_of(folder, path)) == "folder":
            return True
        leads_to = read_pointer(folder, path) if kind == "file" else ".git"
        target = os.path.realpath(os.path.join(os.path.dirname(self._absolute(path)), leads_to or ".git"))
        if holder := self._origins.recorded_at(target):
            with contextlib.suppress(OSError), Folder(os.path.dirname(holder)) as other:
                if kind_of(other, name := os.path.basename(holder)) == "folder" and is_dot_git(name):
                    self._hand_over(other, name, notices)
        return not self._origins.is_doubted(target)

    def _is_persons_checkout(self, folder: Folder, path: str) -> bool:
        """Returns whether this is a submodule or a linked work tree that a git directory out of any box's reach has."""
        if kind_of(folder, path) != "file" or not (info := folder.stat(path)) or info.st_nlink > 1:
            return False
        directory = directory_at(dot_git := self._absolute(path), read_pointer(folder, path))
        if not directory or self._origins.is_doubted(directory):
            return False
        return is_checkout_of(directory, dot_git, self._git_directories)

    def _forget_deleted(self) -> None:
        """Where an inode number is all of an identity, a box could get the number of a deleted repository."""
        if (reach := self._origins.reach_of(str(self._state))) and not is_unique(reach.identity):
            named = (*map(self._absolute, (*self.persons, *self.waiting)), *self._git_directories)
            reach.covered = [identity for identity in map(identify, named) if identity in reach.covered]


def repositories_in(folder: Folder, inventory: Inventory) -> list[str]:
    heads = [path.rpartition("/")[0] for path in inventory.paths if path.rpartition("/")[2] == "HEAD"]
    dot_gits = [path for path in inventory.paths if is_dot_git(path)]
    return dot_gits + [path for path in heads if is_git_directory(folder, path)]


def leads_nowhere(folder: Folder, dot_git: str) -> bool:
    """Returns whether this `.git` is a symlink that only a box can follow."""
    with contextlib.suppress(OSError):
        return is_box_only(folder.readlink(dot_git))
    return False
