"""The files of a project that the person's git runs: the hooks folder, scripts that settings name, included files."""

import contextlib
import os
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any

from ...guest.shared.inodes import closing
from ..files.folder import Folder, Stamp, is_under, stamp_of
from ..files.watch import Watch
from .aside import move_aside, replace_with_link
from .git_settings import GitSettings, read_settings
from .inventory import kind_of
from .trail import Trail, trail

# Only needed where core.hooksPath names the project's top, which cannot be covered.
_HOOKS = (
    *("applypatch-msg", "pre-applypatch", "post-applypatch", "pre-commit", "pre-merge-commit", "prepare-commit-msg"),
    *("commit-msg", "post-commit", "pre-rebase", "post-checkout", "post-merge", "pre-push", "reference-transaction"),
    *("pre-auto-gc", "post-rewrite", "sendemail-validate", "post-index-change"),
)
# An editor's save and git's checkout both take a file away for a moment.
_REPLACED_WITHIN_SECONDS = 2


class GitPrograms:
    def __init__(
        self, stored: Mapping[str, Any], on_change: Callable[[], None], *, is_live: bool, with_hooks: bool
    ) -> None:
        self.existing: set[str] = set()
        self.paths: set[str] = set()
        """Those that exist, those that would be run if they did, and the symlinks that lead to either."""
        self.watch = Watch(on_change, self._is_wanted)
        """For what lies outside the walk: the files of settings and the hooks in a git directory."""
        self._is_live, self._with_hooks = is_live, with_hooks
        self._settings: dict[str, tuple[GitSettings, list[Stamp]]] = {}
        self._vanished_at: dict[str, float] = {}
        self._watched: frozenset[str] = frozenset()
        self._trails: dict[str, Trail] = {named: Trail(*each) for named, each in stored.items()}
        """How each named path was last seen. Its end is None if nothing was there."""

    def stored(self) -> dict[str, Any]:
        return {named: list(each) for named, each in self._trails.items()}

    @property
    def git_directories(self) -> list[str]:
        return [settings.git_directory for settings, _ in self._settings.values() if settings.git_directory]

    def update(self, folder: Folder, work_trees: Collection[str], *, distrusts: bool) -> list[str]:
        """`distrusts` says that a box may have written since the last call."""
        self.watch.take()
        notices: list[str] = []
        # Before git is asked, or it would read an included file of the box's.
        for named, before in self._trails.items() if distrusts else ():
            notices += self._take_back(folder, named, before)
        self._settings = {path: self._read(path) for path in (f"{folder.path}/{top}".rstrip("/") for top in work_trees)}
        named_paths: list[str] = []
        for settings, _ in self._settings.values():
            named_paths += settings.programs
            if settings.hooks and self._with_hooks:
                named_paths += self._hooks(folder, settings.hooks)
        trails = {named: trail(folder.path, named) for named in named_paths}
        # A git directory in the project that is not named `.git` has a cover of its own.
        own = [os.path.relpath(each, folder.path) for each in self.git_directories]
        trails = {named: each for named, each in trails.items() if not is_under(each.end or "", own)}
        existed = self.existing
        self.paths = {path for links, end in trails.values() for path in (*links, end) if path}
        self.existing = {end for _, end in trails.values() if end and kind_of(folder, end) in ("file", "folder")}
        self._vanished_at |= dict.fromkeys(existed - self.existing, time.monotonic())
        self._trails = {
            named: Trail(links, end if end in self.existing else None)
            for named, (links, end) in trails.items()
            if links or end
        }
        return notices

    def _read(self, work_tree: str) -> tuple[GitSettings, list[Stamp]]:
        known = self._settings.get(work_tree)
        if known and _stamps(known[0]) == known[1]:
            return known
        settings = known[0] if known else read_settings(work_tree)
        # Git is asked again once the files are watched, so that no change falls in between.
        for _ in range(3):
            self._watch([*settings.read_from, *map(os.path.realpath, settings.read_from)])
            stamps, previous, settings = _stamps(settings), settings, read_settings(work_tree)
            if settings.read_from == previous.read_from:
                break
        return settings, stamps

    def _hooks(self, folder: Folder, hooks: str) -> list[str]:
        end = trail(folder.path, hooks).end
        if end == "":
            return [f"{hooks}/{name}" for name in _HOOKS]
        if end and self._is_live:
            with contextlib.suppress(OSError):  # git does not see an empty folder
                folder.make_folders(end)
        self._watch([hooks, f"{hooks}/"])
        with contextlib.suppress(OSError), os.scandir(hooks) as entries:
            return [hooks, *(entry.path for entry in entries if entry.is_symlink())]
        return [hooks]

    def _watch(self, paths: list[str]) -> None:
        """Watches files, or with a final slash all the entries of a folder."""
        real = [(os.path.realpath(parent), name) for parent, name in map(os.path.split, paths)]
        self._watched |= {f"{parent}/{name}" for parent, name in real}
        for parent in {parent for parent, _ in real}:
            with contextlib.suppress(OSError), closing(os.open(parent, os.O_RDONLY | os.O_DIRECTORY)) as fd:
                self.watch.add(parent, fd)

    def _is_wanted(self, path: str) -> bool:
        return path in self._watched or path[: path.rfind("/") + 1] in self._watched

    def _is_being_saved(self, path: str) -> bool:
        return path in self._vanished_at and time.monotonic() - self._vanished_at[path] < _REPLACED_WITHIN_SECONDS

    def _take_back(self, folder: Folder, named: str, before: Trail) -> list[str]:
        """Moves aside what has appeared where git would run it. Neither a symlink nor a missing file can be covered."""
        notices = []
        for _ in range(len(before.links) + 2):
            links, end = trail(folder.path, named)
            new = [path for path, target in links.items() if before.links.get(path) != target]
            new += [path for path in before.links if path not in links and kind_of(folder, path) in ("file", "folder")]
            if end and end != before.end and kind_of(folder, end) == "file" and not self._is_being_saved(end):
                new.append(end)
            if not new:
                break
            try:
                aside = move_aside(folder, new[0])
                if new[0] in before.links:
                    replace_with_link(folder, new[0], before.links[new[0]])
            except OSError as error:
                return [f"Git on the machine would run {new[0]}, which cannot be moved: {error.strerror}. Delete it."]
            notices.append(
                f"Git on the machine would run {new[0]}, which the box may have written, so it was moved to {aside}. "
                "The owner can stop the box and move it back."
            )
        return notices


def _stamps(settings: GitSettings) -> list[Stamp]:
    stamps = []
    for path in settings.read_from:
        try:
            stamps.append(stamp_of(os.stat(path)))
        except OSError:
            stamps.append(None)
    return stamps
