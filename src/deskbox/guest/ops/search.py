"""Finding files by name and by content. Runs in a job."""

from __future__ import annotations

import io
import os
import re
import stat
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ..shared import names, text
from ..shared.protocol import MAX_PAYLOAD, GuestError, pack_message

if TYPE_CHECKING:
    from ..shared.requests import FileSearch

GENERATED_FOLDERS = frozenset(
    {".git", ".hg", ".svn", "node_modules", ".venv", "venv", "__pycache__", ".tox"}
    | {".mypy_cache", ".pytest_cache", ".ruff_cache"}
)
_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")
_MAX_SHOWN = 300
_MAX_LINE = 1 << 20
_MAX_REPLY = MAX_PAYLOAD // 2
_GLOB_PIECES = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def search(args: FileSearch) -> dict[str, Any]:
    flags = re.IGNORECASE if args["ignore_case"] else 0
    try:
        glob = re.compile(_glob_to_regex(names.parse(args["glob"] or "*")), flags | re.DOTALL)
        wanted = args["pattern"]
        pattern = wanted and re.compile(re.escape(wanted) if args["literal"] else wanted, flags)
    except re.error as error:
        message = f"the pattern or glob is not valid ({error}); to find plain text, set literal"
        raise GuestError("invalid", message) from None
    matches: list[dict[str, Any]] = []
    undecoded: set[str] = set()
    room = _MAX_REPLY

    def result(truncated: bool) -> dict[str, Any]:
        is_affected = not (wanted or "").isascii()
        return {"matches": matches, "truncated": truncated, "undecoded": len(undecoded) if is_affected else 0}

    for path, relative, mode in _walk(names.parse(args["path"]), args["depth"], args["include_generated"]):
        if not glob.fullmatch(relative) or (pattern and not stat.S_ISREG(mode)):
            continue
        for details in _matching_lines(path, pattern, args.get("encoding"), undecoded) if pattern else [{}]:
            match = {"path": names.spell(path), "type": "dir" if stat.S_ISDIR(mode) else "file", **details}
            room -= len(pack_message(match))
            if len(matches) == args["limit"] or room < 0:
                return result(True)
            matches.append(match)
    return result(False)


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


def _matching_lines(
    path: str, pattern: re.Pattern[str], encoding: str | None, undecoded: set[str]
) -> Iterator[dict[str, Any]]:
    """Yields a file's matches, and adds its path to `undecoded` if some of its bytes do not decode."""
    try:
        with open(path, "rb") as file:
            start = file.read(text.SAMPLE)
            encoding = text.declared_encoding(start, encoding) or "utf-8"
            if text.is_binary(start, encoding):
                return
            file.seek(0)
            lines = io.TextIOWrapper(file, encoding, "replace", newline="\n")
            number = 1
            while piece := lines.readline(_MAX_LINE):
                line = piece.rstrip("\r\n").removeprefix(text.BOM)
                if "\ufffd" in line:
                    undecoded.add(path)
                if match := pattern.search(line):
                    left = max(0, min(match.start() - _MAX_SHOWN // 3, len(line) - _MAX_SHOWN))
                    yield {"line": number, "text": line[left : left + _MAX_SHOWN]}
                number += piece.endswith("\n")
    except OSError:
        return
