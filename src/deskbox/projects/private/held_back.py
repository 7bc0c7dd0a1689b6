"""Telling a live box that what it wrote to a protected path has reached only its own copy."""

import time
from collections.abc import Sequence

from ...base.phrases import abbreviate
from ..diffs.patch import is_folder
from ..files.folder import parents
from .copy import PrivateCopy

_MAX_NAMED = 4


class HeldBack:
    def __init__(self, copy: PrivateCopy) -> None:
        self._copy = copy
        self._told: set[str] | None = None
        self.changed_at = 0.0
        """When the box was last seen to write a change that still waits."""
        self._versions: set[str] = set()

    def notices(self) -> list[str]:
        """Tells of each path once. What the first call finds is left from an earlier run."""
        changes = self._copy.pending()
        files = [each.path for each in changes if not all(is_folder(side) for side in (each.old, each.new) if side)]
        hidden = self._copy.written_while_hidden()
        self._copy.mark_read()
        known, self._versions = self._versions, {f"{each.path} {each.new and each.new.digest}" for each in changes}
        if not self._versions <= known:
            self.changed_at = time.time()
        told, self._told = self._told, {*files, *hidden}
        if told is None:
            return []
        notices = []
        if new := [path for path in files if path not in told]:
            notices.append(
                f"Only the box's private copy of {_listed(new)} changed, as that is protected. The project keeps its "
                "own version, whatever is committed or checked out, until the owner runs `deskbox apply --trust`."
            )
        if new := [path for path in hidden if path not in told]:
            notices.append(f"The owner has hidden {_listed(new)}, so what you write there never reaches the project.")
        return notices


def _listed(paths: Sequence[str]) -> str:
    if len(paths) > _MAX_NAMED:
        paths = list(dict.fromkeys(f"files in {above[0]}" if (above := parents(path)) else path for path in paths))
    return abbreviate(paths, _MAX_NAMED)
