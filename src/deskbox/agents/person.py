"""Reading an agent's files in the person's home folder."""

import dataclasses
import fnmatch
import os
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..base.errors import DeskboxError
from ..box.mounts import resolve_outside
from ..projects.files.folder import Folder, ignore_vanished
from . import documents
from .definitions import Agent

_MAX_SETTINGS_BYTES = 64 << 20
_SKIPPED_NAMES = (".git", "__pycache__", ".DS_Store")


@dataclasses.dataclass(frozen=True)
class Found:
    path: str
    """Below the home folder, as the box gets it."""
    source: Path
    """Where it really is, with no symlink on the way."""
    info: os.stat_result


@dataclasses.dataclass
class Person:
    """The surroundings in which the person gave the command, which are not the server's."""

    agent: Agent
    home: Path
    search_path: str
    env: Mapping[str, str] = dataclasses.field(repr=False)
    writable: Mapping[Path, str]
    """The folders that a box can write, or once could."""
    problems: list[str] = dataclasses.field(default_factory=list)
    """What could not be read, and why."""
    referenced: list[str] = dataclasses.field(default_factory=list)
    """The paths that come along because a setting or an instruction names them."""
    _documents: dict[str, documents.Document | None] = dataclasses.field(default_factory=dict, repr=False)

    def locate(self, path: str) -> Path:
        """Returns where the person has what the box has at this path below its home."""
        for folder, variable in self.agent.folders.items():
            if moved := self.env.get(variable):
                if f"{path}/".startswith(f"{folder}/"):
                    return Path(moved, path[len(folder) + 1 :])
                if path == f"{folder}.json":  # a file that lies beside the usual folder goes into a moved one
                    return Path(moved, path.rpartition("/")[2])
        return self.home / path

    def resolve(self, path: Path) -> Path | None:
        """Follows symlinks, which dotfile managers use, except those that a box could have aimed at a private file."""
        try:
            return resolve_outside(path, self.writable)
        except DeskboxError:
            self.problems.append(f"{path} is left out, as its symlink loops, or a box could have aimed it.")
            return None

    def document(self, path: str) -> documents.Document | None:
        """Returns a settings file, which is empty if it is missing, or None if it is broken. Do not change it."""
        if path not in self._documents:
            self._documents[path] = None
            try:
                if source := self.resolve(self.locate(path)):
                    self._documents[path] = documents.parse(path, read(source, _MAX_SETTINGS_BYTES) or b"")
            except (OSError, ValueError) as error:
                self.problems.append(f"{self.locate(path)} is left out, as it cannot be read: {error}.")
        return self._documents[path]

    def trusted_document(self, path: str) -> documents.Document | None:
        """Like `document`, for what decides where a key goes or which files come along. No box must have a say."""
        source = self.resolve(self.locate(path))
        return self.document(path) if source and not self.is_writable_by_a_box(source) else None

    def is_writable_by_a_box(self, path: Path) -> bool:
        return any(path.is_relative_to(folder) for folder in self.writable)

    def walk(self, pattern: str) -> Iterator[Found]:
        """Yields the regular files at or below a path, whose last name may have wildcards."""
        folder, _, name = pattern.rpartition("/")
        names = fnmatch.filter(self._names(self.locate(folder)), name) if "*" in name else [name]
        for path in (os.path.join(folder, name) for name in names):
            yield from self._walk(path, self.resolve(self.locate(path)), ())

    def _walk(self, path: str, source: Path | None, above: tuple[Path, ...]) -> Iterator[Found]:
        if source is None or source in above or not os.path.exists(source):
            return
        info = source.lstat()
        if stat.S_ISREG(info.st_mode):
            yield Found(path, source, info)
        elif stat.S_ISDIR(info.st_mode) and not self.home.resolve().is_relative_to(source):
            for name in self._names(source):
                inner = source / name
                yield from self._walk(
                    f"{path}/{name}", self.resolve(inner) if inner.is_symlink() else inner, (*above, source)
                )

    def _names(self, folder: Path) -> list[str]:
        try:
            with ignore_vanished():
                return sorted(name for name in os.listdir(folder) if name not in _SKIPPED_NAMES)
        except OSError as error:
            self.problems.append(f"{folder} is left out: {error.strerror}.")
        return []


def read(source: Path, limit: int) -> bytes | None:
    """Reads a resolved path. A symlink that has come into it since is not followed."""
    with ignore_vanished(), Folder(source.parent) as folder:
        return folder.read(source.name, limit)
    return None
