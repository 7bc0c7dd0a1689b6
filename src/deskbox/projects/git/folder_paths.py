"""Where the repositories of a mounted folder are, and where the files that stand in for parts of them are kept."""

import hashlib
import os
from pathlib import Path

from ...runtimes import Mount
from ..files.folder import is_under


class FolderPaths:
    """A repository's name is its work tree, relative to the folder."""

    def __init__(self, mount: Mount, state: Path) -> None:
        self.mount, self.state = mount, state

    def top(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.mount.source, name))

    def top_in_box(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.mount.target, name))

    def inner(self, name: str, path: str) -> str | None:
        """Returns a path of a repository relative to the folder, or None if it lies outside."""
        found = os.path.relpath(os.path.join(self.top(name), path), self.mount.source)
        return None if is_under(found, ["..", "."]) else found

    def empty(self, *, is_folder: bool) -> str:
        return str(self.own_folder(self.state / "empty")) if is_folder else self.own_file(self.state / "empty-file", "")

    def own_folder(self, path: Path) -> Path:
        if not path.exists():
            path.mkdir(parents=True)
            path.chmod(0o755)
        return self._given_to_owner(path)

    def own_file(self, path: Path, text: str) -> str:
        data = os.fsencode(text)
        if not path.exists() or path.stat().st_size != len(data):
            path.touch()
            path.chmod(0o644)
            path.write_bytes(data)
        return str(self._given_to_owner(path))

    def _given_to_owner(self, path: Path) -> Path:
        if os.geteuid() == 0:
            info = os.stat(self.mount.source)
            os.chown(path, info.st_uid, info.st_gid)
        return path


def short_key(*names: str) -> str:
    return hashlib.sha256(os.fsencode("\0".join(names))).hexdigest()[:12]
