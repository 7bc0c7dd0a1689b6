"""What is hidden, covered and pinned in the host's folders that a box mounts."""

import dataclasses
import os
import sys
from collections.abc import Container, Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from ..base.errors import DeskboxError
from ..base.settings import Settings
from ..guest.shared.locations import KIT, SOCKETS
from .box_config import BoxConfig, Cover, Mount

_RESERVED_TREES = ("/proc", "/sys", "/dev", KIT, SOCKETS)
_RESERVED_FOLDERS = ("/", "/usr", "/bin", "/sbin", "/lib", "/lib64", "/run")
_OWN_CODE = Path(__file__).resolve().parents[1]


@dataclasses.dataclass(frozen=True)
class ProtectedMount:
    mount: Mount
    """With all of its covers, outer ones first, and all the folders to pin."""
    hide: list[str]
    """Paths below the source, to be covered with something empty."""
    around_mounts: set[str]
    """The covers in which another mount lies. Mounted after the start, they would hide it."""

    def bare(self) -> "ProtectedMount":
        return dataclasses.replace(self, mount=dataclasses.replace(self.mount, covers=(), pinned=()))

    def described(self) -> dict[str, Any]:
        """Returns the mount as `guest.shared.covers` takes it."""
        mount = self.mount
        covers = [
            dataclasses.asdict(cover) | {"has_mounts": cover.path in self.around_mounts} for cover in mount.covers
        ]
        return {"source": mount.source, "target": mount.target, "covers": covers, "pinned": list(mount.pinned)}


def protected_mounts(box: BoxConfig, settings: Settings) -> list[ProtectedMount]:
    """Returns the box's mounts with their protections, outer mounts first."""
    targets = checked_targets(box)
    for mount in (mount for mount in box.mounts if mount.review):  # the box must not get the folder itself
        raise DeskboxError("mount_replaced", f"{mount.source}, which is under review, is no folder. Put it back.")
    return [_protected(mount, targets, settings) for mount in sorted(box.mounts, key=lambda mount: mount.target)]


def checked_targets(box: BoxConfig) -> list[str]:
    targets = [each.target for each in box.mounts] + [each.target for each in box.volumes]
    for target in filter(is_reserved, targets):
        raise DeskboxError("invalid_request", f"A box needs its own {target}. Mount it somewhere else.")
    return targets


def layout(mounts: Iterable[Mount]) -> list[list[Any]]:
    """Returns what only a start can change about mounts, in a form that is stored as it is."""
    return sorted([mount.target, mount.source, mount.read_only] for mount in mounts)


def in_running_box(
    started: list[list[Any]] | None, box: BoxConfig, mounts: Sequence[Mount], settings: Settings
) -> list[ProtectedMount] | None:
    """Returns these mounts' protections. None if the `layout` that the box started with lacks one of them."""
    if started is None or any(each not in started for each in layout(mounts)):
        return None
    given = {mount.target: mount for mount in mounts}
    others = (Mount(target=at, source=source, read_only=read_only) for at, source, read_only in started)
    box = dataclasses.replace(box, mounts=tuple(given.get(each.target, each) for each in others))
    return [each for each in protected_mounts(box, settings) if each.mount.target in given]


def _protected(mount: Mount, targets: Sequence[str], settings: Settings) -> ProtectedMount:
    source, covers = Path(mount.source), {cover.path: cover for cover in mount.covers}
    hide = secrets_in(source, settings)
    # The server runs this code, so a box that could change it would be the server.
    code = [_OWN_CODE, Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve()] if mount.writes_through else []
    for path in sorted(_within(source, code)):
        if not _is_at_or_in(path, covers):
            covers[path] = Cover(path=path, source=str(source / path), read_only=True)
    # Otherwise the box could move a protected path's folder and put another there.
    pinned = {*mount.pinned, *(parent for path in (*covers, *hide, *mount.pinned) for parent in _parents(path))}
    inner = [target.removeprefix(f"{mount.target}/") for target in targets if target.startswith(f"{mount.target}/")]
    out_of_sight = {*hide, *inner}
    shown = tuple(covers[path] for path in sorted(covers) if not _is_at_or_in(path, out_of_sight))
    replaced = {*covers, *hide}
    needed = () if mount.read_only else tuple(path for path in sorted(pinned) if not _is_at_or_in(path, replaced))
    around = {parent for path in inner for parent in _parents(path)}
    return ProtectedMount(
        dataclasses.replace(mount, covers=shown, pinned=needed), hide, around & {c.path for c in shown}
    )


def _parents(path: str) -> list[str]:
    return [str(parent) for parent in PurePosixPath(path).parents[:-1]]


def _is_at_or_in(path: str, others: Container[str]) -> bool:
    return any(each in others for each in (path, *_parents(path)))


def is_reserved(target: str) -> bool:
    return target in _RESERVED_FOLDERS or any(map(Path(target).is_relative_to, _RESERVED_TREES))


def secrets_in(folder: Path, settings: Settings) -> list[str]:
    """Returns the relative paths of the server's home and TLS key, where they are below `folder`."""
    key = settings.tls_key or settings.tls_cert
    return _within(folder, [settings.home, *([key.resolve()] if key else [])])


def folder_identities(mounts: Iterable[Mount]) -> dict[str, list[int]]:
    return {
        mount.source: [*found] for mount in mounts if not mount.is_auxiliary and (found := identity_of(mount.source))
    }


def first_replaced(identities: dict[str, list[int]]) -> str | None:
    """Returns the first source that is no longer the folder or file that `folder_identities` recorded."""
    return next((source for source, identity in identities.items() if identity_of(source) != tuple(identity)), None)


def identity_of(source: str) -> tuple[int, int] | None:
    """Returns a source's device and inode. A mount holds the inode, so what is created in its place has another."""
    try:
        info = os.lstat(source)
    except OSError:
        return None
    return info.st_dev, info.st_ino


def _within(folder: Path, paths: list[Path]) -> list[str]:
    return [str(path.relative_to(folder)) for path in dict.fromkeys(paths) if folder in path.parents and path.exists()]
