"""Paths as they arrive from the server and as they are shown to it."""

from __future__ import annotations

import os

from ..shared.protocol import GuestError


def resolve(path: str, root: str | None, *, follow: bool = True) -> str:
    """Resolves symlinks, and refuses a path outside `root`. Without `follow`, a final symlink is not resolved."""
    if path == root:
        return os.path.realpath(path) if follow else path
    folder, name = os.path.split(path)
    real = os.path.realpath(path) if follow else os.path.join(os.path.realpath(folder), name)
    if root is not None and not f"{real}/".startswith(os.path.realpath(root).rstrip("/") + "/"):
        raise GuestError("outside_workspace", printable(path))
    return real


def printable(name: str) -> str:
    """Replaces the undecodable bytes of a file name, because JSON carries only text."""
    return name if name.isascii() else name.encode("utf-8", "surrogateescape").decode("utf-8", "replace")
