"""`dpkg` for a box whose root does not own the machine's files, as under an ordinary user's server.

dpkg keeps a hard link to each file that it replaces, which the kernel refuses for those. So the files of the packages
that are about to be replaced are first copied into the box's own layer.
"""

import os
import shutil
import stat
import subprocess
import sys

from ..shared import accounts, signals
from . import status
from .status import Package

_DPKG = "/usr/bin/dpkg"


def main() -> None:
    if {"--unpack", "--install", "-i"} & set(sys.argv[1:]):
        names = {name for archive in _archives(sys.argv[1:]) for name in _replaced_by(archive)}
        try:
            for package in status.packages():
                for path in package.paths() if package.name in names else ():
                    _copy_up(path)
        except OSError as error:
            sys.exit(f"dpkg: cannot copy {error.filename} into the box: {error.strerror}")
    signals.restore_defaults()
    os.execv(_DPKG, [_DPKG, *sys.argv[1:]])


def _archives(words: list[str]) -> list[str]:
    """Returns the archives among the arguments. apt passes a folder of them when they are many."""
    folders = filter(os.path.isdir, words) if {"--recursive", "-R"} & set(words) else ()
    inner = [f"{folder}/{name}" for top in folders for folder, _, names in os.walk(top) for name in names]
    return [path for path in (*words, *inner) if path.endswith(".deb")]


def _replaced_by(archive: str) -> list[str]:
    control = subprocess.run(["dpkg-deb", "--field", archive], capture_output=True, check=False).stdout
    return Package(os.fsdecode(control)).related("Package", "Replaces")


def _copy_up(path: str) -> None:
    try:
        info = os.lstat(path)
    except OSError:
        return
    if info.st_uid != accounts.OVERFLOW_ID or not (stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode)):
        return
    copy = f"{path}.deskbox-new"
    if os.path.lexists(copy):
        os.unlink(copy)
    try:
        shutil.copy2(path, copy, follow_symlinks=False)
    except PermissionError:  # only the machine's root may read it, and it is about to be replaced
        open(copy, "wb").close()
    os.replace(copy, path)
