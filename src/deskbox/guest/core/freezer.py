"""Holding a box's processes still with signals, where no cgroup can be frozen."""

from __future__ import annotations

import os
import signal
import time

from . import children, loop

_TIMEOUT = 5
# One that waits in the kernel stops when it comes back, and must not hold up the rest.
_STOPPING_TIMEOUT = 0.25
_STILL = (b"T", b"t", b"Z", b"X")


async def freeze(spared: int = 0) -> list[int]:
    """Returns those that it stopped, for `thaw`. What was stopped already is not among them.

    Parents go first, as a shell that saw its job stop would put it in the background.
    """
    held: dict[int, None] = {}
    deadline = time.monotonic() + _TIMEOUT
    try:
        while time.monotonic() < deadline:
            parents = {pid: _parent(pid) for pid in children.everyone() if pid not in held and _runs(pid)}
            # One with no parent here came from outside, and may be carrying our connection.
            left = {pid for pid, parent in parents.items() if parent and pid != spared}
            if not (eldest := [pid for pid in left if parents[pid] not in left]):
                break
            held |= dict.fromkeys(eldest)
            children.send(eldest, signal.SIGSTOP)
            until = time.monotonic() + _STOPPING_TIMEOUT
            while (eldest := [pid for pid in eldest if _runs(pid)]) and time.monotonic() < until:
                await loop.sleep(0.001)
    except BaseException:
        thaw(list(held))
        raise
    return list(held)


def thaw(held: list[int]) -> None:
    children.send(held[::-1], signal.SIGCONT)


def _status(folder: str) -> list[bytes]:
    return children.read_small(f"{folder}/stat").rpartition(b")")[2].split() or [b"X", b"0"]


def _parent(pid: int) -> int:
    return int(_status(f"/proc/{pid}")[1])


def _runs(pid: int) -> bool:
    try:
        return any(_status(f"/proc/{pid}/task/{task}")[0] not in _STILL for task in os.listdir(f"/proc/{pid}/task"))
    except OSError:
        return False
