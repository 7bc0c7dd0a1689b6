"""The directories that a pod keeps on volume claims. As a program, it seeds new ones from the image.

Its arguments are pairs: a folder of the image, and its place on a claim.
"""

from __future__ import annotations

import os
import stat
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator


def size_of(folders: list[str]) -> int:
    total, linked = 0, set()
    for folder in folders:
        for _, status in _walk(folder):
            if status.st_ino not in linked:
                total += status.st_blocks * 512
            if status.st_nlink > 1:
                linked.add(status.st_ino)
    return total


def _walk(top: str) -> Iterator[tuple[str, os.stat_result]]:
    """Yields each directory before its content. Skips other mounts, and files that vanish meanwhile."""
    waiting, device = [top], None
    while waiting:
        try:
            status = os.lstat(path := waiting.pop())
            if stat.S_ISDIR(status.st_mode):
                if status.st_dev != (device := status.st_dev if device is None else device):
                    continue
                waiting += (f"{path}/{name}" for name in os.listdir(path))
        except OSError:
            continue
        yield path, status


def _seed(source: str, target: str) -> None:
    """Copies `source` under a temporary name and then renames it. An existing `target` is never touched."""
    import shutil

    if os.path.lexists(target):
        return
    temp = f"{target}.deskbox-draft"
    shutil.rmtree(temp, ignore_errors=True)
    os.makedirs(temp, 0o755)
    made, linked = [], dict[int, str]()
    for path, status in _walk(source) if os.path.isdir(source) else ():
        copy = temp + path[len(source) :]
        if stat.S_ISDIR(status.st_mode):
            os.makedirs(copy, exist_ok=True)
        elif stat.S_ISLNK(status.st_mode):
            os.symlink(os.readlink(path), copy)
        elif not stat.S_ISREG(status.st_mode):
            continue
        elif status.st_nlink > 1 and linked.setdefault(status.st_ino, copy) != copy:
            os.link(linked[status.st_ino], copy)
        else:
            shutil.copyfile(path, copy)
        made.append((copy, status))
    for copy, status in made:
        try:
            os.lchown(copy, status.st_uid, status.st_gid)
            if not stat.S_ISLNK(status.st_mode):
                os.chmod(copy, stat.S_IMODE(status.st_mode))
            os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)
        except PermissionError:  # some network file systems let root own nothing
            pass
    os.rename(temp, target)


def main() -> None:
    import fcntl

    for source, target in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
        try:
            os.makedirs(os.path.dirname(target), 0o755, exist_ok=True)
            with open(f"{target}.deskbox-lock", "w") as lock:  # another box may be starting with this volume
                fcntl.flock(lock, fcntl.LOCK_EX)
                _seed(os.path.realpath(source), target)
        except OSError as error:
            sys.exit(f"cannot copy the image's {source} to the claim: {error.strerror}")
