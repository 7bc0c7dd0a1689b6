"""Merging the person's edit into a text file that the box has changed in other lines."""

import contextlib
import heapq
import os
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ..files.folder import parents, stamp_of
from ..files.generated import is_generated
from ..files.writer import Content, Edit
from ..git.command import Git, GitError
from ..git.merge_file import MAX_BYTES, MAX_SECONDS, merge_texts
from ..histories import key_of
from .base import Row
from .pair import Pair, Pending, fill_with
from .sides import Found, digest_of_bytes, read_checked

_MAX_KEPT_FILES, _MAX_KEPT_BYTES = 200, 8 << 20
_REVISIONS = ("", "HEAD", "HEAD@{1}")  # the first is the index


class Merger:
    """A merge needs the base's content, which neither side has any more.

    Keeping all of it would double the copy. Git has most of it, and the rest is in the files that were saved last.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._failed: dict[str, tuple[str, ...]] = {}

    def keep_bases(self, pair: Pair, files: Iterable[tuple[str, os.stat_result | None]]) -> None:
        """Keeps the content of the newest of these files, which both sides have just come to share."""
        small = ((info.st_mtime_ns, path) for path, info in files if info and _is_small_file(info))
        sources = (each for each in small if not any(map(is_generated, parents(each[1]))))
        room = _MAX_KEPT_BYTES
        for _, path in heapq.nlargest(_MAX_KEPT_FILES, sources):
            with contextlib.suppress(OSError):
                if room > 0 and (data := pair.box.folder.read(path, MAX_BYTES)) and self.keep(path, data):
                    room -= len(data)

    def keep(self, path: str, data: bytes) -> bool:
        """Keeps the content of a base, if it is one that can be merged."""
        if is_text := len(data) <= MAX_BYTES and b"\0" not in data:
            self._folder.mkdir(0o700, exist_ok=True)
            (self._folder / key_of(path)).write_bytes(data)
        return is_text

    def merge(self, pair: Pair, conflicts: Sequence[Pending]) -> list[str]:
        """Returns the paths whose base is now the person's version. What there is no time for stays a conflict."""
        merged, deadline = [], time.monotonic() + MAX_SECONDS
        for path, base, host, box, _ in conflicts:
            if base and host and box and time.monotonic() < deadline:
                with contextlib.suppress(OSError):
                    merged += [path] if self._merge(pair, path, base, host, box) else []
        return merged

    def merged(self, pair: Pair, path: str, base: Row, host: Found, box: Found) -> tuple[int, bytes] | None:
        """Returns the mode and the content that have both sides' changes."""
        digests = (base.state.digest, host.state.digest, box.state.digest)
        are_plain = stat.S_ISREG(base.state.mode) and _is_small_file(host.info) and _is_small_file(box.info)
        if not are_plain or base.secret or host.secret or box.info.st_nlink > 1 or self._failed.get(path) == digests:
            return None
        ours, theirs = read_checked(pair.box.folder, path, box), read_checked(pair.host.folder, path, host)
        original = self.content_of(pair, path, base, ours, theirs)
        if original is None or (data := self.merge_texts(ours, original, theirs)) is None:
            self._failed[path] = digests
            return None
        return host.state.mode if box.state.mode == base.state.mode else box.state.mode, data

    def content_of(self, pair: Pair, path: str, base: Row, *likely: bytes) -> bytes | None:
        found = self._earlier_versions(pair, path, *likely)
        return next((data for data in found if digest_of_bytes(data) == base.state.digest), None)

    def merge_texts(self, ours: bytes, base: bytes, theirs: bytes) -> bytes | None:
        self._folder.mkdir(0o700, exist_ok=True)
        return merge_texts(ours, base, theirs, self._folder)

    def _merge(self, pair: Pair, path: str, base: Row, host: Found, box: Found) -> bool:
        if not (merged := self.merged(pair, path, base, host, box)):
            return False
        (mode, data), theirs = merged, read_checked(pair.host.folder, path, host)
        if pair.write_to_box([Edit(path, stamp_of(box.info), Content(mode, fill_with(data)), False)]).refused:
            return False
        pair.base.put(path, Row(host.state, "", host.stamp))
        self.keep(path, theirs)
        return True

    def _earlier_versions(self, pair: Pair, path: str, *present: bytes) -> Iterator[bytes]:
        yield from (*present, b"")
        with contextlib.suppress(OSError):
            yield (self._folder / key_of(path)).read_bytes()
        folder, _, name = f"{pair.host.folder.path}/{path}".rpartition("/")
        for revision in _REVISIONS:
            with contextlib.suppress(GitError):
                yield Git.of_person(folder).run("cat-file", "blob", f"{revision}:./{name}")


def _is_small_file(info: os.stat_result) -> bool:
    return stat.S_ISREG(info.st_mode) and info.st_size <= MAX_BYTES
