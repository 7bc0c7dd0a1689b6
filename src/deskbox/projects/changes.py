"""What has changed in a project: its files, and the state of its git repositories."""

import dataclasses
from collections.abc import Callable
from typing import Literal


@dataclasses.dataclass(frozen=True, kw_only=True)
class FileVersion:
    """A file, a folder or a symlink, as it is or was."""

    mode: int
    size: int = 0
    digest: str | None = None
    """Equal for equal content, among the changes of one listing. None for a folder, or if it is not known."""
    read: Callable[[], bytes] | None = None
    """Returns the content, or a symlink's target. It may raise OSError. None for a folder, or with `withheld`."""
    withheld: str | None = None
    """Why there is no content to read, such as "it is over 100 MB"."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class FileChange:
    path: str
    """Relative to the project's folder."""
    old: FileVersion | None
    new: FileVersion | None
    is_generated: bool = False
    """Whether this is a generated folder that stands for all that is in it."""
    version: str = ""
    """For a change that waits to be applied: a digest of the box's version and of the machine's."""
    changed_on_host: bool = False
    """Whether the person has changed the path too."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class GitChange:
    """One value of a repository that went from `old` to `new`. None means that it does not exist."""

    repository: str
    """Its work tree, relative to the project's folder. It is empty for the folder itself, and `..` for its parent."""
    kind: Literal["ref", "head", "index", "stash", "setting"]
    name: str
    old: str | None
    new: str | None
    commit: str | None = dataclasses.field(default=None, compare=False)
    """For a change that was made on the machine, the commit that was checked out there before it."""


@dataclasses.dataclass(frozen=True)
class Committed:
    """A version of a file that the person has committed, merged or pulled on the machine."""

    time: int
    blob: str | None
    """Git's id of the content, or None for a deletion."""
