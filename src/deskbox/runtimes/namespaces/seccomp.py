"""The system calls that a box may not make."""

import errno
import functools
import os
import socket
import stat
import termios

_DENIED = (
    *("add_key", "keyctl", "request_key"),
    *("bpf", "perf_event_open", "userfaultfd", "fanotify_init", "syslog"),
    *("mount", "umount2", "pivot_root", "setns", "open_by_handle_at", "quotactl"),
    *("open_tree", "move_mount", "fsopen", "fsconfig", "fsmount", "fspick", "mount_setattr"),
    *("init_module", "finit_module", "delete_module", "kexec_load", "kexec_file_load"),
    *("acct", "swapon", "swapoff", "iopl", "ioperm", "uselib"),
)
# Their arguments lie behind a pointer, where a filter cannot look. Programs fall back on ENOSYS.
_ABSENT = ("clone3", "io_uring_setup", "io_uring_enter", "io_uring_register")
_SOCKET_FAMILIES = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK)
_CLONE_NEWUSER = 0x10000000
_O_TMPFILE_ALONE = os.O_TMPFILE & ~os.O_DIRECTORY
# By number, as older libseccomp does not know the names. They are the same on every architecture.
_OPENAT2, _FCHMODAT2 = 437, 452
_MODE_ARGUMENT: dict[str | int, int] = {
    "chmod": 1,
    "fchmod": 1,
    "fchmodat": 2,
    _FCHMODAT2: 2,
    "creat": 1,
    "mknod": 1,
    "mknodat": 2,
}
_FLAGS_ARGUMENT = {"open": 1, "openat": 2}


@functools.cache
def program(*, forbid_set_id: bool) -> bytes:
    """The filter, compiled. A set-id file that a box left in a host folder would run as that folder's owner."""
    import pyseccomp  # loads libseccomp, which `doctor` must be able to miss

    rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)

    def deny(call: str | int, *conditions: object, number: int = errno.EPERM) -> None:
        rules.add_rule(pyseccomp.ERRNO(number), call, *conditions)

    def has(argument: int, bits: int) -> object:
        return pyseccomp.Arg(argument, pyseccomp.MASKED_EQ, bits, bits)

    for name in _DENIED:
        deny(name)
    for name in _ABSENT:
        deny(name, number=errno.ENOSYS)
    for name in ("clone", "unshare"):
        deny(name, has(0, _CLONE_NEWUSER))
    for request in (termios.TIOCSTI, termios.TIOCLINUX):
        # The kernel reads only the low half, so the high half must not hide it.
        deny("ioctl", pyseccomp.Arg(1, pyseccomp.MASKED_EQ, 0xFFFFFFFF, request))
    last = max(_SOCKET_FAMILIES)
    for name in ("socket", "socketpair"):
        deny(name, pyseccomp.Arg(0, pyseccomp.GT, last), number=errno.EAFNOSUPPORT)
        for family in set(range(last)) - set(_SOCKET_FAMILIES):
            deny(name, pyseccomp.Arg(0, pyseccomp.EQ, family), number=errno.EAFNOSUPPORT)
    if forbid_set_id:
        deny(_OPENAT2, number=errno.ENOSYS)
        for bit in (stat.S_ISUID, stat.S_ISGID):
            for call, mode in _MODE_ARGUMENT.items():
                deny(call, has(mode, bit))
            for name, flags in _FLAGS_ARGUMENT.items():
                for creating in (os.O_CREAT, _O_TMPFILE_ALONE):
                    deny(name, has(flags, creating), has(flags + 1, bit))
    with open(os.memfd_create("seccomp"), "w+b") as compiled:
        rules.export_bpf(compiled)
        compiled.seek(0)
        return compiled.read()
