"""Telling the person's repositories in a folder from those that a box made, and keeping the latter harmless."""

import contextlib
import hashlib
import os
import secrets
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from ...runtimes.box_config import Mount
from ..files.folder import VANISHED, Folder, is_under, parents
from ..files.watch import Watch
from ..git.command import Git, GitError
from .aside import SUFFIX, replace_with_link
from .harmless import Defuser, is_git_directory
from .inventory import Inventory, is_dot_git, kind_of

_BOX_ONLY = "/run/deskbox-only"
_MAX_POINTER_BYTES = 8192
_WATCHED_NAMES = ("config", "config.worktree", "commondir", "hooks", "modules", "worktrees", "HEAD", "objects", "refs")


class NestedRepositories:
    """A repository is named by its `.git`, or by its folder if it is bare."""

    def __init__(
        self, source: str, target: str, state: Path, stored: Mapping[str, Any], on_change: Callable[[], None]
    ) -> None:
        self.persons: dict[str, int] = stored.get("persons", {})
        """Each with the inode of its work tree, by which it is known after a rename."""
        self.own: set[str] = set(stored.get("own", ()))
        self.watch = Watch(on_change, _is_wanted)
        self._source, self._target = source, target
        box_only = f"{_BOX_ONLY}/{hashlib.sha256(os.fsencode(source)).hexdigest()[:12]}"
        self.mount = Mount(source=str(state / "box-only"), target=box_only)
        self._defuser = Defuser(box_only, self.watch)
        self._directories: set[str] = set()

    def stored(self) -> dict[str, Any]:
        return {"persons": dict(self.persons), "own": sorted(self.own)}

    def prepare_mount(self, project: Folder) -> None:
        os.makedirs(self.mount.source, exist_ok=True)
        if os.geteuid() == 0:
            os.chown(self.mount.source, project.info.st_uid, project.info.st_gid)
        with contextlib.suppress(OSError), Folder(os.path.realpath(self.mount.source)) as private:
            replace_with_link(private, "project", self._target)

    def update(
        self, folder: Folder, inventory: Inventory, git_directories: Collection[str], *, by_box: bool, distrusts: bool
    ) -> list[str]:
        """With `distrusts`, a new repository is made harmless even if it seems to be the person's."""
        self.watch.take()
        found = set(repositories_in(folder, inventory))
        found |= {path for path in (*self.persons, *self.own) if inventory.is_left_out(path) and kind_of(folder, path)}
        known, persons, new = set(self.persons.values()), {}, set()
        # A `.git` file may have been seen before git had filled it.
        self.own -= {path for path in self.own if self._is_persons_checkout(folder, path, git_directories)}
        for path in found - self.own:
            inode = _work_tree_inode(folder, path)
            is_same = self.persons.get(path) == inode or (inode in known and self._has_left(found, inode))
            if is_same or not distrusts or self._is_persons_checkout(folder, path, git_directories):
                persons[path] = inode
            else:
                new.add(path)
        self.own = (self.own & found) | new
        notices = self._defuse(folder)
        for path in new if not by_box else ():
            if kind_of(folder, path) == "folder":
                self.own.remove(path)
                persons[path] = _work_tree_inode(folder, path)
        self.persons = persons
        return notices

    def _has_left(self, found: set[str], inode: int) -> bool:
        return any(path not in found for path, each in self.persons.items() if each == inode)

    def hand_over_top(self, folder: Folder) -> None:
        """Makes a repository that the box made of the whole project the person's. Call it between two runs."""
        if ".git" in self.own and kind_of(folder, ".git") == "folder":
            self.own.remove(".git")
            self.persons[".git"] = folder.info.st_ino

    def _defuse(self, folder: Folder) -> list[str]:
        notices, self._directories = [], set()
        self._defuser.awaited.clear()
        # Folders go first, as a `.git` file is harmless if it leads to one of them.
        for path in sorted(self.own, key=lambda path: (kind_of(folder, path) != "folder", path)):
            try:
                if kind_of(folder, path) == "folder":
                    directories, moved = self._defuser.defuse(folder, path)
                    self._directories |= directories
                    notices += [_moved_notice(each) for each in moved]
                elif self._hide_pointer(folder, path):
                    notices.append(
                        f"{path} leads to a git directory of the box's, so on the machine its folder is plain files."
                    )
            except OSError as error:
                if error.errno not in VANISHED:  # else it is being changed, and another event follows
                    notices.append(
                        f"The repository {path} cannot be checked: {error.strerror}. Run no git in it on the machine."
                    )
        return notices

    def _hide_pointer(self, folder: Folder, path: str) -> bool:
        """Makes a `.git` file or symlink lead nowhere on the machine, unless it leads to a harmless directory."""
        is_link = kind_of(folder, path) == "link"
        if is_link and folder.readlink(path).startswith(f"{_BOX_ONLY}/"):
            return False
        leads_to = folder.readlink(path) if is_link else _pointer(folder, path)
        if not is_link and (leads_to == "" or self._leads_to_defused(folder, path, leads_to)):
            return False
        name = secrets.token_hex(8)
        with Folder(os.path.realpath(self.mount.source)) as private:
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
        if (path := self._directory_at(dot_git, leads_to)) is None:
            return False
        nearest = next((each for each in reversed((*parents(path), path)) if kind_of(folder, each)), "")
        is_coming = nearest in self._defuser.awaited and "/modules/" in path
        return path in self._directories or is_coming

    def _directory_at(self, dot_git: str, leads_to: str | None) -> str | None:
        """Returns where a `.git` file leads, relative to the project, unless a symlink is on the way."""
        if not leads_to or ".." in leads_to.lstrip("./").split("/"):
            return None
        path = os.path.normpath(os.path.join(self._source, os.path.dirname(dot_git), leads_to))
        return os.path.relpath(path, self._source) if os.path.realpath(path) == path else None

    def _is_persons_checkout(self, folder: Folder, path: str, git_directories: Collection[str]) -> bool:
        """Returns whether this is a submodule or a linked work tree that a git directory out of the box's reach has."""
        relative = self._directory_at(path, _pointer(folder, path)) if kind_of(folder, path) == "file" else None
        if not relative:
            return False
        directory, dot_git = os.path.normpath(f"{self._source}/{relative}"), f"{self._source}/{path}"
        if not (relative.startswith("../") or is_under(directory, git_directories)):
            return False
        with contextlib.suppress(OSError, GitError):
            if is_under(directory, [f"{each}/modules" for each in git_directories]):
                # Git names the work tree only once it has cloned the submodule.
                named = Git("/", {}).text("config", "--file", f"{directory}/config", "core.worktree", ok=(0, 1))
                return os.path.isdir(directory) and (
                    not named or os.path.normpath(f"{directory}/{named}/.git") == dot_git
                )
            with Folder(directory) as other:
                back = os.fsdecode(other.read("gitdir", _MAX_POINTER_BYTES) or b"").rstrip("\n")
                return os.path.normpath(os.path.join(directory, back)) == dot_git
        return False


