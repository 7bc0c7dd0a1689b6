"""Gives entries of a helper container's folder of the host, with all that is in them, to that folder's owner."""

import os
import sys

from ..ops.tree_reader import walk
from ..shared.locations import HELPER_SOURCES


def main() -> None:
    owner, chosen = os.stat(HELPER_SOURCES), {f"{HELPER_SOURCES}/{name}" for name in sys.argv[1:]}
    for found in walk([HELPER_SOURCES]):
        if os.path.dirname(found.path) == HELPER_SOURCES and found.path not in chosen:
            found.is_entered = False
        elif found.info.st_uid != owner.st_uid:
            os.chown(found.name, owner.st_uid, owner.st_gid, dir_fd=found.folder, follow_symlinks=False)
