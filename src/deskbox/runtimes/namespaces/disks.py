"""A box's disk space: the file system that holds it to a hard limit, and the deleted files that it keeps open."""

import contextlib
import os
import shutil
import stat
import subprocess
from pathlib import Path

from ...base.errors import DeskboxError
from ..box_config import BoxConfig
from ..local import ProcessTree

DISK_FILE = "disk.img"

_SEARCH_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


def available() -> bool:
    """Returns whether disk images can be made. Only the host's root can mount one."""
    return os.path.exists("/dev/loop-control") and shutil.which("mkfs.ext4", path=_SEARCH_PATH) is not None


def prepare(box: BoxConfig) -> Path | None:
    """Creates or resizes the box's disk image to its limit, and returns it. None if its files are in plain folders."""
    disk = box.folder / DISK_FILE
    size = int(box.limits.get("disk_mb", 0)) << 20
    is_requested = "disk_mb" in box.requested_limits
    if disk.exists():
        if size > disk.stat().st_size or (is_requested and 0 < size < disk.stat().st_size):
            _run("e2fsck", "-fp", disk, max_status=1)
            _run("resize2fs", disk, f"{size >> 20}M")
            os.truncate(disk, size)
        return disk
    if not (is_requested and size and available()) or (box.folder / "layer/root").exists():
        return None
    staging = disk.with_suffix(".draft")
    with staging.open("wb") as file:
        file.truncate(size)
    _run("mkfs.ext4", "-q", "-F", "-m0", "-E", "lazy_itable_init=1,lazy_journal_init=1,nodiscard", staging)
    return staging.rename(disk)


def _run(*argv: str | Path, max_status: int = 0) -> None:
    result = subprocess.run(argv, env={"PATH": _SEARCH_PATH}, capture_output=True, text=True, check=False)
    if not 0 <= result.returncode <= max_status:
        detail = (result.stderr or result.stdout).strip().rpartition("\n")[2]
        raise DeskboxError("runtime_unavailable", f"Cannot size the box's disk ({detail}). Give it a larger disk_mb.")


def unlinked_bytes(tree: ProcessTree) -> int:
    """Returns the bytes of deleted files that the box's processes hold open on its overlays, which `du` misses."""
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
