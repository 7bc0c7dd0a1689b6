"""Paths as patterns that git takes literally."""

import os
import re

DELETED_FILES = "# Git deleted these protected files, which stay as empty ones."
"""The first line of an `info/exclude` that lists such files. Their patterns end at an empty line."""


def escaped(path: str) -> str:
    return re.sub(r"[*?\[\\ ]", r"\\\g<0>", path)


def ignore_line(path: str) -> bytes:
    """Returns what to append to an ignore file for a path from the work tree's top."""
    return os.fsencode("\n/" + escaped(path).replace("\n", "?"))
