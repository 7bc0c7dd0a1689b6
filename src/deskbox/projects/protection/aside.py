"""Moving what a box wrote out of git's way, without losing it."""

import itertools
import os
import shutil
from collections.abc import Callable

from ...guest.shared.locations import GIT_DIRECTORIES
from ...guest.shared.other_writers import replace_if
from ...guest.shared.staging import TEMP_PREFIX, temp_name
from ..files.folder import Folder, ignore_vanished

SUFFIX = ".from-box"
BOX_ONLY = f"{GIT_DIRECTORIES}/box-only"


def is_box_only(path: str) -> bool:
    """Returns whether a path leads nowhere on the machine, also for a program that shortens it before it looks."""
    return path.startswith(f"{BOX_ONLY}/") and ".." not in path.split("/")


def move_aside(folder: Folder, path: str) -> str:
    """Renames a path to a free name beside it, and returns that path."""
    aside = _free_name(folder, path)
    with folder.parent(path) as (fd, name):
        os.rename(name, aside.rpartition("/")[2], src_dir_fd=fd, dst_dir_fd=fd)
    return aside


def move_behind_link(folder: Folder, path: str, target_of: Callable[[str], str]) -> None:
    """Moves a path aside and leaves a symlink, in one step if it can. Git in the box would skip a hook that is away."""
    aside = _free_name(folder, path)
    replace_with_link(folder, aside, target_of(aside))
    with folder.parent(path) as (fd, name):
        if replace_if(lambda _: True, aside.rpartition("/")[2], name, fd, fd):
            return
    folder.remove(aside)
    replace_with_link(folder, path, target_of(move_aside(folder, path)))


def _free_name(folder: Folder, path: str) -> str:
    names = (f"{path}{SUFFIX}{f'-{number}' if number > 1 else ''}" for number in itertools.count(1))
    return next(name for name in names if folder.stat(name) is None)


def replace_with_link(folder: Folder, path: str, target: str) -> None:
    with folder.parent(path) as (fd, name):
        draft = temp_name(TEMP_PREFIX)
        os.symlink(target, draft, dir_fd=fd)
        try:
            folder.give_to_owner(draft, fd)
            os.rename(draft, name, src_dir_fd=fd, dst_dir_fd=fd)
        except OSError:
            os.unlink(draft, dir_fd=fd)
            raise


def copy_file(source: Folder, path: str, folder: Folder, to: str) -> None:
    """Copies a file. Copied over itself, it no longer changes with its hard links."""
    with source.open(path) as old, folder.parent(to) as (fd, name):
        draft, mode = temp_name(TEMP_PREFIX), os.fstat(old.fileno()).st_mode & 0o777
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=fd), "wb") as new:
                shutil.copyfileobj(old, new)
            folder.give_to_owner(draft, fd)
            os.rename(draft, name, src_dir_fd=fd, dst_dir_fd=fd)
        finally:
            with ignore_vanished():
                os.unlink(draft, dir_fd=fd)
