"""The space of files that a box has deleted but holds open, which no walk of its folders finds."""

import contextlib
import os
import stat
from pathlib import Path

from ..local import ProcessTree


def bytes_held_by(tree: ProcessTree) -> int:
    """Returns the bytes of deleted files that the box's processes hold open on its own overlays."""
    sizes: dict[tuple[int, int], int] = {}
    overlays: set[bytes] = set()
    for pid in (process.pid for process in tree.descendants()):
        with contextlib.suppress(OSError):  # it has ended, or is a user's whom we may not look at
            overlays = overlays or _overlays(pid)
            for fd in os.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(OSError):
                    info = os.stat(f"/proc/{pid}/fd/{fd}")
                    if info.st_nlink == 0 and stat.S_ISREG(info.st_mode) and _mount_of(pid, fd) in overlays:
                        sizes[info.st_dev, info.st_ino] = info.st_blocks * 512
    return sum(sizes.values())


def _overlays(pid: int) -> set[bytes]:
    """Returns the mount ids of the box's own overlays, which unlike the host's were mounted by descriptor."""
    lines = Path(f"/proc/{pid}/mountinfo").read_bytes().splitlines()
    return {line.split()[0] for line in lines if b" - overlay " in line and b",upperdir=/proc/self/fd/" in line}


def _mount_of(pid: int, fd: str) -> bytes:
    return Path(f"/proc/{pid}/fdinfo/{fd}").read_bytes().partition(b"mnt_id:")[2].partition(b"\n")[0].strip()
