"""What must be hidden or frozen in a folder of the machine that a box mounts."""

import dataclasses
import os
import stat
import sys
from collections.abc import Iterable
from pathlib import Path

from ..base.errors import DeskboxError
from ..base.settings import Settings
from ..guest.shared.locations import KIT, SOCKETS
from . import repositories
from .interface import BoxConfig, Mount

_RESERVED_TREES = ("/proc", "/sys", "/dev", KIT, SOCKETS)
_RESERVED_FOLDERS = ("/", "/usr", "/bin", "/sbin", "/lib", "/lib64", "/run")
_OWN_CODE = Path(__file__).resolve().parents[1]


@dataclasses.dataclass(frozen=True)
class Guarded:
    mount: Mount
    hide: list[str]
    """Paths below the source, to be covered with something empty."""
    freeze: list[str]
    """Paths below the source, to be made read-only."""
    freezes_git: bool


def guarded_mounts(box: BoxConfig, settings: Settings) -> list[Guarded]:
    """Outer mounts come first."""
    for target in (*(mount.target for mount in box.mounts), *(volume.target for volume in box.volumes)):
        if is_reserved(target):
            raise DeskboxError("invalid_request", f"A box needs its own {target}. Mount it somewhere else.")
    git_controls = {} if settings.writable_git else repositories.to_freeze(box)
    # The server runs this code, so a box that could change it would be the server.
    code = [_OWN_CODE, Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve()]
    guarded = []
    for mount in sorted(box.mounts, key=lambda mount: mount.target):
        source = Path(mount.source)
        git = git_controls.get(mount.source, []) if mount.writes_through else []
        frozen = _within(source, code) + git if mount.writes_through else []
        guarded.append(Guarded(mount, secrets_in(source, settings), frozen, bool(git)))
    return guarded


def is_reserved(target: str) -> bool:
    return target in _RESERVED_FOLDERS or any(map(Path(target).is_relative_to, _RESERVED_TREES))


def secrets_in(folder: Path, settings: Settings) -> list[str]:
    key = settings.tls_key or settings.tls_cert
    return _within(folder, [settings.home, *([key.resolve()] if key else [])])


def folder_identities(mounts: Iterable[Mount]) -> dict[str, list[int]]:
    return {mount.source: found for mount in mounts if (found := _identity_of(mount.source))}


def first_replaced(identities: dict[str, list[int]]) -> str | None:
    return next((source for source, identity in identities.items() if _identity_of(source) != identity), None)


def _identity_of(source: str) -> list[int] | None:
    """A mount holds its folder's inode, so one made in its place has another. Files are replaced at each save."""
    try:
        info = os.lstat(source)
    except OSError:
        return None
    return [info.st_dev, info.st_ino] if stat.S_ISDIR(info.st_mode) else None


def _within(folder: Path, paths: list[Path]) -> list[str]:
    return [str(path.relative_to(folder)) for path in dict.fromkeys(paths) if folder in path.parents and path.exists()]