def repositories_in(folder: Folder, inventory: Inventory) -> list[str]:
    heads = [path.rpartition("/")[0] for path in inventory.paths if path.rpartition("/")[2] == "HEAD"]
    dot_gits = [path for path in inventory.paths if is_dot_git(path)]
    return dot_gits + [path for path in heads if is_git_directory(folder, path)]


def leads_nowhere(folder: Folder, dot_git: str) -> bool:
    """Returns whether this `.git` is a symlink that only a box can follow."""
    with contextlib.suppress(OSError):
        return folder.readlink(dot_git).startswith(f"{_BOX_ONLY}/")
    return False


def _pointer(folder: Folder, path: str) -> str | None:
    """Returns the path in a `.git` file. It is empty while git writes the file, and None for other content."""
    with contextlib.suppress(OSError):
        text = os.fsdecode(folder.read(path, _MAX_POINTER_BYTES) or b"")
        if not text or (text.startswith("gitdir: ") and "\0" not in text):
            return text.removeprefix("gitdir: ").rstrip("\r\n")
    return None


def _work_tree_inode(folder: Folder, path: str) -> int:
    with contextlib.suppress(OSError):
        info = folder.stat(path.rpartition("/")[0] if is_dot_git(path) else path)
        return info.st_ino if info else 0
    return 0


def _is_wanted(path: str) -> bool:
    folder, _, name = path.rpartition("/")
    if name in _WATCHED_NAMES or folder.endswith("hooks"):
        return True
    return ("/modules/" in path or "/worktrees/" in path) and not name.endswith((".lock", "index", "_HEAD"))


def _moved_notice(path: str) -> str:
    return f"The machine's git must not obey a box, so what could run in {path} is now in {path}{SUFFIX}."
