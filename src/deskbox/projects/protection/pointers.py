"""Reading a `.git` file, and checking that the git directory which it names knows of it."""

import contextlib
import os
from collections.abc import Collection

from ..files.folder import Folder, is_under
from ..git.command import Git, GitError

_MAX_BYTES = 8192


def read_pointer(folder: Folder, path: str) -> str | None:
    """Returns the path in a `.git` file. It is empty while git writes the file, and None for other content."""
    with contextlib.suppress(OSError):
        text = os.fsdecode(folder.read(path, _MAX_BYTES) or b"")
        if not text or (text.startswith("gitdir: ") and "\0" not in text):
            return text.removeprefix("gitdir: ").rstrip("\r\n")
    return None


def directory_at(dot_git: str, leads_to: str | None) -> str | None:
    """Returns where the `.git` file at an absolute path leads, unless a symlink is on the way."""
    if not leads_to or ".." in leads_to.lstrip("./").split("/"):
        return None
    path = os.path.normpath(os.path.join(os.path.dirname(dot_git), leads_to))
    return path if os.path.realpath(path) == path else None


def is_checkout_of(directory: str, dot_git: str, git_directories: Collection[str]) -> bool:
    """Returns whether a git directory has `dot_git` as its submodule's or linked work tree's. Paths are absolute."""
    with contextlib.suppress(OSError, GitError), Folder(directory) as other:
        if back := os.fsdecode(other.read("gitdir", _MAX_BYTES) or b"").rstrip("\n"):
            is_linked = os.path.dirname(directory).endswith("/worktrees")
            return is_linked and os.path.normpath(os.path.join(directory, back)) == dot_git
        if "/modules/" in directory:
            if named := Git("/", {}).text("config", "--file", f"{directory}/config", "core.worktree", ok=(0, 1)):
                return os.path.normpath(f"{directory}/{named}/.git") == dot_git
            # Git names the work tree only once it has cloned the submodule.
            return is_under(directory, [f"{each}/modules" for each in git_directories])
    return False
