"""Writing recorded versions to a folder."""

import contextlib
import functools
import json
import os
import stat
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ..files import writer
from ..files.content import set_attributes
from ..files.folder import Folder, Stamp, ignore_vanished
from . import versions
from .plan import CHANGED_SINCE_SHOWN
from .versions import Version

Load = Callable[[bytes], Iterator[bytes]]

_REFUSALS = {
    "changed_on_host": CHANGED_SINCE_SHOWN,
    "open_on_host": "a program has it open for writing",
    "blocked": "something is in the way, or Deskbox may not write there",
}


class Replacement(NamedTuple):
    now: Version
    stamp: Stamp
    target: Version


def restore(folder: Folder, wanted: Mapping[str, Replacement], load: Load, journal: Path | None) -> dict[str, str]:
    """Returns the paths that were left as they are, and why."""
    edits, refused = [], {}
    for path, (now, stamp, target) in sorted(wanted.items()):
        if now.is_folder and now.mode & stat.S_IRWXU != stat.S_IRWXU:
            stamp = _open_up(folder, path, now.mode) or stamp
        if now.withheld == versions.GENERATED:
            try:
                folder.remove(path)
            except (OSError, RecursionError):
                refused[path] = "not all of it could be removed"
                continue
        # Writing in place changes a file's other names too, which is right only if they were its names then.
        in_place = bool(target.inode) and target.inode == now.inode
        content = _content(now, target, load) if target.exists else None
        edits.append(writer.Edit(path, None if now.withheld == versions.GENERATED else stamp, content, in_place))
    written = writer.write(folder, edits, journal)
    for path, (now, _, target) in wanted.items():
        if target.is_folder and (attributes := _attributes(now, target)) and path not in written.refused:
            with contextlib.suppress(PermissionError), ignore_vanished(), folder.opened(path) as fd:
                set_attributes(fd, attributes)
    return refused | {path: _REFUSALS.get(reason, reason) for path, reason in written.refused.items()}


def _open_up(folder: Folder, path: str, mode: int) -> Stamp:
    """Lets a server that is not root write in a folder whose mode the undo is about to replace."""
    with contextlib.suppress(OSError, NotImplementedError, ValueError), folder.parent(path) as (parent, name):
        if os.lstat(name, dir_fd=parent).st_mode == mode:
            os.chmod(name, stat.S_IMODE(mode) | stat.S_IRWXU, dir_fd=parent, follow_symlinks=False)
            return (mode | stat.S_IRWXU,)
    return None


def _content(now: Version, target: Version, load: Load) -> writer.Content:
    if stat.S_ISLNK(target.mode):
        return writer.Content(target.mode, link=os.fsdecode(target.content))
    if target.is_folder:
        return writer.Content(target.mode)
    # An old time on changed content would tell make and cargo that what they built from the newer content is current.
    is_changed = now.exists and now.content != target.content
    return writer.Content(
        target.mode,
        functools.partial(_fill, load, target),
        attributes=_attributes(now, target),
        mtime_ns=None if is_changed else target.mtime_ns,
        hard_link_key=target if target.inode else None,
    )


def _fill(load: Load, version: Version, fd: int) -> None:
    chunks, at = load(version.content), 0
    while True:
        try:
            data = next(chunks, None)
        except OSError as error:
            raise writer.RefusedError(error.strerror) from error
        if data is None:
            break
        if data[:1] == b"\0" and data.count(0) == len(data):  # a sparse file stays sparse
            at += len(data)
            continue
        while data:
            count = os.pwrite(fd, data, at)
            data, at = data[count:], at + count
    os.ftruncate(fd, at)


def _attributes(now: Version, target: Version) -> dict[str, bytes | None]:
    if not (now.attributes or target.attributes):
        return {}
    wanted = {name: bytes.fromhex(value) for name, value in json.loads(target.attributes or "{}").items()}
    return {**dict.fromkeys(json.loads(now.attributes or "{}")), **wanted}
