"""Letting the person's edits flow into a copy again after the box has stashed them."""

import contextlib
import stat
from collections.abc import Mapping

from ..files.folder import parents
from ..git import blobs
from ..git.merge_file import MAX_BYTES
from ..git.stashes import Origin
from .base import Row, State
from .merger import Merger
from .pair import Pair
from .sides import state_of
from .versions import as_files


def reset_bases(pair: Pair, merger: Merger, origins: Mapping[str, Origin]) -> set[str]:
    """Makes each origin the base, so that the rest counts as the person's change. Returns the paths to compare."""
    paths = set()
    for path, origin in origins.items():
        with contextlib.suppress(OSError):
            if _reset(pair, merger, path, origin):
                paths.add(path)
    folders = {parent for path in paths for parent in parents(path)}
    for path in folders:  # git deletes those that it has emptied, and makes those that it needs
        with contextlib.suppress(OSError):
            base = pair.base.get(path)
            if bool(box := pair.box.look(path, base)) != bool(base) and not (box and not box.is_folder):
                pair.base.put(path, box and Row(box.state))
    return paths | folders


def _reset(pair: Pair, merger: Merger, path: str, origin: Origin) -> bool:
    base, blob = pair.base.get(path), origin.blob
    box = pair.box.look(path, base, is_fresh=True)
    present = [each for each in (base, box) if each]
    if state_of(box) == state_of(base) or (base and base.secret) or pair.box.is_masked(path):
        return False
    if any(stat.S_ISDIR(each.state.mode) for each in present):
        return False
    if origin.is_unchanged:
        pair.base.put(path, box and Row(box.state))
    elif blob and blob.size <= MAX_BYTES and (content := blobs.read([blob])):
        [version] = as_files([blob], content, present)
        assert version is not None
        pair.base.put(path, Row(version.state))
        merger.keep(path, version.data)
    else:  # it differs from both sides' files, which makes them a conflict
        pair.base.put(path, blob and Row(State(blob.mode)))
    return True
