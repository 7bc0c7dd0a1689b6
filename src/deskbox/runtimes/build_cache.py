"""Folders that are built once, never changed, and shared by boxes: kits and images."""

import hashlib
import secrets
import shutil
import sys
from collections.abc import Callable, Collection
from pathlib import Path


def location(cache: Path, inputs: object) -> Path:
    # Building again after each boot is cheaper than flushing a thousand files against a power cut.
    return cache / name_for((inputs, _boot_id()))


def name_for(inputs: object) -> str:
    return hashlib.sha256(ascii(inputs).encode()).hexdigest()[:16]


def ensure(cache: Path, inputs: object, build: Callable[[Path], None]) -> Path:
    """Returns the folder for `inputs`, building it if necessary. An interrupted build never counts as complete."""
    folder = location(cache, inputs)
    if not folder.exists():
        staging = folder.with_suffix(".draft")
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(parents=True)
        build(staging)
        make_readable(staging)
        staging.rename(folder)
    return folder


def make_readable(folder: Path) -> None:
    """Lets a box's users read a build, whatever the server's umask."""
    for path in (folder, *folder.rglob("*")):
        if not path.is_symlink():
            mode = path.stat().st_mode
            path.chmod(mode | (0o555 if mode & 0o100 else 0o444))


def set_aside(cache: Path, in_use: Collection[str]) -> list[Path]:
    """Renames the folders whose paths are not in `in_use`, so that none counts as complete while it is deleted."""
    unused = [folder for folder in cache.glob("*") if str(folder) not in in_use]
    return [folder.rename(cache / f"{secrets.token_hex(8)}.draft") for folder in unused]


def prune(cache: Path, in_use: Collection[str]) -> None:
    """Deletes the cache's folders, except those whose paths are in `in_use`."""
    for folder in set_aside(cache, in_use):
        shutil.rmtree(folder, ignore_errors=True)


def _boot_id() -> str:
    if sys.platform == "linux":
        return Path("/proc/sys/kernel/random/boot_id").read_text()
    import psutil

    return str(psutil.boot_time())
