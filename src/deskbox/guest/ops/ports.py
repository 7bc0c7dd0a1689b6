"""The `ports.list` request."""

from __future__ import annotations

import _socket
import os
import sys

from ..core import children, users
from ..core.paths import printable, read_small

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..core.connection import Call, Fields
    from ..shared import requests

_LISTENING = "0A"
_MAX_PORTS = 1000
# A tunnel reaches only these. What listens elsewhere, such as Docker's resolver, could not be opened.
_REACHABLE = ("0.0.0.0", "127.0.0.1", "::", "::1", "::ffff:127.0.0.1", "*")


async def list_all(call: Call, args: requests.PortsList) -> Fields:
    found = _from_proc(args["own_network"]) if sys.platform == "linux" else _from_lsof()
    ports = [{"port": port, "pid": pid, "process": printable(name)} for port, (pid, name) in sorted(found.items())]
    return {"ports": ports[:_MAX_PORTS]}


def _from_proc(has_own_network: bool) -> dict[int, tuple[int, str]]:
    unclaimed = _listeners("tcp", _socket.AF_INET) | _listeners("tcp6", _socket.AF_INET6)
    for link in _open_files(os.getpid()) or ():
        unclaimed.pop(link, None)
    found: dict[int, tuple[int, str]] = {}
    was_denied = False
    for pid in sorted(children.all_pids()) if unclaimed else ():
        # Without CAP_SYS_PTRACE each user, root too, sees only into their own processes.
        if (links := _open_files(pid)) is None:
            with users.ActingAs(users.ROOT):
                links = _open_files(pid)
        was_denied |= links is None
        for link in unclaimed.keys() & (links or ()):
            found.setdefault(unclaimed.pop(link), (pid, os.fsdecode(read_small(f"/proc/{pid}/comm")).strip()))
    return (dict.fromkeys(unclaimed.values(), (0, "")) if has_own_network and was_denied else {}) | found


def _listeners(table: str, family: int) -> dict[str, int]:
    """Maps each listening socket, named as its symlink in /proc/PID/fd names it, to its port."""
    found = {}
    try:
        with open(f"/proc/net/{table}") as file:
            for row in map(str.split, file):
                if row[3] == _LISTENING:
                    words, _, port = row[1].partition(":")
                    numbers = (int(words[at : at + 8], 16) for at in range(0, len(words), 8))
                    address = b"".join(number.to_bytes(4, sys.byteorder) for number in numbers)
                    if _socket.inet_ntop(family, address) in _REACHABLE:
                        found[f"socket:[{row[9]}]"] = int(port, 16)
    except FileNotFoundError:  # a kernel without IPv6
        pass
    return found


def _open_files(pid: int) -> set[str] | None:
    """Returns the targets of a process's descriptors, or None if permission is denied."""
    links = set()
    try:
        for name in os.listdir(f"/proc/{pid}/fd"):
            try:
                links.add(os.readlink(f"/proc/{pid}/fd/{name}"))
            except FileNotFoundError:
                pass
    except PermissionError:
        return None
    except OSError:
        pass
    return links


def _from_lsof() -> dict[int, tuple[int, str]]:
    import subprocess

    found: dict[int, tuple[int, str]] = {}
    if pids := ",".join(map(str, children.all_pids())):
        argv = ["/usr/sbin/lsof", "-nP", "-a", "-p", pids, "-iTCP", "-sTCP:LISTEN", "-Fpcn"]
        last = {}
        for line in os.fsdecode(subprocess.run(argv, capture_output=True, check=False).stdout).splitlines():
            last[line[:1]] = line[1:]
            address, _, port = line[1:].rpartition(":")
            if line.startswith("n") and address.strip("[]") in _REACHABLE:
                found.setdefault(int(port), (int(last["p"]), last["c"]))
    return found
