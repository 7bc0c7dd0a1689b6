"""Gives paths in a helper container's folder of the host, with all that is in them, to that folder's owner."""

import os
import sys

from ..ops.tree_reader import walk
from ..shared.locations import HELPER_SOURCES
from ..shared.tree_format import is_under


def main() -> None:
    owner, chosen = os.stat(HELPER_SOURCES), {f"{HELPER_SOURCES}/{name}" for name in sys.argv[1:]}
    for found in walk([HELPER_SOURCES]):
        if not is_under(found.path, chosen):
            found.is_entered &= any(is_under(path, [found.path]) for path in chosen)
        elif found.info.st_uid != owner.st_uid:
            os.chown(found.name, owner.st_uid, owner.st_gid, dir_fd=found.folder, follow_symlinks=False)
