"""Writing a box's proposals to the host's folder.

All new content is first staged in that folder, and a journal then says what to rename. Without a complete journal
the next job undoes the staging, and with one it finishes the renames.
"""

import contextlib
import errno
import itertools
import os
import shutil
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .....base.state_file import StateFile
from .....guest.shared import inodes
from .....guest.shared.inodes import closing
from .. import kernel
from .layer_builder import copy_content
from .review import Review, Stamp, stamp_of, version, version_of_file
from .stack import VANISHED, Entry

Step = dict[str, Any]

_FORMAT = 1
_KINDS = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
_NOT_ALLOWED = (errno.EBUSY, errno.EACCES, errno.EPERM)
_IN_THE_WAY = (*VANISHED, *_NOT_ALLOWED, errno.ENOTEMPTY, errno.EEXIST, errno.EISDIR, errno.EXDEV)


def apply(review: Review, requested: Mapping[str, str], journal: Path, *, overwrite: bool) -> dict[str, str]:
    """Writes the requested versions of proposals to the host. Returns the paths that it refused, and why."""
    refused = dict.fromkeys(requested, "changed_in_box")
    steps: list[Step] = []
    names = itertools.count()
    staging = f".deskbox-apply-{os.urandom(6).hex()}"
    file = StateFile(journal, _FORMAT)
    file.write({"staging": staging, "steps": []})
    try:
        os.mkdir(staging, 0o700, dir_fd=review.host.layer.fd)
        with review.host.layer.opened(staging) as stage:
            for path, old, new in review.proposals():
                if path not in requested:
                    continue
                if new and stat.S_IFMT(new.info.st_mode) not in _KINDS:
                    refused[path] = "unsupported"
                elif review.has_changed_on_host(path, old) and not overwrite:
                    refused[path] = "changed_on_host"
                else:
                    step = _stage(stage, str(next(names)), path, old, new, review.host.info)
                    if step["version"] == requested[path]:
                        del refused[path]
                        steps.append(step)
            inodes.flush_file_system(stage)
        file.write({"staging": staging, "steps": steps})
    finally:
        refused |= finish(review, journal)
    return refused


def finish(review: Review, journal: Path) -> dict[str, str]:
    """Completes or undoes the apply that the journal describes, if there is one. Returns the paths that it refused."""
    plan = StateFile(journal, _FORMAT).read()
    if plan is None:
        return {}
    refused: dict[str, str] = {}
    host = review.host.layer
    with contextlib.suppress(FileNotFoundError), host.opened(plan["staging"]) as stage:
        # What is in a folder goes before the folder does, and comes after.
        removals = [(step, _remove) for step in reversed(plan["steps"])]
        for step, action in removals + [(step, _move_into_place) for step in plan["steps"] if step["mode"]]:
            if step["path"] not in refused and (reason := _attempt(action, host.fd, stage, step)):
                refused[step["path"]] = reason
        for step in reversed(plan["steps"]):
            if step["path"] not in refused:
                _record_applied(review, step)
        inodes.flush_file_system(stage)
        review.baseline.save()
        shutil.rmtree(plan["staging"], dir_fd=host.fd)
    journal.unlink()
    return refused


def _stage(stage: int, name: str, path: str, old: Entry | None, new: Entry | None, top: os.stat_result) -> Step:
    """Copies one proposal into the staging folder. The step has the copy's version, which the box cannot change."""
    step: Step = {"path": path, "staged": name, "old": stamp_of(old.info if old else None), "mode": 0}
    if new is None:
        return step | {"version": version(new)}
    mode, owner = new.info.st_mode, old.info if old else top
    if new.is_folder:
        os.mkdir(name, 0o700, dir_fd=stage)
        step["version"] = version(new)
    elif stat.S_ISLNK(mode):
        os.symlink(symlink_target := new.symlink_target(), name, dir_fd=stage)
        step["version"] = version(new, symlink_target)
    else:
        with new.content() as source, closing(os.open(name, os.O_RDWR | os.O_CREAT, 0o600, dir_fd=stage)) as fd:
            copy_content(source, fd, new.info.st_size)
            os.fchmod(fd, mode & 0o777)
            step["version"] = version_of_file(fd, mode)
    with contextlib.suppress(OSError):  # an ordinary user cannot give a file away
        os.chown(name, owner.st_uid, owner.st_gid, dir_fd=stage, follow_symlinks=False)
    return step | {"mode": mode}


def _attempt(action: Any, root: int, stage: int, step: Step) -> str | None:
    folder, _, name = step["path"].rpartition("/")
    try:
        with closing(kernel.open_beneath(root, folder, os.O_PATH | os.O_DIRECTORY, same_mount=True)) as parent:
            reason: str | None = action(parent, name, stage, step)
    except OSError as error:
        if error.errno not in _IN_THE_WAY:
            raise
        # Nothing to remove is no failure, and a second run finds the folder gone too.
        return None if action is _remove and error.errno in VANISHED else "blocked"
    return reason


def _remove(parent: int, name: str, stage: int, step: Step) -> str | None:
    """Removes what is in the way of a step. A rename replaces anything but a folder, and a folder replaces nothing."""
    if not step["old"] or (step["mode"] and stat.S_ISDIR(step["mode"]) == stat.S_ISDIR(step["old"][0])):
        return None
    if step["mode"] and _stamp(stage, step["staged"]) is None:  # an earlier run got further
        return None
    if (now := _stamp(parent, name)) and not _is_same(now, step["old"]):
        return "changed_on_host"
    if now:
        (os.rmdir if stat.S_ISDIR(now[0]) else os.unlink)(name, dir_fd=parent)
    return None


def _move_into_place(parent: int, name: str, stage: int, step: Step) -> str | None:
    if _stamp(stage, step["staged"]) is None:
        return None
    now = _stamp(parent, name)
    if now and stat.S_ISDIR(now[0]) and stat.S_ISDIR(step["mode"]):
        return None
    if now and not _is_same(now, step["old"]):
        return "changed_on_host"
    os.rename(step["staged"], name, src_dir_fd=stage, dst_dir_fd=parent)
    return None


def _record_applied(review: Review, step: Step) -> None:
    """Records an applied step in the baseline. A folder gets its mode only now, as that may forbid writing in it."""
    path, stamp = step["path"], None
    with contextlib.suppress(OSError):
        if stat.S_ISDIR(step["mode"]):
            with review.host.layer.opened(path) as fd:
                os.fchmod(fd, step["mode"] & 0o3777)
        with review.host.layer.opened(path, os.O_PATH | os.O_NOFOLLOW) as fd:
            stamp = stamp_of(os.fstat(fd))
    review.baseline.stamps[path], review.baseline.applied[path] = stamp, step["version"]


def _is_same(now: list[int], before: Stamp) -> bool:
    """Compares two stamps without the change time, which moves when we replace another hard link to the same file."""
    return before is not None and now[:4] == before[:4]


def _stamp(folder: int, name: str) -> Stamp:
    try:
        return stamp_of(os.lstat(name, dir_fd=folder))
    except FileNotFoundError:
        return None
