"""Writing a box's proposals to the host's folder.

All new content is first copied to files with no name, of which a crash leaves nothing. They are then linked into a
staging folder, and a journal says what to rename. Without a complete journal the next job undoes the staging, and with
one it finishes the renames.
"""

import contextlib
import errno
import os
import resource
import shutil
import stat
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from .....base.state_file import StateFile
from .....guest.shared import inodes
from .....guest.shared.inodes import closing
from .....guest.shared.other_writers import (
    ContendedError,
    InUseError,
    is_awaited,
    rename_to_free_name,
    replace_if,
    take_lease,
)
from .....guest.shared.staging import UnnamedFile
from .. import kernel
from ..layers.builder import copy_content
from ..layers.stack import VANISHED, Entry
from .review import Review, Stamp, stamp_of, version, version_of_file

Step = dict[str, Any]

_FORMAT = 1
_KINDS = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
_NOT_ALLOWED = (errno.EBUSY, errno.EACCES, errno.EPERM)
_IN_THE_WAY = (*VANISHED, *_NOT_ALLOWED, errno.ENOTEMPTY, errno.EISDIR, errno.EXDEV)


def apply(review: Review, requested: Mapping[str, str], journal: Path, *, overwrite: bool) -> dict[str, str]:
    """Writes the requested versions of proposals to the host. Returns the paths that it refused, and why."""
    refused = dict.fromkeys(requested, "changed_in_box")
    steps: list[Step] = []
    staging = f".deskbox-apply-{os.urandom(6).hex()}"
    file = StateFile(journal, _FORMAT)
    file.write({"staging": staging, "steps": []})
    try:
        with _Staging(review, staging) as stage:
            for path, old, new in review.proposals():
                if path not in requested:
                    continue
                if new and stat.S_IFMT(new.info.st_mode) not in _KINDS:
                    refused[path] = "unsupported"
                elif review.has_changed_on_host(path, old) and not overwrite:
                    refused[path] = "changed_on_host"
                elif (step := stage.add(path, old, new))["version"] == requested[path]:
                    del refused[path]
                    steps.append(step)
            stage.link()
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


class _Staging(contextlib.ExitStack):
    """Copies of proposals, which the box cannot change. They appear in the staging folder only at `link`."""

    def __init__(self, review: Review, name: str) -> None:
        super().__init__()
        self._host, self._name, self._count = review.host, name, 0
        self._waiting: list[tuple[Step, os.stat_result, UnnamedFile | str | None]] = []
        self._max_waiting = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2

    def add(self, path: str, old: Entry | None, new: Entry | None) -> Step:
        """Returns the step for a proposal, with the version of the copy."""
        if len(self._waiting) >= self._max_waiting:
            self.link()
        self._count += 1
        step: Step = {"path": path, "staged": str(self._count), "old": stamp_of(old.info if old else None), "mode": 0}
        if new is None:
            return step | {"version": version(new)}
        step["mode"] = mode = new.info.st_mode
        content: UnnamedFile | str | None
        if new.is_folder:
            content, step["version"] = None, version(new)
        elif stat.S_ISLNK(mode):
            content = new.symlink_target()
            step["version"] = version(new, content)
        else:
            content = self.enter_context(UnnamedFile(".", self._host.layer.fd))
            with new.content() as source:
                copy_content(source, content.fd, new.info.st_size)
            step["version"] = version_of_file(content.fd, mode)
        self._waiting.append((step, (old or self._host).info, content))
        return step

    def link(self) -> None:
        top = self._host.layer.fd
        with self._host.layer.opened("") as folder:
            inodes.flush_file_system(folder)  # the slow part, while there is still nothing to leave behind
        with contextlib.suppress(FileExistsError):
            os.mkdir(self._name, 0o700, dir_fd=top)
        with self._host.layer.opened(self._name) as stage:
            for step, owner, content in self._waiting:
                self._create(stage, step, content)
                with contextlib.suppress(OSError):  # an ordinary user cannot give a file away
                    os.chown(step["staged"], owner.st_uid, owner.st_gid, dir_fd=stage, follow_symlinks=False)
                step["new"] = _stamp(stage, step["staged"])
            inodes.flush_file_system(stage)
        self._waiting.clear()
        self.close()

    @staticmethod
    def _create(stage: int, step: Step, content: UnnamedFile | str | None) -> None:
        if content is None:
            os.mkdir(step["staged"], 0o700, dir_fd=stage)
        elif isinstance(content, str):
            os.symlink(content, step["staged"], dir_fd=stage)
        else:
            content.save_as(step["staged"], lambda fd: os.fchmod(fd, step["mode"] & 0o777), stage)


