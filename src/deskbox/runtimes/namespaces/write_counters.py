"""The kernel's count of what a box's processes have written, read from outside the box."""

import os
from pathlib import Path

_MAX_TASKS = 2000


def read(guest: int) -> object:
    """Returns a value that changes when a process below the guest dirties a page of a file, starts or ends.

    It is None if that cannot be told, as when a process belongs to another user. The guest's own writes do not count.
    """
    found, pending, tasks = {}, [guest], 0
    try:
        while pending and tasks < _MAX_TASKS:
            process = Path(f"/proc/{(pid := pending.pop())}")
            # The page faults of its reaped children show one that came and went.
            reaped = (process / "stat").read_bytes().rpartition(b")")[2].split()[8]
            written = b"" if pid == guest else (process / "io").read_bytes().partition(b"\nwrite_bytes")[2]
            found[pid] = reaped, written
            for task in os.listdir(process / "task"):
                pending += map(int, (process / "task" / task / "children").read_bytes().split())
                tasks += 1
    except OSError:
        return None
    return None if pending else found
