"""The guest's entry point in a pod. It also does what other runtimes do from outside: measure, pause and end the box.

Its arguments are the folders that the kubelet has just made on the box's claim.
"""

from __future__ import annotations

import _socket
import os
import sys

from ..core import children, loop, users
from ..core.connection import Connection
from ..core.tls_server import Door, listen_at
from ..shared.locations import SOCKETS
from . import main as guest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..core.connection import Call, Fields, Handler

# What lies behind the door: the guest's usual requests, and those below, which need no hello.
FOR_THE_BOX, FOR_THE_POD = "deskbox-box", "deskbox-pod"

_BEHIND_THE_DOOR = f"{SOCKETS}/box.sock"
_CGROUP = "/sys/fs/cgroup"
_MEASURING_TIMEOUT = 50


class _Pod:
    def __init__(self) -> None:
        self._handlers: dict[str, Handler] = {
            "usage": _usage,
            "disk": _disk,
            "pause": self._pause,
            "resume": self._resume,
            "end": self._end,
        }
        self._held: list[int] = []
        self._door = Door({FOR_THE_BOX: _to_the_guest, FOR_THE_POD: self._to_us})

    def _to_us(self) -> _socket.socket:
        ours, theirs = _socket.socketpair()
        Connection(ours.detach(), self._handlers)
        return theirs

    async def _pause(self, call: Call) -> Fields:
        from ..core import freezer

        held = await freezer.freeze()
        self._held += held
        return {}

    async def _resume(self, call: Call) -> Fields:
        from ..core import freezer

        held, self._held = self._held, []
        freezer.thaw(held)
        return {}

    async def _end(self, call: Call) -> Fields:
        async def leave() -> None:
            try:
                # First, or a command that SIGTERM ends would pass for one that ended by itself.
                self._door.hang_up()
                if grace := call.args["grace"]:
                    await loop.sleep(0.01)
                    await self._resume(call)
                    await children.end_all(grace)
            finally:
                os._exit(0)

        loop.Task(leave())
        return {}


def _to_the_guest() -> _socket.socket:
    connection = _socket.socket(_socket.AF_UNIX)
    connection.setblocking(False)
    with users.ActingAs(users.ROOT):
        connection.connect(_BEHIND_THE_DOOR)
    return connection


async def _usage(call: Call) -> Fields:
    """From the container's cgroup, of either version, or else from its processes."""
    rows = [children.read_small(f"/proc/{pid}/stat").rpartition(b")")[2].split() for pid in (1, *children.everyone())]
    rows = [row for row in rows if row]
    memory = _number("memory.current") or _number("memory/memory.usage_in_bytes")
    reclaimable = _number("memory.stat", b"inactive_file ") or _number("memory/memory.stat", b"total_inactive_file ")
    memory = max(0, memory - reclaimable)
    seconds = _number("cpu.stat", b"usage_usec ") / 1e6 or _number("cpuacct/cpuacct.usage") / 1e9
    return {
        "memory_bytes": memory or sum(int(row[21]) for row in rows) * os.sysconf("SC_PAGE_SIZE"),
        "cpu_seconds": seconds or sum(int(ticks) for row in rows for ticks in row[11:15]) / os.sysconf("SC_CLK_TCK"),
        "processes": sum(int(row[17]) for row in rows),
    }


def _number(file: str, after: bytes = b"") -> int:
    text = children.read_small(f"{_CGROUP}/{file}")
    words = (b"\n" + text).partition(b"\n" + after)[2].split()
    return int(words[0]) if words and words[0].isdigit() else 0


async def _disk(call: Call) -> Fields:
    from ..core import jobs
    from . import pod_folders

    def measure() -> Fields:
        users.become(users.ROOT)
        return {"bytes": pod_folders.size_of(call.args["folders"])}

    return await jobs.run(measure, timeout=_MEASURING_TIMEOUT)


async def _open() -> None:
    try:
        _Pod()
    except (OSError, ImportError) as error:
        print(f"cannot open its port: {error}", file=sys.stderr, flush=True)
        os._exit(1)


def main() -> None:
    for folder in sys.argv[1:]:
        try:
            os.chmod(folder, 0o700 if folder == users.ROOT.home else 0o755)
        except OSError:  # some file systems have no modes
            pass
    os.makedirs(SOCKETS, 0o755, exist_ok=True)
    sys.argv[1:] = [str(listen_at(_BEHIND_THE_DOOR).detach())]
    loop.Task(_open())  # which runs once the guest has closed every descriptor that it does not know
    guest.main()
