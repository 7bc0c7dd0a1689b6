"""The confinement as seccomp filters."""

import errno
import functools
import itertools
import os
import stat
from typing import Any

from .. import confinement

# Older libseccomp does not know these names. The numbers are the same on every architecture.
_NUMBERS = {"openat2": 437, "fchmodat2": 452, "setxattrat": 463, "open_tree_attr": 467}


@functools.cache
def program(*, forbid_set_id: bool, nesting: bool = False) -> bytes:
    """Returns the compiled filter for bubblewrap. A box with `forbid_set_id` needs `set_id_filter` too."""
    import pyseccomp  # loads libseccomp, which `doctor` must be able to miss

    rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)

    def deny(call: str, *conditions: object, number: int = errno.EPERM) -> None:
        rules.add_rule(pyseccomp.ERRNO(number), _NUMBERS.get(call, call), *conditions)

    missing = confinement.UNIMPLEMENTED_SYSCALLS + (confinement.UNIMPLEMENTED_WHEN_NESTING if nesting else ())
    for name in confinement.DENIED_SYSCALLS:
        if not (nesting and name in (*missing, *confinement.NESTING_SYSCALLS)):
            deny(name)
    for name in missing:
        deny(name, number=errno.ENOSYS)
    if nesting:
        for flag in (1 << bit for bit in range(64) if not confinement.UNSHARE_FLAGS >> bit & 1):
            deny("unshare", _has(0, flag), number=errno.EINVAL)
    else:
        for name in ("clone", "unshare"):
            deny(name, _has(0, confinement.CLONE_NEWUSER))
    for request in confinement.TERMINAL_IOCTLS:
        # The kernel reads only the low half, so the high half must not hide it.
        deny("ioctl", pyseccomp.Arg(1, pyseccomp.MASKED_EQ, 0xFFFFFFFF, request))
    last = max(confinement.SOCKET_FAMILIES)
    for name in ("socket", "socketpair"):
        deny(name, pyseccomp.Arg(0, pyseccomp.GT, last), number=errno.EAFNOSUPPORT)
        for family in set(range(last)) - set(confinement.SOCKET_FAMILIES):
            deny(name, pyseccomp.Arg(0, pyseccomp.EQ, family), number=errno.EAFNOSUPPORT)
    # Its mode is behind a pointer. It is not denied in the other filter, as bubblewrap itself needs it.
    if forbid_set_id and not nesting:
        deny("openat2", number=errno.ENOSYS)
    if forbid_set_id or nesting:  # once the supervisor had died, a listener of the box's own would get its calls
        deny("seccomp", _has(1, confinement.SECCOMP_NEW_LISTENER), number=errno.EBUSY)
    return _compiled(rules)


@functools.cache
def set_id_filter(*, forbid_set_id: bool = True, nesting: bool = False) -> dict[str, Any]:
    """Returns the filter that hands the calls which would make a file setuid or setgid to the launcher's supervisor."""
    import pyseccomp

    rules, names = pyseccomp.SyscallFilter(pyseccomp.ALLOW), {}

    def notify(name: str, *conditions: object) -> None:
        number = _NUMBERS.get(name) or pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name)
        rules.add_rule(pyseccomp.NOTIFY, number, *conditions)
        names[str(number)] = name

    for mask, value in confinement.SUPERVISED_MOUNT_FLAGS if nesting else ():
        notify("mount", pyseccomp.Arg(3, pyseccomp.MASKED_EQ, mask, value))
    if nesting and forbid_set_id:
        notify("openat2")
        for name, size in itertools.product(confinement.XATTR_SYSCALLS, confinement.FILE_CAPABILITY_SIZES):
            notify(name, pyseccomp.Arg(3, pyseccomp.EQ, size))
    for bit in (stat.S_ISUID, stat.S_ISGID) if forbid_set_id else ():
        for name, mode in confinement.MODE_ARGUMENT.items():
            notify(name, _has(mode, bit))
        for name, flags in confinement.FLAGS_ARGUMENT.items():
            for creating in confinement.CREATE_FLAGS:
                notify(name, _has(flags, creating), _has(flags + 1, bit))
    return {"filter": _compiled(rules).hex(), "names": names}


def _has(argument: int, bits: int) -> object:
    import pyseccomp

    return pyseccomp.Arg(argument, pyseccomp.MASKED_EQ, bits, bits)


def _compiled(rules: Any) -> bytes:
    with open(os.memfd_create("seccomp"), "w+b") as compiled:
        rules.export_bpf(compiled)
        compiled.seek(0)
        return compiled.read()
