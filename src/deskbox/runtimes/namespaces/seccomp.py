"""The confinement as a seccomp filter for bubblewrap."""

import errno
import functools
import os
import stat

from .. import confinement

# Older libseccomp does not know these names. The numbers are the same on every architecture.
_NUMBERS = {"openat2": 437, "fchmodat2": 452}


@functools.cache
def program(*, forbid_set_id: bool) -> bytes:
    """Returns the compiled filter. `forbid_set_id` keeps setuid files out of mounted host folders."""
    import pyseccomp  # loads libseccomp, which `doctor` must be able to miss

    rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)

    def deny(call: str, *conditions: object, number: int = errno.EPERM) -> None:
        rules.add_rule(pyseccomp.ERRNO(number), _NUMBERS.get(call, call), *conditions)

    def has(argument: int, bits: int) -> object:
        return pyseccomp.Arg(argument, pyseccomp.MASKED_EQ, bits, bits)

    for name in confinement.DENIED_SYSCALLS:
        deny(name)
    for name in confinement.UNIMPLEMENTED_SYSCALLS:
        deny(name, number=errno.ENOSYS)
    for name in ("clone", "unshare"):
        deny(name, has(0, confinement.CLONE_NEWUSER))
    for request in confinement.TERMINAL_IOCTLS:
        # The kernel reads only the low half, so the high half must not hide it.
        deny("ioctl", pyseccomp.Arg(1, pyseccomp.MASKED_EQ, 0xFFFFFFFF, request))
    last = max(confinement.SOCKET_FAMILIES)
    for name in ("socket", "socketpair"):
        deny(name, pyseccomp.Arg(0, pyseccomp.GT, last), number=errno.EAFNOSUPPORT)
        for family in set(range(last)) - set(confinement.SOCKET_FAMILIES):
            deny(name, pyseccomp.Arg(0, pyseccomp.EQ, family), number=errno.EAFNOSUPPORT)
    if forbid_set_id:
        deny("openat2", number=errno.ENOSYS)
        for bit in (stat.S_ISUID, stat.S_ISGID):
            for call, mode in confinement.MODE_ARGUMENT.items():
                deny(call, has(mode, bit))
            for name, flags in confinement.FLAGS_ARGUMENT.items():
                for creating in confinement.CREATE_FLAGS:
                    deny(name, has(flags, creating), has(flags + 1, bit))
    with open(os.memfd_create("seccomp"), "w+b") as compiled:
        rules.export_bpf(compiled)
        compiled.seek(0)
        return compiled.read()
