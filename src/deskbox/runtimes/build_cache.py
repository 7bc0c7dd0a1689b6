"""Folders that are built once, never changed, and shared by boxes: kits and images."""

import hashlib
import shutil
import sys
from collections.abc import Callable, Collection
from pathlib import Path


def ensure(cache: Path, inputs: object, build: Callable[[Path], None]) -> Path:
    """Returns the folder for `inputs`, building it if necessary. An interrupted build never counts as complete."""
    # Building again after each boot is cheaper than flushing a thousand files against a power cut.
    folder = cache / hashlib.sha256(ascii((inputs, _boot_id())).encode()).hexdigest()[:16]
    if not folder.exists():
        staging = folder.with_suffix(".draft")
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(parents=True)
        build(staging)
        # Whatever the server's umask, a box's users must be able to read it.
        for path in (staging, *staging.rglob("*")):
            if not path.is_symlink():
                mode = path.stat().st_mode
                path.chmod(mode | (0o555 if mode & 0o100 else 0o444))
        staging.rename(folder)
    return folder


def prune(cache: Path, in_use: Collection[str]) -> None:
    """Deletes the cache's folders, except those whose paths are in `in_use`."""
    for folder in cache.iterdir():
        if str(folder) not in in_use:
            shutil.rmtree(folder.rename(folder.with_suffix(".draft")), ignore_errors=True)


def _boot_id() -> str:
    if sys.platform == "linux":
        return Path("/proc/sys/kernel/random/boot_id").read_text()
    import psutil

    return str(psutil.boot_time())
