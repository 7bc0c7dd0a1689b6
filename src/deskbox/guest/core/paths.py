"""Resolving and displaying paths, and reading the small files that a box may have replaced with anything."""

import os

from ..shared import names
from ..shared.protocol import GuestError


def resolve(path: str, root: str | None, *, follow: bool = True) -> str:
    """Resolves a request's path, and refuses one outside `root`. Without `follow`, a final symlink is not resolved."""
    path, root = names.parse(path), root and names.parse(root)
    if path == root:
        return os.path.realpath(path) if follow else path
    folder, name = os.path.split(path)
    real = os.path.realpath(path) if follow else os.path.join(os.path.realpath(folder), name)
    if root is not None and not f"{real}/".startswith(os.path.realpath(root).rstrip("/") + "/"):
        raise GuestError("outside_workspace", printable(path))
    return real


def printable(name: str) -> str:
    """Replaces the undecodable bytes of text that is only shown. A file's name goes by `names.spell`."""
    return name if name.isascii() else name.encode("utf-8", "surrogateescape").decode("utf-8", "replace")


def read_small(path: str, limit: int = 8192) -> bytes:
    """Returns the start of a file, or b"" if it cannot be read. A named pipe does not block it."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.read(fd, limit)
        finally:
            os.close(fd)
    except OSError:
        return b""
