"""Pairing deleted files with the added ones that they became."""

import collections
import contextlib
import stat
from collections.abc import Sequence

from ..changes import FileChange, FileVersion

# Finding a rename with edits reads every candidate, so it is tried only while there are few.
_MAX_PAIRS = 2500
_MAX_BYTES = 2 << 20
_MIN_SIMILARITY = 0.5

_Files = dict[str, FileVersion]


def find(changes: Sequence[FileChange]) -> dict[str, str]:
    """Returns the old path of each renamed file, by its new one."""
    gone = {each.path: each.old for each in changes if each.old and not each.new and _can_pair(each.old)}
    come = {each.path: each.new for each in changes if each.new and not each.old and _can_pair(each.new)}
    found = _identical(gone, come)
    for new_path, old_path in found.items():
        del come[new_path], gone[old_path]
    if 0 < len(gone) * len(come) <= _MAX_PAIRS and sum(each.size for each in (gone | come).values()) <= _MAX_BYTES:
        found |= _similar(gone, come)
    return found


def _can_pair(version: FileVersion) -> bool:
    return stat.S_ISREG(version.mode) and version.size > 0 and version.read is not None and not version.withheld


def _identical(gone: _Files, come: _Files) -> dict[str, str]:
    found: dict[str, str] = {}
    # Among equal files, those that kept their name belong together.
    for name_of in (_name, _any_name):
        taken, waiting = set(found.values()), collections.defaultdict(list)
        for path in sorted(gone.keys() - taken, reverse=True):
            waiting[gone[path].digest, name_of(path)].append(path)
        for path in sorted(come.keys() - found.keys()):
            if come[path].digest and (paths := waiting.get((come[path].digest, name_of(path)))):
                found[path] = paths.pop()
    return found


def _name(path: str) -> str:
    return path.rpartition("/")[2]


def _any_name(_: str) -> str:
    return ""


def _similar(gone: _Files, come: _Files) -> dict[str, str]:
    old_lines, new_lines = _lines(gone), _lines(come)
    scores = [
        (len(old & new) / max(len(old), len(new)), new_path, old_path)
        for new_path, new in new_lines.items()
        for old_path, old in old_lines.items()
    ]
    found: dict[str, str] = {}
    for score, new_path, old_path in sorted(scores, reverse=True):
        if score >= _MIN_SIMILARITY and new_path not in found and old_path not in found.values():
            found[new_path] = old_path
    return found


def _lines(files: _Files) -> dict[str, set[bytes]]:
    found = {}
    for path, version in files.items():
        with contextlib.suppress(OSError):  # its patch says that it cannot be read
            if version.read and (lines := set(version.read().splitlines())):
                found[path] = lines
    return found
