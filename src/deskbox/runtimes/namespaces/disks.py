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
    """The box's disk, made or resized as its limit says. None if its files are in plain folders."""
    disk = box.folder / DISK_FILE
    size = int(box.limits.get("disk_mb", 0)) << 20
    asked_for = "disk_mb" in box.requested_limits
    if disk.exists():
        if size > disk.stat().st_size or (asked_for and 0 < size < disk.stat().st_size):
            _run("e2fsck", "-fp", disk, worst_status=1)
            _run("resize2fs", disk, f"{size >> 20}M")
            os.truncate(disk, size)
        return disk
    if not (asked_for and size and available()) or (box.folder / "layer/root").exists():
        return None
    draft = disk.with_suffix(".draft")
    with draft.open("wb") as file:
        file.truncate(size)
    _run("mkfs.ext4", "-q", "-F", "-m0", "-E", "lazy_itable_init=1,lazy_journal_init=1,nodiscard", draft)
    return draft.rename(disk)


def _run(*argv: str | Path, worst_status: int = 0) -> None:
    done = subprocess.run(argv, env={"PATH": _SEARCH_PATH}, capture_output=True, text=True, check=False)
    if not 0 <= done.returncode <= worst_status:
        said = (done.stderr or done.stdout).strip().rpartition("\n")[2]
        raise DeskboxError("runtime_unavailable", f"Cannot size the box's disk ({said}). Give it a larger disk_mb.")
