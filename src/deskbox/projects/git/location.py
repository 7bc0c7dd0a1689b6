"""Where a repository of the person's keeps its parts."""

import dataclasses
import os
from typing import Self

from .command import Git, GitError


@dataclasses.dataclass(frozen=True)
class Location:
    """Its paths are on the machine, and have no symlinks in them."""

    top: str
    git_dir: str
    common_dir: str
    """It differs from `git_dir` in a linked worktree."""
    object_format: str
    object_stores: tuple[str, ...]
    """Its own, and then those that it borrows from."""

    @classmethod
    def find(cls, top: str) -> Self:
        """Returns the repository whose `.git` is in `top`. Raises GitError if git cannot use it."""
        git = Git.of_person(top, GIT_DIR=f"{top}/.git")
        found = git.text("rev-parse", "--show-object-format", "--absolute-git-dir", "--git-common-dir").split("\n")
        if len(found) != 3 or found[0] not in ("sha1", "sha256"):
            raise GitError("it needs git 2.30 or later on the machine, and a path without line breaks")
        git_dir, common_dir = (os.path.realpath(os.path.join(top, path)) for path in found[1:])
        stores = [os.path.realpath(f"{common_dir}/objects")]
        for store in stores:
            if os.path.isfile(f"{store}/info/alternates"):
                with open(f"{store}/info/alternates", errors="surrogateescape") as lines:
                    named = (os.path.realpath(os.path.join(store, line.strip())) for line in lines if line[0] != "#")
                    stores += [path for path in dict.fromkeys(named) if path not in stores and os.path.isdir(path)]
        return cls(top, git_dir, common_dir, found[0], tuple(stores))

    @property
    def lfs_store(self) -> str:
        return os.path.realpath(f"{self.common_dir}/lfs/objects")

    @property
    def format_settings(self) -> list[tuple[str, str]]:
        """The settings that a git directory needs to share objects with this one."""
        if self.object_format == "sha1":
            return [("core.repositoryformatversion", "0")]
        return [("core.repositoryformatversion", "1"), ("extensions.objectformat", self.object_format)]
