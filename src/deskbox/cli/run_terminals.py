"""Naming the terminals of `deskbox run`, so that the same command finds its program again."""

import itertools
import os
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

_MAX_STEM = 30


def choose(
    terminals: Sequence[Mapping[str, Any]], agent: str | None, words: Sequence[str], cwd: str | None
) -> tuple[str, bool]:
    """Returns a terminal's name, and whether to return to it and not to start it.

    An agent is returned to even if another window shows it, as that may be a connection that has died. A command or a
    shell that is being watched is started again.
    """
    stem = re.sub(r"[^A-Za-z0-9_-]+", "-", agent or (os.path.basename(words[0]) if words else "shell"))
    stem = stem[:_MAX_STEM].strip("-_") or "command"
    name = f"{stem}.{zlib.crc32(ascii((words, cwd)).encode()):08x}" if words else stem
    running = {
        each["name"]: each for each in sorted(terminals, key=lambda each: -each["started_at"]) if each["running"]
    }
    if agent:
        same = (each for each in running if each == name or (not words and each.startswith(f"{stem}.")))
    else:
        numbered = re.compile(rf"{re.escape(name)}(-[0-9]+)?")
        same = (each for each in running if numbered.fullmatch(each) and not running[each]["viewers"])
    if found := next(same, None):
        return found, True
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(each for each in names if each not in running), False
