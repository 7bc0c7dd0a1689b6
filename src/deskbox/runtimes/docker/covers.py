"""Mounting covers in a running container, from a helper.

The engine can mount them too, but only when it creates a container, so each change would copy all of the box's files.
It also creates a mount point that has vanished, and its pins keep files from being renamed between folders.
"""

import contextlib
import json
import logging
import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from ...base.errors import DeskboxError
from ...guest.shared.locations import HELPER_SOURCES
from ..box_config import BoxConfig
from ..mount_protection import ProtectedMount
from .kits import Kits
from .state import container_name

_ARGUMENT_LENGTH = 100_000  # Linux takes a little more
_MOUNT_POINT_MODE = 0o755  # of the empty file that an engine creates

log = logging.getLogger("deskbox")


class CoverHelper:
    def __init__(self, kits: Kits, *, shares_kernel: bool) -> None:
        self._kits = kits
        self.is_usable = shares_kernel
        """False once it is known that the engine has to mount the covers."""
        self._has_worked = False

    async def add(self, box: BoxConfig, folders: Sequence[ProtectedMount]) -> bool:
        """Returns whether the box has all the covers and pins now."""
        folders = [folder for folder in folders if folder.mount.covers or folder.mount.pinned]
        if not (folders and self.is_usable):
            return not folders
        text = json.dumps([folder.described() for folder in folders])
        arguments = [text[start : start + _ARGUMENT_LENGTH] for start in range(0, len(text), _ARGUMENT_LENGTH)]
        binds = [{"Type": "bind", "Source": path, "Target": HELPER_SOURCES + path} for path in _sources(box, folders)]
        try:
            failure = await self._kits.add_covers(container_name(box.id), arguments, binds)
        except DeskboxError as error:
            failure = error.message
        if failure:
            log.info("A helper container could not mount the covers of box %r: %s", box.name, failure)
        self._has_worked = self._has_worked or not failure
        return not failure

    def give_up_unless_proven(self) -> None:
        """Called when the engine has mounted what a helper could not, so the fault was not the box's."""
        if self.is_usable and not self._has_worked:
            self.is_usable = False
            log.warning("Helper containers cannot mount here, so a box restarts when a protected file is replaced.")


@contextlib.contextmanager
def without_litter(folders: Sequence[ProtectedMount]) -> Iterator[None]:
    """Deletes the mount points that the engine creates in the block, in place of covered paths that have vanished."""
    paths = (f"{folder.mount.source}/{cover.path}" for folder in folders for cover in folder.mount.covers)
    before = {path: _identity(path) for path in paths}
    try:
        yield
    finally:
        for path, identity in reversed(before.items()):
            with contextlib.suppress(OSError):
                if _identity(path) != identity and os.path.realpath(path) == path:
                    if os.path.isdir(path):
                        os.rmdir(path)
                    elif not (info := os.lstat(path)).st_size and stat.S_IMODE(info.st_mode) == _MOUNT_POINT_MODE:
                        os.unlink(path)


def _identity(path: str) -> tuple[int, int] | None:
    """Returns what tells a path from its replacement, which may get the same inode number."""
    try:
        info = os.lstat(path)
    except OSError:
        return None
    return info.st_ino, info.st_mode


def _sources(box: BoxConfig, folders: Sequence[ProtectedMount]) -> list[str]:
    """Returns the paths that the helper needs. The engine follows symlinks, so a box can rename none of these."""
    paths = {PurePosixPath(folder.mount.source) for folder in folders}
    for source in (PurePosixPath(cover.source) for folder in folders for cover in folder.mount.covers):
        paths.add(PurePosixPath(box.folder) if source.is_relative_to(box.folder) else source)
    return sorted(str(path) for path in paths if paths.isdisjoint(path.parents))
