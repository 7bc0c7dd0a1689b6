"""Knowing when a running box has lost a cover. Linux drops a mount once the host replaces what lies under it."""

import contextlib
import os
from collections.abc import Callable, Sequence

from ..runtimes import Mount
from ..runtimes.mount_protection import identity_of
from .files.folder import Folder
from .files.watch import Watch

_LOCATE = getattr(os, "O_PATH", os.O_NONBLOCK) | os.O_NOFOLLOW


class PlacedCovers:
    """The files and folders that covers were mounted on. They are held open, so that none's inode number is reused."""

    def __init__(self, mounts: Sequence[Mount] = (), on_drop: Callable[[], None] = lambda: None) -> None:
        """`on_drop` is called once, in any thread, as soon as a cover is lost."""
        self._watch = Watch(on_drop, self._is_dropped)
        self._placed = _protections(mounts)
        self._fds: list[int] = []
        self._identities: dict[str, tuple[int, int] | None] = {}
        for mount in (mount for mount in mounts if mount.covers):
            with Folder(mount.source) as folder:
                for cover in mount.covers:
                    self._identities[f"{mount.source}/{cover.path}"] = self._hold(folder, cover.path)

    def _hold(self, folder: Folder, path: str) -> tuple[int, int] | None:
        with contextlib.suppress(OSError), folder.parent(path) as (parent, name):
            self._watch.add(os.path.dirname(f"{folder.path}/{path}"), parent)
            self._fds.append(os.open(name, _LOCATE, dir_fd=parent))
            info = os.fstat(self._fds[-1])
            return info.st_dev, info.st_ino
        return None

    @property
    def any_dropped(self) -> bool:
        return any(map(self._is_dropped, self._identities))

    def _is_dropped(self, path: str) -> bool:
        return path in self._identities and identity_of(path) not in (self._identities[path], None)

    def lacks_any(self, mounts: Sequence[Mount]) -> bool:
        return not _protections(mounts) <= self._placed

    def close(self) -> None:
        self._watch.close()
        while self._fds:
            os.close(self._fds.pop())


def _protections(mounts: Sequence[Mount]) -> set[object]:
    return {(mount.target, each) for mount in mounts for each in (*mount.covers, *mount.pinned)}
