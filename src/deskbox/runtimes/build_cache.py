"""Folders that are built once, never changed, and shared by boxes: kits and images."""

import hashlib
import shutil
import sys
from collections.abc import Callable, Collection
from pathlib import Path


def ensure(shelf: Path, ingredients: object, build: Callable[[Path], None]) -> Path:
    """The folder made from `ingredients`. One that an interrupted build left is never taken for whole."""
    # Building again after each boot is cheaper than flushing a thousand files against a power cut.
    folder = shelf / hashlib.sha256(ascii((ingredients, _boot_id())).encode()).hexdigest()[:16]
    if not folder.exists():
        draft = folder.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        build(draft)
        # Whatever the server's umask, a box's users must be able to read it.
        for path in (draft, *draft.rglob("*")):
            if not path.is_symlink():
                mode = path.stat().st_mode
                path.chmod(mode | (0o555 if mode & 0o100 else 0o444))
        draft.rename(folder)
    return folder


def prune(shelf: Path, in_use: Collection[str]) -> None:
    for folder in shelf.iterdir():
        if str(folder) not in in_use:
            shutil.rmtree(folder.rename(folder.with_suffix(".draft")), ignore_errors=True)


def _boot_id() -> str:
    if sys.platform == "linux":
        return Path("/proc/sys/kernel/random/boot_id").read_text()
    import psutil

    return str(psutil.boot_time())
