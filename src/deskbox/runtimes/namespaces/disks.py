"""A hard disk limit: the box's layer lives in a file system of that size. Only the machine's root can mount one."""

import os
import shutil
import subprocess
from pathlib import Path

from ...base.errors import DeskboxError
from ..box_config import BoxConfig

DISK_FILE = "disk.img"

_SEARCH_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


def available() -> bool:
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
