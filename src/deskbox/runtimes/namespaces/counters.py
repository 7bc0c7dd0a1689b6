"""The kernel's counts of what a box's processes have done, read from outside the box.

Each also changes when a process starts or ends, and is None if it cannot be read. The guest's own work does not count.
"""

import os
import time
from collections.abc import Callable
from pathlib import Path

_MAX_TASKS = 2000
_AT_REST = (b"S", b"T", b"t", b"Z")


def of_writes(guest: int) -> object:
    """Returns a value that changes when a process below the guest dirties a page of a file."""
    return _read(guest, lambda process: (process / "io").read_bytes().partition(b"\nwrite_bytes")[2])


def of_cpu(guest: int) -> object:
    """Returns a value that changes when a process below the guest runs at all."""
    return _read(guest, _cpu_time)


def _cpu_time(process: Path) -> int | None:
    # A thread's time is brought up to date only when it stops running.
    if any(_status(task)[0] not in _AT_REST for task in (process / "task").iterdir()):
        return None
    return time.clock_gettime_ns(~int(process.name) << 3 | 2)  # the clock that clock_getcpuclockid(3) gives


def _status(task: Path) -> list[bytes]:
    return (task / "stat").read_bytes().rpartition(b")")[2].split()


def _read(guest: int, count: Callable[[Path], object]) -> object:
    found, pending, tasks = {}, [guest], 0
    try:
        while pending and tasks < _MAX_TASKS:
            process = Path(f"/proc/{(pid := pending.pop())}")
            # The page faults of its reaped children show one that came and went.
            reaped = _status(process)[8]
            if (counted := 0 if pid == guest else count(process)) is None:
                return None
            found[pid] = reaped, counted
            for task in os.listdir(process / "task"):
                pending += map(int, (process / "task" / task / "children").read_bytes().split())
                tasks += 1
    except OSError:
        return None
    return None if pending else found
