"""Which folder of the machine a box may be given without being named, and keeping our own hands out of it."""

import contextlib
import os
import sys
from pathlib import Path

from .errors import DeskboxError
from .settings import Settings


def objection(folder: Path, settings: Settings) -> str | None:
    """Why `folder` is too much to hand to a box merely because it is the current one."""
    folder = folder.resolve()
    if Path.home().resolve().is_relative_to(folder):
        return "it holds your home"
    if any(Path(path).resolve().is_relative_to(folder) for path in (__file__, sys.prefix, sys.base_prefix)):
        return "it holds Deskbox's own code"
    if folder.is_relative_to(settings.home):
        return "it is Deskbox's own state"
    if len(folder.parts) <= 2 and folder.name in (
        "usr",
        "etc",
        "var",
        "bin",
        "sbin",
        "lib",
        "run",
        "dev",
        "proc",
        "sys",
    ):
        return "it belongs to the system"
    return None


def default_workspace(settings: Settings) -> Path | None:
    """The folder that the default box works in, or None for a private one."""
    if settings.root is None:
        try:
            return None if objection(Path.cwd(), settings) else Path.cwd()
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


def as_typed(path: Path) -> Path:
    """`path` by way of the links that the shell's `cd` followed, which the current folder no longer shows."""
    with contextlib.suppress(KeyError, OSError, ValueError):
        typed = Path(os.path.normpath(Path(os.environ["PWD"], os.path.relpath(path))))
        if typed.is_absolute() and os.path.samefile(os.environ["PWD"], ".") and typed.resolve() == path.resolve():
            return typed
    return path


def search_path_without(folder: Path | None) -> str:
    """PATH less its entries in `folder`, such as an active .venv, where a box could plant a `git` for us to run."""
    entries = (Path(entry) for entry in os.environ.get("PATH", os.defpath).split(":") if os.path.isabs(entry))
    return ":".join(
        str(entry) for entry in entries if not (folder and entry.resolve().is_relative_to(folder.resolve()))
    )
