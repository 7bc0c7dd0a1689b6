"""A protected file is a mount point, which cannot be deleted. Emptied and with the sticky bit, it counts as deleted."""

import os
import stat


def is_whiteout(info: os.stat_result | None) -> bool:
    return bool(info and stat.S_ISREG(info.st_mode) and info.st_mode & stat.S_ISVTX and not info.st_size)
