"""Working out where a path leads on the machine, and which of a project's symlinks it passes."""

import os
from typing import NamedTuple

from ..files.folder import parents
from .inventory import is_dot_git

_MAX_LINKS = 40


class Trail(NamedTuple):
    links: dict[str, str]
    """The symlinks on the way that a box can replace, with their targets."""
    end: str | None
    """Where it leads, whether or not something is there. None if a box cannot write there."""


def trail(source: str, path: str) -> Trail:
    """Follows an absolute path, or one relative to `source`. Only names are read, so a race can do no harm."""
    links: dict[str, str] = {}
    current, names = "", os.path.join(source, path).split("/")[::-1]
    for _ in range(_MAX_LINKS):
        while names:
            name = names.pop()
            step = current if name in ("", ".") else current.rpartition("/")[0] if name == ".." else f"{current}/{name}"
            try:
                target = os.readlink(step)
            except (OSError, ValueError):
                current = step
                continue
            if inside := _writable(source, step):
                links[inside] = target
            current = "" if target.startswith("/") else current
            names += target.split("/")[::-1]
            break
        else:
            return Trail(links, _writable(source, current))
    return Trail(links, None)


def _writable(source: str, path: str) -> str | None:
    if not f"{path}/".startswith(f"{source}/"):
        return None
    inside = path[len(source) + 1 :]
    return None if any(map(is_dot_git, (*parents(inside), inside))) else inside
