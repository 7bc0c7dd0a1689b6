"""A box's confinement as an engine's seccomp profile.

It is an allowlist. An engine drops the names that it does not know, so a denylist would fail open.
"""

import functools
import json
from collections.abc import Iterator, Sequence
from typing import Any

from .. import confinement

_EPERM, _ENOSYS = 1, 38
_SET_ID_BITS = (0o4000, 0o2000)
_ALWAYS_ALLOWED = """
accept accept4 access alarm arch_prctl bind brk cachestat capget capset chdir chown chroot clock_getres clock_gettime
clock_nanosleep close close_range connect copy_file_range dup dup2 dup3 epoll_create epoll_create1 epoll_ctl
epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 execve execveat exit exit_group faccessat faccessat2 fadvise64
fallocate fchdir fchown fchownat fcntl fdatasync fgetxattr flistxattr flock fork fremovexattr fsetxattr fstat fstatfs
fsync ftruncate futex futex_requeue futex_wait futex_waitv futex_wake futimesat get_mempolicy get_robust_list
get_thread_area getcpu getcwd getdents getdents64 getegid geteuid getgid getgroups getitimer getpeername getpgid
getpgrp getpid getppid getpriority getrandom getresgid getresuid getrlimit getrusage getsid getsockname getsockopt
gettid gettimeofday getuid getxattr inotify_add_watch inotify_init inotify_init1 inotify_rm_watch io_cancel io_destroy
io_getevents io_pgetevents io_setup io_submit ioprio_get ioprio_set kill landlock_add_rule landlock_create_ruleset
landlock_restrict_self lchown lgetxattr link linkat listen listxattr llistxattr lremovexattr lseek lsetxattr lstat
madvise map_shadow_stack membarrier memfd_create mincore mkdir mkdirat mlock mlock2 mlockall mmap mprotect
mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend mq_unlink mremap mseal msgctl msgget msgrcv msgsnd msync
munlock munlockall munmap name_to_handle_at nanosleep newfstatat pause personality pidfd_open pidfd_send_signal pipe
pipe2 pkey_alloc pkey_free pkey_mprotect poll ppoll prctl pread64 preadv preadv2 prlimit64 process_mrelease
process_vm_readv process_vm_writev pselect6 ptrace pwrite64 pwritev pwritev2 read readahead readlink readlinkat readv
recvfrom recvmmsg recvmsg removexattr rename renameat renameat2 restart_syscall rmdir rseq rt_sigaction rt_sigpending
rt_sigprocmask rt_sigqueueinfo rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo sched_get_priority_max
sched_get_priority_min sched_getaffinity sched_getattr sched_getparam sched_getscheduler sched_rr_get_interval
sched_setaffinity sched_setattr sched_setparam sched_setscheduler sched_yield seccomp select semctl semget semop
semtimedop sendfile sendmmsg sendmsg sendto set_robust_list set_thread_area set_tid_address setfsgid setfsuid setgid
setgroups setitimer setpgid setpriority setregid setresgid setresuid setreuid setrlimit setsid setsockopt setuid
setxattr shmat shmctl shmdt shmget shutdown sigaltstack signalfd signalfd4 splice stat statfs statx symlink symlinkat
sync sync_file_range syncfs sysinfo tee tgkill time timer_create timer_delete timer_getoverrun timer_gettime
timer_settime timerfd_create timerfd_gettime timerfd_settime times tkill truncate umask uname unlink unlinkat utime
utimensat utimes vfork vmsplice wait4 waitid write writev
"""

Rule = dict[str, Any]


@functools.cache
def profile(*, forbid_set_id: bool, shares_kernel: bool) -> str:
    """Returns the profile as JSON. With `forbid_set_id`, no file can be made setuid or setgid."""
    mode_setters = [*confinement.MODE_ARGUMENT, *confinement.FLAGS_ARGUMENT, "openat2"]
    # gVisor denies with EPERM alone, after which glibc does not fall back from clone3. Its kernel is the box's own.
    also_allowed = [] if shares_kernel else ["clone3"]
    unimplemented = [name for name in confinement.UNIMPLEMENTED_SYSCALLS if name not in also_allowed]
    rules = [
        _allow([*_ALWAYS_ALLOWED.split(), *also_allowed]),
        _deny(confinement.DENIED_SYSCALLS),
        _deny(unimplemented, errno=_ENOSYS),  # before version 23, Docker ignores defaultErrnoRet
        _allow(["clone", "unshare"], _bits(0, confinement.CLONE_NEWUSER, 0)),
        _deny(["clone", "unshare"], _bits(0, confinement.CLONE_NEWUSER, confinement.CLONE_NEWUSER)),
        *(_allow(["socket", "socketpair"], _bits(0, 0xFFFFFFFF, family)) for family in confinement.SOCKET_FAMILIES),
        *(_allow(["ioctl"], _bits(1, mask, value)) for mask, value in _all_but(confinement.TERMINAL_IOCTLS)),
        *(_without_set_id() if forbid_set_id else [_allow(mode_setters)]),
    ]
    return json.dumps({"defaultAction": "SCMP_ACT_ERRNO", "defaultErrnoRet": _ENOSYS, "syscalls": rules})


def _without_set_id() -> Iterator[Rule]:
    yield _deny(["openat2"], errno=_ENOSYS)
    for name, mode in confinement.MODE_ARGUMENT.items():
        yield _allow([name], _bits(mode, sum(_SET_ID_BITS), 0))
        yield from (_deny([name], _bits(mode, bit, bit)) for bit in _SET_ID_BITS)
    for name, flags in confinement.FLAGS_ARGUMENT.items():
        yield _allow([name], _bits(flags, sum(confinement.CREATE_FLAGS), 0))
        yield _allow([name], _bits(flags + 1, sum(_SET_ID_BITS), 0))


def _all_but(values: Sequence[int], bit: int = 31, mask: int = 0, prefix: int = 0) -> Iterator[tuple[int, int]]:
    """Yields masks and values that match every 32-bit number but `values`. A rule tests an argument only once."""
    if not values:
        yield mask, prefix
    elif bit >= 0:
        for side in (0, 1 << bit):
            matching = [value for value in values if value & 1 << bit == side]
            yield from _all_but(matching, bit - 1, mask | 1 << bit, prefix | side)


def _bits(argument: int, mask: int, value: int) -> Rule:
    return {"index": argument, "op": "SCMP_CMP_MASKED_EQ", "value": mask, "valueTwo": value}


def _allow(names: Sequence[str], *conditions: Rule) -> Rule:
    return {"names": names, "action": "SCMP_ACT_ALLOW", "args": conditions}


def _deny(names: Sequence[str], *conditions: Rule, errno: int = _EPERM) -> Rule:
    return {"names": names, "action": "SCMP_ACT_ERRNO", "errnoRet": errno, "args": conditions}
