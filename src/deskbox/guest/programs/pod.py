"""The guest's entry point in a pod. It also does what other runtimes do from outside: measure, pause and end the box.

Its arguments are the folders that the kubelet has just made on the box's claim.
"""

from __future__ import annotations

import _socket
import os
import sys

from ..core import children, loop, users
from ..core.connection import Connection
from ..core.paths import read_small
from ..core.tls_server import TlsServer
from ..shared.locations import BOX_SERVER_NAME, POD_SERVER_NAME, SOCKETS
from . import main as guest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..core.connection import Call, Fields, Handler
    from ..shared import requests

_BOX_SOCKET = f"{SOCKETS}/box.sock"
_CGROUP = "/sys/fs/cgroup"
_DISK_USAGE_TIMEOUT = 50


class _Pod:
    """Handles the pod's own requests, which need no `hello`."""

    def __init__(self) -> None:
        self.handlers: dict[str, Handler] = {
            "usage": _usage,
            "disk": _disk,
            "pause": self._pause,
            "resume": self._resume,
            "end": self._end,
        }
        self._frozen: list[int] = []
        self._is_paused = False
        self._server = TlsServer({BOX_SERVER_NAME: _connect_to_guest, POD_SERVER_NAME: self._connect})

    def _connect(self) -> _socket.socket:
        ours, theirs = _socket.socketpair()
        Connection(ours.detach(), self.handlers)
        return theirs

    async def _pause(self, call: Call, args: requests.NoArgs) -> Fields:
        from ..core import freezer

        frozen = await freezer.freeze()
        self._frozen += frozen
        if not self._is_paused:  # a pause outlasts the server's connection, and so its `clock.stop`
            self._is_paused = True
            loop.run_clock.stop()
        return {}

    async def _resume(self, call: Call, args: requests.NoArgs) -> Fields:
        from ..core import freezer

        frozen, self._frozen = self._frozen, []
        freezer.thaw(frozen)
        if self._is_paused:
            self._is_paused = False
            loop.run_clock.start()
        return {}

    async def _end(self, call: Call, args: requests.Shutdown) -> Fields:
        async def shut_down() -> None:
            try:
                # Disconnect first, or a command that SIGTERM ends would be reported as having exited by itself.
                self._server.disconnect_all()
                if grace := args["grace"]:
                    await loop.sleep(0.01, loop.system_clock)
                    await self._resume(call, {})
                    await children.end_all(grace)
            finally:
                os._exit(0)

        loop.Task(shut_down())
        return {}


def _connect_to_guest() -> _socket.socket:
    connection = _socket.socket(_socket.AF_UNIX)
    connection.setblocking(False)
    with users.ActingAs(users.ROOT):
        connection.connect(_BOX_SOCKET)
    return connection


async def _usage(call: Call, args: requests.NoArgs) -> Fields:
    """Reads usage from the container's cgroup, v1 or v2, or else sums it over the processes."""
    rows = [children.stat_fields(pid) for pid in (1, *children.all_pids())]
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
    text = read_small(f"{_CGROUP}/{file}")
    words = (b"\n" + text).partition(b"\n" + after)[2].split()
    return int(words[0]) if words and words[0].isdigit() else 0


async def _disk(call: Call, args: requests.DiskUsage) -> Fields:
    from ..core import jobs
    from . import pod_folders

    def measure() -> Fields:
        users.become(users.ROOT)
        return {"bytes": pod_folders.size_of(args["folders"])}

    return await jobs.run(measure, timeout=_DISK_USAGE_TIMEOUT)


async def _start_server() -> None:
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
    sys.argv[1:] = [str(loop.listen_at(_BOX_SOCKET).detach())]
    loop.Task(_start_server())  # which runs once the guest has closed every descriptor that it does not know
    guest.main()
