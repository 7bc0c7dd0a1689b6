"""Mounting covers over paths in a box's folders, and pinning the folders on the way to them.

The launcher of `namespaces` and a helper container of `docker` both do this, from outside the box. The box can write
to most of the paths involved, so every step goes by file descriptor and follows no symlink.
"""

from __future__ import annotations

import errno
import os
import resource
import stat
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from . import mount_calls
from .inodes import closing
from .locations import PINS

Folder = dict[str, Any]
"""A mounted folder's `source`, `target`, `covers` and `pinned`.

Each cover has `path`, `source`, `read_only` and `has_mounts`, which tells that another mount lies in it.
"""
Clone = Callable[[Folder, int, bool], int]
"""Returns a detached mount of a cover's source, read-only or not, with the ids that the box has in that folder."""

_LOCATE = os.O_PATH | os.O_NOFOLLOW


def locate(start: int, path: str) -> int:
    """Opens `path` with O_PATH, even if it is a symlink. A symlink on the way is an error."""
    fd = os.dup(start)
    for part in filter(None, path.split("/")):
        with closing(fd):
            fd = os.open(part, _LOCATE, dir_fd=fd)
    return fd


def _present(start: int, path: str) -> Iterator[int]:
    """Yields the path's descriptor, unless it has vanished. Nothing is created, as the folder is a person's."""
    try:
        fd = locate(start, path)
    except (FileNotFoundError, NotADirectoryError):
        return
    with closing(fd):
        yield fd


def cover(shown: int, folder: Folder, sources: int, clone: Clone) -> None:
    """Mounts the folder's covers on `shown`, which no box sees yet. Their sources are looked up from `sources`."""
    for each in folder["covers"]:
        for location in _present(shown, each["path"]):
            with closing(_clone_source(folder, each, sources, clone)) as tree:
                _attach(tree, location, each["path"])


def pin(place: int, folder: Folder, sources: int) -> int:
    """Keeps the `pinned` folders from being renamed or deleted in this mount namespace. Returns what it put on `place`.

    Linux refuses both for a folder that is a mount point anywhere in the namespace. If it were one where the box works,
    no file could be renamed into or out of it. So it becomes one in another bind, which an empty folder hides.
    """
    holder = mount_calls.new_tmpfs(read_only=False)
    mount_calls.attach_tree(holder, place)
    parts = folder["target"].strip("/").split("/")  # so that mountinfo tells which path each pin is for
    for end in range(1, len(parts) + 1):
        os.mkdir("/".join(parts[:end]), dir_fd=holder)
    with closing(locate(sources, folder["source"])) as source, closing(mount_calls.clone_tree(source)) as tree:
        mount_calls.restrict_tree(tree, read_only=True)
        with closing(locate(holder, folder["target"])) as location:
            mount_calls.attach_tree(tree, location)
        for path in sorted(folder["pinned"], reverse=True):
            for location in _present(tree, path):
                if stat.S_ISDIR(os.fstat(location).st_mode):
                    hide_folder(location)
    hide_folder(holder)
    return holder


def hide_folder(location: int) -> None:
    with closing(mount_calls.new_tmpfs()) as empty:
        mount_calls.attach_tree(empty, location)


def missing(process: int, folders: Sequence[Folder], sources: int) -> list[Folder]:
    """Returns the folders with only the covers and pins that a running box lacks. `process` is its guest's in /proc."""
    points = mount_calls.mount_points(os.open("mountinfo", os.O_RDONLY, dir_fd=process))
    found = []
    for folder in folders:
        with closing(_shown(process, folder, sources)) as shown:
            covers: list[dict[str, Any]] = []
            for each in folder["covers"]:
                is_in_new = any(each["path"].startswith(f"{outer['path']}/") for outer in covers)
                if is_in_new or any(not _shows(fd, each, sources) for fd in _present(shown, each["path"])):
                    covers.append(each)
            loose = (path for path in folder["pinned"] if f"{PINS}{folder['target']}/{path}" not in points)
            pinned = [path for path in loose for fd in _present(shown, path) if stat.S_ISDIR(os.fstat(fd).st_mode)]
        if covers or pinned:
            found.append(folder | {"covers": covers, "pinned": pinned})
    return found


def add(process: int, folders: Sequence[Folder], sources: int, clone: Clone, scratch: str) -> None:
    """Mounts covers and pins in a running box, in whose mount namespace this process then stays.

    It must start in a mount namespace of its own, where it may mount over the folder `scratch`.
    """
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    namespace, root = os.open("ns/mnt", os.O_RDONLY, dir_fd=process), os.open("root", os.O_PATH, dir_fd=process)
    steps = []
    for folder in folders:
        if any(each["has_mounts"] for each in folder["covers"]):
            raise OSError(errno.EBUSY, "a cover would hide another mount")
        shown = _shown(process, folder, sources)
        steps += [(shown, each["path"], _clone_source(folder, each, sources, clone)) for each in folder["covers"]]
    # Each is whole before the box gets it, which therefore never sees the bind that has no covers.
    pins = [pin(os.open(scratch, _LOCATE), folder, sources) for folder in folders if folder["pinned"]]
    steps[:0] = [(root, PINS, mount_calls.clone_tree(holder)) for holder in pins]
    mount_calls.setns(namespace)
    for start, path, tree in steps:
        for location in _present(start, path):
            _attach(tree, location, path)


def _shown(process: int, folder: Folder, sources: int) -> int:
    """Opens the folder where the box has it. The box may have moved a folder that its mount point lies in."""
    with closing(os.open("root", os.O_PATH, dir_fd=process)) as root:
        shown = locate(root, folder["target"])
    with closing(locate(sources, folder["source"])) as source:
        if not os.path.sameopenfile(shown, source):
            raise OSError(errno.ESTALE, f"{folder['target']} is no longer the folder that was mounted")
    return shown


def _shows(location: int, each: dict[str, Any], sources: int) -> bool:
    is_read_only = bool(os.fstatvfs(location).f_flag & os.ST_RDONLY)
    with closing(locate(sources, each["source"])) as source:
        return os.path.sameopenfile(location, source) and is_read_only == each["read_only"]


def _clone_source(folder: Folder, each: dict[str, Any], sources: int, clone: Clone) -> int:
    try:
        with closing(locate(sources, each["source"])) as source:
            if stat.S_ISLNK(os.fstat(source).st_mode):
                raise OSError(errno.ELOOP, "it is a symlink")
            return clone(folder, source, each["read_only"])
    except OSError as error:
        raise OSError(error.errno, f"the box's own {each['path']}: {error.strerror}") from None


def _attach(tree: int, location: int, path: str) -> None:
    if stat.S_ISDIR(os.fstat(tree).st_mode) != stat.S_ISDIR(os.fstat(location).st_mode):
        raise OSError(errno.EAGAIN, f"{path} has just changed between a file and a folder. Try again")
    mount_calls.attach_tree(tree, location)
