"""Chooses the host directory that a box works in, and keeps the server from running programs in it."""

import contextlib
import os
import re
import stat
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

from .errors import DeskboxError
from .settings import Settings

PROJECT_FILE = "deskbox.toml"
PROJECT_LABEL = "deskbox.project"
LATEST_LABEL = "deskbox.latest"
"""The label of the box that was opened last, if a project has both a live one and one in review mode."""
REPLACED_LABEL = "deskbox.replaced"
"""The label of a project's earlier box, which is kept for its files."""
SIDE_BOX_LABELS = frozenset((REPLACED_LABEL, "deskbox.branch"))
"""A box with one of these works on a project's folder, and yet is never the project's box."""
REVIEW_SUFFIX = "-review"
PRIVATE_SUFFIX = "-private"

_SYSTEM_DIRECTORIES = ("usr", "etc", "var", "bin", "sbin", "lib", "run", "dev", "proc", "sys")


def unsafe_reason(folder: Path, home: Path) -> str | None:
    """Returns why `folder` is unsafe to mount merely because it is the current directory, or None if it is safe."""
    folder = folder.resolve()
    if Path.home().resolve().is_relative_to(folder):
        return "it holds your home"
    if any(Path(path).resolve().is_relative_to(folder) for path in (__file__, sys.prefix, sys.base_prefix)):
        return "it holds Deskbox's own code"
    if folder.is_relative_to(home):
        return "it is Deskbox's own state"
    if len(folder.parts) <= 2 and folder.name in _SYSTEM_DIRECTORIES:
        return "it belongs to the system"
    return None


def own_box_name(folder: Path) -> str:
    """Returns the name of a project's box."""
    import hashlib  # slow to import, and most commands never name a box

    digest = hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9]+', '-', folder.name).strip('-')[:30] or 'project'}-{digest}"


def own_name_ending(folder: Path) -> str:
    """Returns how the name of a project's box ends. Its start may be the name of a symlink to the folder."""
    return "-" + own_box_name(folder).rpartition("-")[2]


def is_own_box(name: str, folder: Path) -> bool:
    return name.removesuffix(REVIEW_SUFFIX).endswith(own_name_ending(folder))


def enclosing_project(cwd: Path, home: Path, box_names: Collection[str] = ()) -> Path | None:
    """Returns the nearest folder that has one of these boxes or a deskbox.toml, or else the top of the git checkout."""
    endings = {"-" + name.removesuffix(REVIEW_SUFFIX).rpartition("-")[2] for name in box_names}
    checkout = None
    for folder in _project_candidates(cwd, home):
        if os.path.lexists(folder / PROJECT_FILE) or (endings and own_name_ending(folder) in endings):
            return folder
        if checkout is None and os.path.lexists(folder / ".git"):
            checkout = folder
    return checkout


def _project_candidates(cwd: Path, home: Path) -> Iterator[Path]:
    """Yields `cwd` and its parents, up to one that is unsafe to share, another user's, or everybody's like /tmp."""
    with contextlib.suppress(OSError):
        owner = cwd.stat().st_uid
        for folder in (cwd, *cwd.parents):
            info = folder.stat()
            if info.st_uid != owner or (folder != cwd and info.st_mode & stat.S_ISVTX) or unsafe_reason(folder, home):
                return
            yield folder


def default_workspace(settings: Settings) -> Path | None:
    """Returns the host directory that the default box works in, or None if it gets a private one."""
    if settings.root is None:
        try:
            return None if unsafe_reason(Path.cwd(), settings.home) else Path.cwd()
        except FileNotFoundError:
            return None
    if settings.root.resolve().is_relative_to(settings.home):
        raise DeskboxError("invalid_settings", "SANDBOX_ROOT cannot lie in DESKBOX_HOME. Choose another folder.")
    try:
        settings.root.mkdir(exist_ok=True)
    except OSError as error:
        message = f"SANDBOX_ROOT must be a folder, and {settings.root} cannot be one: {error.strerror}."
        raise DeskboxError("invalid_settings", message) from None
    return settings.root


def logical_path(path: Path) -> Path:
    """Returns `path` through the symlinks that the shell's `cd` followed, as $PWD records them."""
    with contextlib.suppress(KeyError, OSError, ValueError):
        typed = Path(os.path.normpath(Path(os.environ["PWD"], os.path.relpath(path))))
        if typed.is_absolute() and os.path.samefile(os.environ["PWD"], ".") and typed.resolve() == path.resolve():
            return typed
    return path


def search_path_without(folder: Path | None) -> str:
    """Returns PATH without its entries in `folder`, such as a .venv, where a box could plant a `git`."""
    entries = (Path(entry) for entry in os.environ.get("PATH", os.defpath).split(":") if os.path.isabs(entry))
    outside = (entry for entry in entries if not (folder and entry.resolve().is_relative_to(folder.resolve())))
    return ":".join(map(str, outside))
