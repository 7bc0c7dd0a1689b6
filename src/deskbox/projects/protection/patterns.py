"""The owner's lists of paths to hide and to share, which are written like the lines of a .gitignore."""

import re
from collections.abc import Sequence

from pathspec import GitIgnoreSpec

from ...base.errors import DeskboxError
from ..files.folder import parents


class Patterns:
    def __init__(self, lines: Sequence[str]) -> None:
        lines = [re.sub(r"^\./", "/", line) for line in lines]
        try:
            self._spec = GitIgnoreSpec.from_lines(lines) if lines else None
        except (ValueError, re.error) as error:
            raise DeskboxError("invalid_request", f"A path to hide or share is no valid pattern: {error}.") from None
        self.literal = [
            line.strip("/") for line in lines if "/" in line.rstrip("/") and not re.search(r"[!*?[\\]", line)
        ]
        """The paths that are named outright."""

    def __bool__(self) -> bool:
        return self._spec is not None

    def matches(self, path: str, is_folder: bool) -> bool:
        """Returns whether a pattern takes in this path, and does not already take in its folder."""
        if self._spec is None or not self._spec.match_file(f"{path}/" if is_folder else path):
            return False
        return not any(self._spec.match_file(f"{parent}/") for parent in parents(path))

    def covers(self, path: str) -> bool:
        """Returns whether a pattern takes in this file or one of its folders."""
        spec = self._spec
        if spec is None or not path:
            return False
        return spec.match_file(path) or any(spec.match_file(f"{parent}/") for parent in parents(path))
