"""Finding files by name and by content. Runs in a job."""

from __future__ import annotations

import collections
import io
import os
import re
import stat
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ..shared import names, text
from ..shared.protocol import MAX_PAYLOAD, GuestError, pack_message
from .globs import Glob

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
_MAX_SKIPPED_PATHS = 5


def search(args: FileSearch) -> dict[str, Any]:
    return _Search(args).run()


class _Search:
    def __init__(self, args: FileSearch) -> None:
        self._args, self._top = args, names.parse(args["path"])
        flags, wanted = re.IGNORECASE if args["ignore_case"] else 0, args["pattern"]
        glob = names.parse(args["glob"] or "*")
        try:
            self._glob = Glob(glob.removeprefix(self._top) if glob.startswith(f"{self._top}/") else glob, flags)
            self._pattern = re.compile(re.escape(wanted) if args["literal"] else wanted, flags) if wanted else None
        except re.error as error:
            message = f"the pattern or glob is not valid ({error}); to find plain text, set literal"
            raise GuestError("invalid", message) from None
        self._undecoded: set[str] = set()
        self._skipped: dict[str, dict[str, Any]] = {}

    def run(self) -> dict[str, Any]:
        matches: list[dict[str, Any]] = []
        room, is_truncated = _MAX_REPLY, False
        for match in self._matches():
            room -= len(pack_message(match))
            if is_truncated := len(matches) == self._args["limit"] or room < 0:
                break
            matches.append(match)
        undecoded = 0 if (self._args["pattern"] or "").isascii() else len(self._undecoded)
        skipped = list(self._skipped.values())
        return {"matches": matches, "truncated": is_truncated, "undecoded": undecoded, "skipped": skipped}

    def _skip(self, reason: str, path: str) -> None:
        group = self._skipped.setdefault(reason, {"reason": reason, "count": 0, "paths": []})
        group["count"] += 1
        if len(group["paths"]) < _MAX_SKIPPED_PATHS:
            group["paths"].append(names.spell(path))

    def _matches(self) -> Iterator[dict[str, Any]]:
        for path, mode in self._walk():
            entry = {"path": names.spell(path), "type": "dir" if stat.S_ISDIR(mode) else "file"}
            if self._pattern is None:
                yield entry
            elif stat.S_ISREG(mode):
                yield from (entry | line for line in self._search_file(path, self._pattern))
            elif stat.S_ISLNK(mode) and not os.path.isdir(path):
                self._skip("symlink", path)

    def _walk(self) -> Iterator[tuple[str, int]]:
        """Yields the path and mode of each entry that the glob matches, sorted by name. No symlink is followed."""
        mode = os.stat(self._top).st_mode
        if not stat.S_ISDIR(mode):
            if self._glob.matches(os.path.basename(self._top)):
                yield self._top, mode
            return
        pending = sorted(os.listdir(self._top), reverse=True)
        while pending:
            relative = pending.pop()
            path = os.path.join(self._top, relative)
            try:
                mode = os.lstat(path).st_mode
                if self._glob.matches(relative):
                    yield path, mode
                if self._enters(path, relative, mode):
                    pending += (f"{relative}/{name}" for name in sorted(os.listdir(path), reverse=True))
            except FileNotFoundError:  # gone meanwhile
                continue
            except OSError:
                self._skip("unreadable", path)

    def _enters(self, path: str, relative: str, mode: int) -> bool:
        """Returns whether to look inside an entry, and records a folder that is passed over but might have matches."""
        depth, name = self._args["depth"], os.path.basename(path)
        is_folder = stat.S_ISDIR(mode) or (stat.S_ISLNK(mode) and os.path.isdir(path))
        if not is_folder or (depth and relative.count("/") + 1 >= depth) or not self._glob.may_match_inside(relative):
            return False
        if stat.S_ISLNK(mode):
            self._skip("symlink", path)
        elif path in _KERNEL_FOLDERS:
            self._skip("kernel", path)
        elif name in GENERATED_FOLDERS and not (self._args["include_generated"] or self._glob.names_folder(name)):
            self._skip("generated", path)
        else:
            return True
        return False

    def _search_file(self, path: str, pattern: re.Pattern[str]) -> Iterator[dict[str, Any]]:
        try:
            with open(path, "rb") as file:
                start = file.read(text.SAMPLE)
                encoding = text.declared_encoding(start, self._args.get("encoding")) or "utf-8"
                if text.is_binary(start, encoding):
                    self._skip("binary", path)
                    return
                file.seek(0)
                lines = self._numbered(path, io.TextIOWrapper(file, encoding, "replace", newline="\n"))
                yield from _matching_lines(lines, pattern, self._args.get("context", 0))
        except FileNotFoundError:
            return
        except OSError:
            self._skip("unreadable", path)

    def _numbered(self, path: str, file: io.TextIOWrapper) -> Iterator[tuple[int, str]]:
        """Yields each line with its number, and a very long one in pieces."""
        number = 1
        while piece := file.readline(_MAX_LINE):
            if "\ufffd" in piece:
                self._undecoded.add(path)
            yield number, piece.rstrip("\r\n").removeprefix(text.BOM)
            number += piece.endswith("\n")


def _matching_lines(
    lines: Iterator[tuple[int, str]], pattern: re.Pattern[str], context: int
) -> Iterator[dict[str, Any]]:
    """Yields each match with up to `context` lines on either side."""
    before: collections.deque[str] = collections.deque(maxlen=context)
    waiting: collections.deque[dict[str, Any]] = collections.deque()
    previous = 0
    for number, line in lines:
        is_neighbour = context and number > previous
        if is_neighbour:
            shown, previous = line[:_MAX_SHOWN] + "…" * (len(line) > _MAX_SHOWN), number
            for earlier in waiting:
                earlier["after"].append(shown)
            while waiting and len(waiting[0]["after"]) == context:
                yield waiting.popleft()
        if found := pattern.search(line):
            left = max(0, min(found.start() - _MAX_SHOWN // 3, len(line) - _MAX_SHOWN))
            match: dict[str, Any] = {"line": number, "text": line[left : left + _MAX_SHOWN]}
            if len(line) > _MAX_SHOWN:
                match["column"] = left + 1
            if context:
                waiting.append(match | {"before": list(before) if is_neighbour else [], "after": []})
            else:
                yield match
        if is_neighbour:
            before.append(shown)
    yield from waiting
