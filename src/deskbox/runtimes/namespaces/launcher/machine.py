"""The launcher's part in a box's view of the machine, which `machine.view` plans."""

import contextlib
import os
import time
from collections.abc import Iterable
from pathlib import Path

from ....guest.shared.inodes import closing
from . import kernel

_NEW_TIME = 0x80


def enter(cpu_claim: tuple[list[int], float] | None) -> None:
    """Keeps this process's children on the box's CPUs, and starts their uptime at zero, in the box's user namespace."""
    if cpu_claim:
        os.sched_setaffinity(0, cpu_claim[0])
    with contextlib.suppress(OSError):  # a kernel without time namespaces shows the machine's uptime
        kernel.unshare(_NEW_TIME)
        uptime = int(time.clock_gettime(time.CLOCK_BOOTTIME))
        Path("/proc/self/timens_offsets").write_bytes(b"%d -%d 0" % (time.CLOCK_BOOTTIME, uptime))


def fill(
    tmpfs: int,
    owner: tuple[int, int],
    files: dict[str, str],
    folders: Iterable[str] = (),
    symlinks: Iterable[tuple[str, str]] = (),
) -> None:
    """Fills a new tmpfs, which the box has had no chance to touch."""
    for name in folders:
        os.mkdir(name, dir_fd=tmpfs)
    for name, target in symlinks:
        os.symlink(target, name, dir_fd=tmpfs)
    for name, text in files.items():
        with closing(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o444, dir_fd=tmpfs)) as fd:
            os.write(fd, text.encode())
            os.fchown(fd, *owner)
