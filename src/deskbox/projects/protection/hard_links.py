"""A cover guards one name of a file. A box that once could write the file may have given it others."""

import contextlib
import stat
from collections.abc import Collection, Iterable

from ..files.folder import Folder, join
from .aside import copy_file


def unlink_others(folder: Folder, tops: Iterable[str]) -> None:
    """Makes the files at and below these paths the only names of their content."""
    for top in tops:
        for path in [top, *(join(each.path, name) for each in folder.walk(top) for name in each.entries)]:
            with contextlib.suppress(OSError):
                if (info := folder.stat(path)) and stat.S_ISREG(info.st_mode) and info.st_nlink > 1:
                    copy_file(folder, path, folder, path)


def other_names(folder: Folder, paths: Collection[str]) -> dict[str, str]:
    """Returns the folder's other names for these files, each with the one of `paths` that it stands for."""
    linked = {info.st_ino: path for path in paths if (info := folder.stat(path)) and info.st_nlink > 1}
    found = {}
    for listing in folder.walk() if linked else ():
        for name, entry in listing.entries.items():
            if entry.inode() in linked and entry.is_file(follow_symlinks=False):
                found[join(listing.path, name)] = linked[entry.inode()]
    return {path: original for path, original in found.items() if path not in paths}
