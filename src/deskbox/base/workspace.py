"""Chooses the host directory that a box gets by default, and keeps the server from running programs in it."""

import contextlib
import os
import sys
from pathlib import Path

from .errors import DeskboxError
from .settings import Settings

_SYSTEM_DIRECTORIES = ("usr", "etc", "var", "bin", "sbin", "lib", "run", "dev", "proc", "sys")


def unsafe_reason(folder: Path, settings: Settings) -> str | None:
    """Returns why `folder` is unsafe to mount merely because it is the current directory, or None if it is safe."""
    folder = folder.resolve()
    if Path.home().resolve().is_relative_to(folder):
        return "it holds your home"
    if any(Path(path).resolve().is_relative_to(folder) for path in (__file__, sys.prefix, sys.base_prefix)):
        return "it holds Deskbox's own code"
    if folder.is_relative_to(settings.home):
        return "it is Deskbox's own state"
    if len(folder.parts) <= 2 and folder.name in _SYSTEM_DIRECTORIES:
        return "it belongs to the system"
    return None


def default_workspace(settings: Settings) -> Path | None:
    """Returns the host directory that the default box works in, or None if it gets a private one."""
    if settings.root is None:
        try:
            return None if unsafe_reason(Path.cwd(), settings) else Path.cwd()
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
