"""Which changes a diff lists, and which of them come with their text. Each runtime supplies only the reading."""

import itertools
import stat
from collections.abc import Awaitable, Callable, Iterable
from typing import Protocol, TypeVar

from .snapshots import DiffQuery

MAX_TEXT_BYTES = 1 << 20
"""A larger file is listed without its text."""
_TEXT_KINDS = (stat.S_IFREG, stat.S_IFLNK)


class FileInfo(Protocol):
    """What the policy needs to know about the old or the new version of a path."""

    @property
    def mode(self) -> int: ...

    @property
    def size(self) -> int: ...


_File = TypeVar("_File", bound=FileInfo)
_Change = TypeVar("_Change")


def is_over_limit(count: int, query: DiffQuery) -> bool:
    """Returns whether `count` changes are enough. One more than the limit shows the caller that the list was cut."""
    return count > query.limit


def limited(changes: Iterable[_Change], query: DiffQuery) -> list[_Change]:
    """Takes changes until `is_over_limit`, and consumes no more."""
    return list(itertools.islice(changes, query.limit + 1))


def may_have_text(old: FileInfo | None, new: FileInfo | None) -> bool:
    """Returns whether the change has a symlink or a small regular file on one side, and nothing worse on the other."""
    files = _files(old, new)
    return bool(files) and all(stat.S_IFMT(file.mode) in _TEXT_KINDS and file.size <= MAX_TEXT_BYTES for file in files)


def sizes(old: FileInfo | None, new: FileInfo | None) -> list[int]:
    return [file.size if file and _has_content(file) else 0 for file in (old, new)]


class TextBudget:
    """Shares out the text that one diff may hold, first come, first served.

    A reader returns a file's content or a symlink's target, or None if that is binary or cannot be read. It is never
    called for a folder or a missing file, whose text is empty.
    """

    def __init__(self, query: DiffQuery) -> None:
        self._remaining = query.text_bytes
        self._paths = None if query.text_paths is None else frozenset(query.text_paths)

    def covers(self, path: str) -> bool:
        """Returns whether the text of this absolute path is wanted. Read no other."""
        return self._paths is None or path in self._paths

    def read(
        self,
        old: _File | None,
        new: _File | None,
        read_old: Callable[[_File], str | None],
        read_new: Callable[[_File], str | None],
    ) -> list[str] | None:
        """Returns the old and the new text of a change, or None if the diff lists it without them."""
        if not self._fits(old, new):
            return None
        after = read_new(new) if new and _has_content(new) else ""
        if after is None:
            return None
        return self._spend(read_old(old) if old and _has_content(old) else "", after)

    async def read_async(
        self,
        old: _File | None,
        new: _File | None,
        read_old: Callable[[_File], Awaitable[str | None]],
        read_new: Callable[[_File], Awaitable[str | None]],
    ) -> list[str] | None:
        """Like `read`, for readers that must be awaited."""
        if not self._fits(old, new):
            return None
        after = await read_new(new) if new and _has_content(new) else ""
        if after is None:
            return None
        return self._spend(await read_old(old) if old and _has_content(old) else "", after)

    def _fits(self, old: FileInfo | None, new: FileInfo | None) -> bool:
        return may_have_text(old, new) and sum(file.size for file in _files(old, new)) < self._remaining

    def _spend(self, before: str | None, after: str) -> list[str] | None:
        if before is None:
            return None
        self._remaining -= len(before) + len(after)
        return [before, after]


def _has_content(file: FileInfo) -> bool:
    return not stat.S_ISDIR(file.mode)


def _files(*versions: FileInfo | None) -> list[FileInfo]:
    return [file for file in versions if file and _has_content(file)]
