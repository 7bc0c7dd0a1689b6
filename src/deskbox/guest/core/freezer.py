"""Pausing a box's processes with SIGSTOP, where no cgroup can be frozen."""

import os
import signal
import time

from . import children, loop

_TIMEOUT = 5
# A process that waits in the kernel stops only when it returns, and must not hold up the rest.
_STOPPING_TIMEOUT = 0.25
_STOPPED_STATES = (b"T", b"t", b"Z", b"X")


async def freeze(exempt: int = 0) -> list[int]:
    """Stops the box's running processes, except the pid `exempt`, and returns them for `thaw`.

    Parents go first, as a shell that saw its job stop would put it in the background.
    """
    frozen: dict[int, None] = {}
    deadline = time.monotonic() + _TIMEOUT
    try:
        while time.monotonic() < deadline:
            running = (pid for pid in children.all_pids() if pid not in frozen and _is_running(pid))
            parents = {pid: int(_status(pid)[1]) for pid in running}
            # A process with no parent in the box came from outside, and may be relaying our connection.
            left = {pid for pid, parent in parents.items() if parent and pid != exempt}
            if not (roots := [pid for pid in left if parents[pid] not in left]):
                break
            frozen |= dict.fromkeys(roots)
            children.send(roots, signal.SIGSTOP)
            until = time.monotonic() + _STOPPING_TIMEOUT
            while (roots := [pid for pid in roots if _is_running(pid)]) and time.monotonic() < until:
                await loop.sleep(0.001, loop.system_clock)
    except BaseException:
        thaw(list(frozen))
        raise
    return list(frozen)


def thaw(frozen: list[int]) -> None:
    children.send(frozen[::-1], signal.SIGCONT)


def _status(process: int | str) -> list[bytes]:
    return children.stat_fields(process) or [b"X", b"0"]


def _is_running(pid: int) -> bool:
    try:
        return any(_status(f"{pid}/task/{task}")[0] not in _STOPPED_STATES for task in os.listdir(f"/proc/{pid}/task"))
    except OSError:
        return False
