"""Moving what a box wrote out of git's way, without losing it."""

import itertools
import os

from ...guest.shared.staging import TEMP_PREFIX, temp_name
from ..files.folder import Folder

SUFFIX = ".from-box"


def move_aside(folder: Folder, path: str) -> str:
    """Renames a path to a free name beside it, and returns that path."""
    names = (f"{path}{SUFFIX}{f'-{number}' if number > 1 else ''}" for number in itertools.count(1))
    aside = next(name for name in names if folder.stat(name) is None)
    with folder.parent(path) as (fd, name):
        os.rename(name, aside.rpartition("/")[2], src_dir_fd=fd, dst_dir_fd=fd)
    return aside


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
