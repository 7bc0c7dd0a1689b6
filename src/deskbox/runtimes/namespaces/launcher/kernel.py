"""The system calls that Python lacks, and small helpers for jobs."""

import contextlib
import ctypes
import errno
import os
import platform
import struct
import subprocess
from collections.abc import Collection, Sequence

from ....guest.shared.inodes import closing
from ....guest.shared.mount_calls import checked, libc, syscall

NEW_MOUNTS, NEW_USERS, NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
MS_RDONLY, MS_NOSUID, MS_NODEV = 1, 2, 4
MS_MOVE, MS_REC, MS_UNBINDABLE, MS_SLAVE = 0x2000, 0x4000, 0x20000, 0x80000
MAX_PATH_BYTES = 4000
"""The longest path to pass in one system call. The kernel takes a little more, and a tree can go deeper."""

_OPENAT2 = 437  # on every architecture
_NO_OTHER_MOUNT, _NO_LINKS, _BENEATH = 1, 4, 8
_SET_PARENT_DEATH_SIGNAL, _SET_DUMPABLE, _SIGKILL = 1, 4, 9
_READ_BOUNDING_SET, _DROP_FROM_BOUNDING_SET = 23, 24
_SET_SECURE_BITS, _NO_SETUID_FIXUP = 28, 4
# Newer architectures share the last numbers.
_PIVOT_ROOT, _SECCOMP = {"x86_64": (155, 317), "ppc64le": (203, 358), "s390x": (217, 348)}.get(
    platform.machine(), (41, 277)
)
_MNT_DETACH = 2
_SET_MODE_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 1, 8, 32
_CAPABILITY_VERSION_3 = 0x20080522


def unshare(flags: int) -> None:
    checked(libc.unshare(flags), "making a namespace")


def set_fs_ids(uid: int, gid: int) -> None:
    libc.setfsgid(gid)
    libc.setfsuid(uid)


def limit_capabilities(kept: Collection[int], *, except_for_next_program: bool = False) -> None:
    """Drops every other capability from all of this process's sets, the bounding set included.

    With `except_for_next_program`, the others stay inheritable. A program that root executes then still has them,
    and once it has cleared them, nothing can bring them back.
    """
    held = [number for number in range(64) if libc.prctl(_READ_BOUNDING_SET, ctypes.c_ulong(number)) == 1]
    # In this order, as a capability can become inheritable only while it is in the bounding set.
    set_capabilities(held)
    for number in set(held) - set(kept):
        checked(libc.prctl(_DROP_FROM_BOUNDING_SET, ctypes.c_ulong(number)), "dropping a capability")
    if not except_for_next_program:
        set_capabilities(kept)


def set_capabilities(numbers: Collection[int]) -> None:
    """Sets the effective, permitted and inheritable sets."""
    high, low = divmod(sum(1 << number for number in numbers), 1 << 32)
    header, sets = struct.pack("=Ii", _CAPABILITY_VERSION_3, 0), struct.pack("=6I", *[low] * 3, *[high] * 3)
    checked(libc.capset(header, sets), "setting capabilities")


def keep_capabilities_across_setuid() -> None:
    checked(libc.prctl(_SET_SECURE_BITS, ctypes.c_ulong(_NO_SETUID_FIXUP)), "keeping capabilities")


def install_notifying_filter(program: bytes) -> int:
    """Installs a compiled seccomp filter, and returns the descriptor on which its notifications arrive."""
    instructions = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(instructions))
    # Without this flag, which came in Linux 5.19, a signal can make a call start again after it has been done.
    with contextlib.suppress(OSError):
        return syscall("installing a filter", _SECCOMP, _SET_MODE_FILTER, _NEW_LISTENER | _WAIT_KILLABLE, header)
    return syscall("installing a filter", _SECCOMP, _SET_MODE_FILTER, _NEW_LISTENER, header)


def mount(source: str, target: str, kind: str | None, flags: int, options: str = "") -> None:
    arguments = os.fsencode(source), os.fsencode(target), kind and kind.encode(), ctypes.c_ulong(flags)
    checked(libc.mount(*arguments, options.encode()), f"mounting {kind or source}")


def make_root_of_current_folder() -> None:
    """Makes the mount at the current folder the only one in this mount namespace."""
    syscall("changing the root", _PIVOT_ROOT, b".", b".")
    checked(libc.umount2(b".", _MNT_DETACH), "detaching the old root")


def open_beneath(folder: int, path: str, flags: int, *, same_mount: bool = False) -> int:
    """Opens a path below a folder. The kernel refuses every symlink on the way, however the tree changes meanwhile."""
    name = os.fsencode(path or ".")
    if len(name) > MAX_PATH_BYTES:
        start = name.rindex(b"/", 0, MAX_PATH_BYTES)
        inner = open_beneath(folder, os.fsdecode(name[:start]), os.O_PATH | os.O_DIRECTORY, same_mount=same_mount)
        with closing(inner):
            return open_beneath(inner, os.fsdecode(name[start + 1 :]), flags, same_mount=same_mount)
    resolve = _NO_LINKS | _BENEATH | (_NO_OTHER_MOUNT if same_mount else 0)
    return openat2(folder, name, flags, resolve)


def openat2(folder: int, name: bytes, flags: int, resolve: int) -> int:
    how = struct.pack("=3Q", flags | os.O_CLOEXEC, 0, resolve)
    return syscall(os.fsdecode(name)[-200:], _OPENAT2, folder, name, how, len(how))


def run(*argv: str, pass_fds: Sequence[int] = ()) -> None:
    """Runs a program, and raises OSError with the end of its error output if it fails."""
    result = subprocess.run(argv, pass_fds=pass_fds, capture_output=True, errors="replace", check=False)
    if result.returncode:
        raise OSError(errno.EIO, result.stderr.strip()[-300:])


def forbid_tracing() -> None:
    checked(libc.prctl(_SET_DUMPABLE, ctypes.c_ulong(0)), "forbidding tracing")


def die_with_parent() -> None:
    libc.prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(_SIGKILL))
