"""Resolving a caller's paths in a box."""

import dataclasses
import posixpath
from typing import Self

from ...base.errors import DeskboxError
from ...box.box import Box
from ...box.requests import Reply, call, home_of
from ...guest.shared.requests import USER_HOME


class _Home(Reply):
    home: str | None


@dataclasses.dataclass(frozen=True)
class Scope:
    """A box, and the part of it that a caller's paths may name."""

    box: Box
    workspace: str
    root: str | None
    """The folder that paths must stay in. It guards against mistakes only, as a command goes anywhere."""
    user: str | None = None
    """The user that commands and file operations run as, like a Dockerfile's USER. Default: the box's own user."""

    @classmethod
    async def of(cls, box: Box, *, confined: bool = False, user: str | None = None) -> Self:
        instance = await box.running()
        return cls(box, instance.workspace, instance.workspace if confined else None, user or None)

    async def home(self) -> str:
        theirs = (await call(self.box, USER_HOME(user=self.user), _Home)).home if self.user else None
        return theirs or await home_of(self.box)

    def absolute(self, path: str) -> str:
        """Makes a path absolute, from the workspace. `..` is resolved in the text, and `~` is an ordinary name."""
        if not path.strip():
            raise DeskboxError("invalid_request", "path is required")
        full = "/" + posixpath.normpath(posixpath.join(self.workspace, path)).lstrip("/")
        if self.root and not f"{full}/".startswith(f"{self.root.rstrip('/')}/"):
            raise self.escapes(path)
        return full

    def escapes(self, path: str) -> DeskboxError:
        return DeskboxError("outside_workspace", f'path "{path}" escapes workspace root "{self.root}"')
