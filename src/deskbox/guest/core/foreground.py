"""Inspecting a terminal's foreground process group."""

import os
import sys

from .children import stat_fields
from .paths import printable, read_small

_READ_CALLS = {"x86_64": (b"0", b"19"), "aarch64": (b"63", b"65"), "riscv64": (b"63", b"65")}


def name_of(group: int) -> str:
    if sys.platform != "linux":
        return ""
    name = read_small(f"/proc/{group}/comm") or b"".join(read_small(f"/proc/{pid}/comm") for pid in members(group)[:1])
    return printable(os.fsdecode(name.rstrip(b"\n")))


def members(group: int) -> list[int]:
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit()) if sys.platform == "linux" else ()
    return [pid for pid in pids if stat_fields(pid)[2:3] == [b"%d" % group]]


def is_asleep(pid: int) -> bool:
    """Whether the process is sleeping. It is assumed to be where the system does not say."""
    return stat_fields(pid)[:1] not in ([b"R"], [b"D"])


def is_reading(pid: int, terminal: str) -> bool:
    """Whether the process is blocked in a read of the terminal. A wait in select or poll is not detected."""
    call = read_small(f"/proc/{pid}/syscall").split()
    if len(call) < 2 or call[0] not in _READ_CALLS.get(os.uname().machine, ()):
        return False
    try:
        return os.readlink(f"/proc/{pid}/fd/{int(call[1], 16)}") in (terminal, "/dev/tty")
    except OSError:
        return False
