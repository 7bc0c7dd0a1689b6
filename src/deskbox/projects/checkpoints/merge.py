"""Taking one change out of a text file that has been changed again since."""

import hashlib
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from ..git.command import Git, GitError
from .journal import Journal
from .versions import Version

_MAX_BYTES = 2 << 20
_MAX_SECONDS = 5


class Merges:
    """Holds merged content until an undo writes it."""

    def __init__(self, journal: Journal, scratch: Path) -> None:
        self._journal, self._scratch = journal, scratch
        self._merged: dict[bytes, bytes] = {}
        self._seconds_left: float = _MAX_SECONDS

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
        if self._seconds_left <= 0 or any(side.size > _MAX_BYTES for side in sides):
            return None
        started = time.monotonic()
        try:
            texts = [b"".join(self.load(side.content)) for side in sides]
            if any(b"\0" in text for text in texts):
                return None
            with tempfile.TemporaryDirectory(prefix="merge-", dir=self._scratch) as folder:
                for name, text in zip("abc", texts, strict=True):
                    Path(folder, name).write_bytes(text)
                git = Git(folder, {"GIT_DIR": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"})
                return git.run("merge-file", "--stdout", "--quiet", "a", "b", "c", timeout=_MAX_SECONDS)
        except (GitError, OSError):  # git fails on a conflict too
            return None
        finally:
            self._seconds_left -= time.monotonic() - started
