"""The build context: the files that a Dockerfile's COPY can take."""

import contextlib
import glob
import hashlib
import os
import tarfile
from pathlib import Path
from typing import IO, NamedTuple

from .service import Build


class Selection(NamedTuple):
    """The files that one COPY takes."""

    entries: dict[str, Path]
    """The files by their paths below the target, parents first."""
    is_one_file: bool
    """If so, the target may be the file's new name."""

    def renamed(self, name: str) -> "Selection":
        (path,) = self.entries.values()
        return Selection({name: path}, True)

    def fingerprint(self) -> list[object]:
        """Returns the names, modes and digests of the files, for the cache key."""
        return [
            self.is_one_file,
            *((name, path.lstat().st_mode, _content_digest(path)) for name, path in self.entries.items()),
        ]

    def pack(self, stream: IO[bytes], mode: int | None) -> None:
        with tarfile.open(fileobj=stream, mode="w") as archive:
            for name, path in self.entries.items():
                archive.add(
                    path,
                    name,
                    recursive=False,
                    filter=lambda entry: entry if mode is None else entry.replace(mode=mode),
                )


class BuildContext:
    """The files of a build context, less those that .dockerignore excludes."""

    def __init__(self, build: Build) -> None:
        from docker.utils.build import exclude_paths  # slow to import

        self._root = build.context
        paths = (self._root / name for name in exclude_paths(str(self._root), _ignore_rules(build)))
        self._included = dict.fromkeys(
            sorted(path for path in paths if path.is_symlink() or path.is_dir() or path.is_file())
        )

    def select(self, sources: list[str]) -> Selection:
        """Returns the files that `sources` match. Raises ValueError for one that is missing, ignored or outside."""
        matches = [match for source in sources for match in self._matches(source)]
        entries: dict[str, Path] = {}
        for name, path in matches:
            entries |= self._files_below(path) if path.is_dir() else {name: path}
        return Selection(entries, len(matches) == 1 and not matches[0][1].is_dir())

    def _matches(self, source: str) -> list[tuple[str, Path]]:
        matches = []
        for name in sorted(glob.glob(os.path.normpath(source.lstrip("/")), root_dir=self._root, include_hidden=True)):
            path = Path(os.path.realpath(self._root / name))
            if not path.is_relative_to(self._root):
                raise ValueError(f"{source} leads outside the context, {self._root}.")
            if path == self._root or path in self._included or (path.is_dir() and self._files_below(path)):
                matches.append((os.path.basename(name), path))
        if not matches and not glob.has_magic(source):
            raise ValueError(f"there is no {source} in {self._root}, or .dockerignore leaves it out.")
        return matches

    def _files_below(self, folder: Path) -> dict[str, Path]:
        return {str(path.relative_to(folder)): path for path in self._included if folder in path.parents}


def _ignore_rules(build: Build) -> list[str]:
    for path in (Path(f"{build.dockerfile}.dockerignore"), build.context / ".dockerignore"):
        with contextlib.suppress(FileNotFoundError):
            lines = map(str.strip, path.read_text("utf-8-sig", "replace").splitlines())
            return [line for line in lines if line and not line.startswith("#")]
    return []


def _content_digest(path: Path) -> str:
    if path.is_symlink():
        return os.readlink(path)
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
