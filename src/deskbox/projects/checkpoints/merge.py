"""Taking one change out of a text file that has been changed again since."""

import hashlib
import time
from collections.abc import Iterator
from pathlib import Path

from ..git.merge_file import MAX_BYTES, MAX_SECONDS, merge_texts
from .journal import Journal
from .versions import Version


class Merges:
    """Holds merged content until an undo writes it."""

    def __init__(self, journal: Journal, scratch: Path) -> None:
        self._journal, self._scratch = journal, scratch
        self._merged: dict[bytes, bytes] = {}
        self._seconds_left: float = MAX_SECONDS

    def load(self, content: bytes) -> Iterator[bytes]:
        return iter([self._merged[content]]) if content in self._merged else self._journal.load(content)

    def without(self, now: Version, before: Version, after: Version) -> Version | None:
        """Returns `now` without the change from `before` to `after`, or None if later changes overlap with that."""
        if not (now.is_stored_file and before.is_stored_file and after.is_stored_file):
            return None
        mode = before.mode if now.mode == after.mode else now.mode
        attributes = before.attributes if now.attributes == after.attributes else now.attributes
        if before.content in (after.content, now.content):
            return now._replace(mode=mode, attributes=attributes)
        if now.content == after.content:
            return before._replace(mode=mode, attributes=attributes)
        if (data := self._merge_lines(now, after, before)) is None:
            return None
        self._merged[content := hashlib.sha256(data).digest()] = data
        return now._replace(mode=mode, attributes=attributes, content=content, size=len(data))

    def _merge_lines(self, *sides: Version) -> bytes | None:
        if self._seconds_left <= 0 or any(side.size > MAX_BYTES for side in sides):
            return None
        started = time.monotonic()
        try:
            ours, base, theirs = (b"".join(self.load(side.content)) for side in sides)
            return merge_texts(ours, base, theirs, self._scratch)
        except OSError:
            return None
        finally:
            self._seconds_left -= time.monotonic() - started
