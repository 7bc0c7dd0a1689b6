"""Finding files by name and by content. Runs in a job."""

from __future__ import annotations

import io
import os
import re
import stat
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ..core.paths import printable
from ..shared import text
from ..shared.protocol import GuestError

if TYPE_CHECKING:
    from ..shared.requests import FileSearch

GENERATED_FOLDERS = frozenset(
    {".git", ".hg", ".svn", "node_modules", ".venv", "venv", "__pycache__", ".tox"}
    | {".mypy_cache", ".pytest_cache", ".ruff_cache"}
)
_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")
_MAX_SHOWN = 300
_MAX_LINE = 1 << 20
_ENCODING_SAMPLE = 1 << 20
_GLOB_PIECES = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def search(args: FileSearch) -> dict[str, Any]:
    flags = re.IGNORECASE if args["ignore_case"] else 0
    try:
        names = re.compile(_glob_to_regex(args["glob"] or "*"), flags | re.DOTALL)
        wanted = args["pattern"]
        pattern = wanted and re.compile(re.escape(wanted) if args["literal"] else wanted, flags)
    except re.error as error:
        message = f"the pattern or glob is not valid ({error}); to find plain text, set literal"
        raise GuestError("invalid", message) from None
    matches: list[dict[str, Any]] = []
    for path, relative, mode in _walk(args["path"], args["depth"], args["include_generated"]):
        if not names.fullmatch(relative) or (pattern and not stat.S_ISREG(mode)):
            continue
        for details in _matching_lines(path, pattern) if pattern else [{}]:
            if len(matches) == args["limit"]:
                return {"matches": matches, "truncated": True}
            matches.append({"path": printable(path), "type": "dir" if stat.S_ISDIR(mode) else "file", **details})
    return {"matches": matches, "truncated": False}


def _glob_to_regex(glob: str) -> str:
    """Translates a glob. As in .gitignore, one with no slash matches a name at any depth."""

    def translate(piece: re.Match[str]) -> str:
        token = piece.group()
        if token[0] == "{" and len(token) > 1:
            return "(?:" + "|".join(pieces.sub(translate, choice) for choice in token[1:-1].split(",")) + ")"
        if token[0] == "[" and len(token) > 1:
            return "[^" + token[2:] if token[1] == "!" else token
        return _GLOB_PIECES.get(token) or re.escape(token)

    pieces = re.compile(r"\*\*/|\*\*|\{[^{}]*\}|\[[^\]]+\]|.", re.DOTALL)
    return pieces.sub(translate, glob.removeprefix("./").lstrip("/") if "/" in glob else f"**/{glob}")


def _walk(top: str, depth: int | None, include_generated: bool) -> Iterator[tuple[str, str, int]]:
    """Yields each entry's path, relative path and mode, sorted by name. Symlinks are listed but not followed."""
    mode = os.stat(top).st_mode
    if not stat.S_ISDIR(mode):
        yield top, os.path.basename(top), mode
        return
    pending = sorted(os.listdir(top), reverse=True)
    while pending:
        relative = pending.pop()
        path = os.path.join(top, relative)
        try:
            mode = os.lstat(path).st_mode
            yield path, relative, mode
            skipped = path in _KERNEL_FOLDERS or (os.path.basename(path) in GENERATED_FOLDERS and not include_generated)
            if stat.S_ISDIR(mode) and not skipped and (depth is None or relative.count("/") + 1 < depth):
                pending += (f"{relative}/{name}" for name in sorted(os.listdir(path), reverse=True))
        except OSError:  # gone meanwhile, or not ours to read
            continue


def _matching_lines(path: str, pattern: re.Pattern[str]) -> Iterator[dict[str, Any]]:
    try:
        with open(path, "rb") as file:
            start = file.read(_ENCODING_SAMPLE)
            if text.is_binary(start):
                return
            file.seek(0)
            lines = io.TextIOWrapper(file, text.encoding_of(start), "replace", newline="\n")
            number = 1
            while piece := lines.readline(_MAX_LINE):
                line = piece.rstrip("\r\n").removeprefix("\ufeff")
                if match := pattern.search(line):
                    left = max(0, min(match.start() - _MAX_SHOWN // 3, len(line) - _MAX_SHOWN))
                    yield {"line": number, "text": line[left : left + _MAX_SHOWN]}
                number += piece.endswith("\n")
    except OSError:
        return