def _attempt(action: Any, root: int, stage: int, step: Step) -> str | None:
    folder, _, name = step["path"].rpartition("/")
    try:
        with closing(kernel.open_beneath(root, folder, os.O_PATH | os.O_DIRECTORY, same_mount=True)) as parent:
            reason: str | None = action(parent, name, stage, step)
    except InUseError:
        return "open_on_host"
    except (ContendedError, FileExistsError):
        return "changed_on_host"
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
    if now and stat.S_ISDIR(now[0]):
        os.rmdir(name, dir_fd=parent)
    elif now:
        with _guarded(parent, name, step) as is_unchanged:
            os.rename(name, removed := f"{step['staged']}.removed", src_dir_fd=parent, dst_dir_fd=stage)
            if not is_unchanged(os.lstat(removed, dir_fd=stage)):
                rename_to_free_name(removed, name, stage, parent)
                return "changed_on_host"
    return None


def _move_into_place(parent: int, name: str, stage: int, step: Step) -> str | None:
    staged, now = _stamp(stage, step["staged"]), _stamp(parent, name)
    if staged is None or not _is_same(staged, step.get("new", staged)):  # an earlier run has moved or exchanged it
        return None
    if now is None:
        rename_to_free_name(step["staged"], name, stage, parent)
    elif not (stat.S_ISDIR(now[0]) and stat.S_ISDIR(step["mode"])):
        with _guarded(parent, name, step) as is_unchanged:
            if not replace_if(is_unchanged, step["staged"], name, stage, parent):
                os.rename(step["staged"], name, src_dir_fd=stage, dst_dir_fd=parent)
    return None


@contextlib.contextmanager
def _guarded(parent: int, name: str, step: Step) -> Iterator[Callable[[os.stat_result], bool]]:
    """Holds back the writers of a host's file, and yields a test of whether it is still the file that the step saw."""
    with contextlib.ExitStack() as stack:
        leased = None
        if step["old"] and stat.S_ISREG(step["old"][0]):
            with contextlib.suppress(PermissionError):  # a file can be replaced without being readable
                try:
                    fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
                except BlockingIOError:
                    raise InUseError from None
                leased = fd if take_lease(stack.enter_context(closing(fd)), ".", parent) else None
        yield lambda info: _is_same(stamp_of(info), step["old"]) and not (leased and is_awaited(leased))


def _record_applied(review: Review, step: Step) -> None:
    """Records an applied step in the baseline. A folder gets its mode only now, as that may forbid writing in it."""
    path, stamp = step["path"], None
    with contextlib.suppress(OSError):
        if stat.S_ISDIR(step["mode"]):
            with review.host.layer.opened(path) as fd:
                os.fchmod(fd, step["mode"] & 0o3777)
        with review.host.layer.opened(path, os.O_PATH | os.O_NOFOLLOW) as fd:
            stamp = stamp_of(os.fstat(fd))
    if "new" not in step:
        stamp = stamp if step["mode"] else None
    elif not (stat.S_ISDIR(step["mode"]) or _is_same(stamp, step["new"])):
        stamp = step["new"]  # the host has changed it already, which the next apply must see as a conflict
    review.baseline.stamps[path], review.baseline.applied[path] = stamp, step["version"]


def _is_same(now: Stamp, before: Stamp) -> bool:
    """Compares two stamps without the change time, which moves when we replace another hard link to the same file."""
    return now is not None and before is not None and now[:4] == before[:4]


def _stamp(folder: int, name: str) -> Stamp:
    try:
        return stamp_of(os.lstat(name, dir_fd=folder))
    except FileNotFoundError:
        return None
