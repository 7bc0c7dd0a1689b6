"""The launcher's part in a box's view of the machine, which `machine.view` plans."""

import contextlib
import os
import time
from collections.abc import Iterable

from ....guest.shared import memory_advice
from ....guest.shared.inodes import closing
from . import kernel

_NEW_TIME = 0x80


def enter(cpus: list[int] | None = None, memory_mb: int = 0) -> None:
    """Gives the box's first process, once it is in its user namespace, the settings that the others inherit."""
    if cpus:
        os.sched_setaffinity(0, cpus)
    memory_advice.advise(memory_mb)
    with contextlib.suppress(OSError):  # a kernel without time namespaces shows the machine's uptime
        kernel.unshare(_NEW_TIME)
        with closing(os.open("/proc/self/timens_offsets", os.O_WRONLY)) as offsets:
            os.write(offsets, b"%d -%d 0" % (time.CLOCK_BOOTTIME, time.clock_gettime(time.CLOCK_BOOTTIME)))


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
