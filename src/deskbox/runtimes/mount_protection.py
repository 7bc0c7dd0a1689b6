"""What must be hidden or made read-only (frozen) in a host folder that a box mounts."""

import contextlib
import dataclasses
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from ..base.errors import DeskboxError
from ..base.settings import Settings
from ..base.state_file import StateFile, StateFileError
from ..guest.shared.locations import KIT, SOCKETS
from .box_config import BoxConfig, Mount

_RESERVED_TREES = ("/proc", "/sys", "/dev", KIT, SOCKETS)
_RESERVED_FOLDERS = ("/", "/usr", "/bin", "/sbin", "/lib", "/lib64", "/run")
_OWN_CODE = Path(__file__).resolve().parents[1]
# Files that git on the host would run, or would take for the name of something to run.
_GIT_CONTROLS = ("config", "config.worktree", "hooks", "commondir")
_REPOSITORIES_FILE = "repositories.json"
_FORMAT = 1


@dataclasses.dataclass(frozen=True)
class ProtectedMount:
    mount: Mount
    hide: list[str]
    """Paths below the source, to be covered with something empty."""
    freeze: list[str]
    """Paths below the source, to be made read-only."""
    freezes_git: bool


def protected_mounts(box: BoxConfig, settings: Settings) -> list[ProtectedMount]:
    """Returns the box's mounts with their protections, outer mounts first."""
    for target in (*(mount.target for mount in box.mounts), *(volume.target for volume in box.volumes)):
        if is_reserved(target):
            raise DeskboxError("invalid_request", f"A box needs its own {target}. Mount it somewhere else.")
    git_controls = {} if settings.writable_git else _git_paths_to_freeze(box)
    # The server runs this code, so a box that could change it would be the server.
    code = [_OWN_CODE, Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve()]
    protected = []
    for mount in sorted(box.mounts, key=lambda mount: mount.target):
        source = Path(mount.source)
        git = git_controls.get(mount.source, []) if mount.writes_through else []
        frozen = _within(source, code) + git if mount.writes_through else []
        protected.append(ProtectedMount(mount, secrets_in(source, settings), frozen, bool(git)))
    return protected


def is_reserved(target: str) -> bool:
    return target in _RESERVED_FOLDERS or any(map(Path(target).is_relative_to, _RESERVED_TREES))


def secrets_in(folder: Path, settings: Settings) -> list[str]:
    """Returns the relative paths of the server's home and TLS key, where they are below `folder`."""
    key = settings.tls_key or settings.tls_cert
    return _within(folder, [settings.home, *([key.resolve()] if key else [])])


def folder_identities(mounts: Iterable[Mount]) -> dict[str, list[int]]:
    return {mount.source: found for mount in mounts if (found := _identity_of(mount.source))}


def first_replaced(identities: dict[str, list[int]]) -> str | None:
    """Returns the first source that is no longer the folder or file that `folder_identities` recorded."""
    return next((source for source, identity in identities.items() if _identity_of(source) != identity), None)


def _identity_of(source: str) -> list[int] | None:
    """Returns a source's device and inode. A mount holds the inode, so what is created in its place has another."""
    try:
        info = os.lstat(source)
    except OSError:
        return None
    return [info.st_dev, info.st_ino]


def _within(folder: Path, paths: list[Path]) -> list[str]:
    return [str(path.relative_to(folder)) for path in dict.fromkeys(paths) if folder in path.parents and path.exists()]


def _git_paths_to_freeze(box: BoxConfig) -> dict[str, list[str]]:
    """Returns the git settings and hooks to freeze in each writable mount, by the mount's source.

    A repository one level down that appeared after the first start is taken for the box's own clone.
    """
    file = StateFile(box.folder / _REPOSITORIES_FILE, _FORMAT)
    before: dict[str, list[str]] = {}
    with contextlib.suppress(StateFileError):  # scanning again can only freeze more
        before = file.load(lambda fields: fields["seen"]) or {}
    seen, found = dict(before), {}
    for folder in (Path(mount.source) for mount in box.mounts if mount.writes_through and os.path.isdir(mount.source)):
        key = f"{folder.stat().st_ino}:{folder}"  # a folder that was made again is a new mount
        if key not in seen:
            seen[key] = [git.parent.name for git in folder.glob("*/.git")]
        found[str(folder)] = _git_controls(folder, seen[key])
    if seen != before:
        file.write({"seen": seen}, durable=False)
    return found


def _git_controls(folder: Path, below: list[str]) -> list[str]:
    """Returns the control files of the repository at `folder`, its submodules and worktrees, and those in `below`."""
    controls = []
    for git in (folder / ".git", *(folder / name / ".git" for name in below), *_submodule_links(folder)):
        if git.resolve() != git or not git.exists():
            continue
        if not git.is_dir():  # it names the repository, so it must keep naming that one
            controls.append(git)
            continue
        _ensure_hooks_folder(git)
        for repository in (git, *_inner_repositories(git)):
            controls += [repository / name for name in _GIT_CONTROLS]
    existing = (path for path in dict.fromkeys(controls) if path.exists() and path.resolve() == path)
    return [str(path.relative_to(folder)) for path in existing]


def _submodule_links(folder: Path) -> list[Path]:
    """Returns the `.git` files of submodules. Git enters those by itself, whenever they were added."""
    return [git for git in folder.glob("*/.git") if git.is_file()] if (folder / ".gitmodules").exists() else []


def _inner_repositories(git: Path) -> list[Path]:
    found = []
    for top in (git / "modules", git / "worktrees"):
        for folder, inner, files in os.walk(top):
            if "HEAD" in files:
                found.append(Path(folder))
                inner[:] = [name for name in inner if name == "modules"]
    return found


def _ensure_hooks_folder(git: Path) -> None:
    """Creates the hooks folder if it is missing, as only what exists can be frozen."""
    if not os.path.lexists(git / "hooks") and os.access(git, os.W_OK):
        (git / "hooks").mkdir()
        if os.geteuid() == 0:
            os.lchown(git / "hooks", git.stat().st_uid, git.stat().st_gid)
