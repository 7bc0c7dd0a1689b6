"""The capabilities and system calls that a box may use. The numbers are Linux's, whatever system the server is on."""

# Enough to be root over the box's own files and processes, and nothing that reaches further into the kernel.
CAPABILITIES = {
    "CHOWN": 0,
    "DAC_OVERRIDE": 1,
    "FOWNER": 3,
    "FSETID": 4,
    "KILL": 5,
    "SETGID": 6,
    "SETUID": 7,
    "SETPCAP": 8,
    "SYS_CHROOT": 18,
}

DENIED_SYSCALLS = (
    *("add_key", "keyctl", "request_key"),
    *("bpf", "perf_event_open", "userfaultfd", "fanotify_init", "syslog"),
    *("mount", "umount2", "pivot_root", "setns", "open_by_handle_at", "quotactl"),
    *("open_tree", "move_mount", "fsopen", "fsconfig", "fsmount", "fspick", "mount_setattr"),
    *("init_module", "finit_module", "delete_module", "kexec_load", "kexec_file_load"),
    *("acct", "swapon", "swapoff", "iopl", "ioperm", "uselib"),
)
# Their arguments are behind a pointer, which a filter cannot follow. Programs fall back on ENOSYS.
UNIMPLEMENTED_SYSCALLS = ("clone3", "io_uring_setup", "io_uring_enter", "io_uring_register")
SOCKET_FAMILIES = (1, 2, 10, 16)  # Unix, IPv4, IPv6 and netlink
TERMINAL_IOCTLS = (0x5412, 0x541C)  # TIOCSTI and TIOCLINUX, which fake input
CLONE_NEWUSER = 0x10000000
SECCOMP_NEW_LISTENER = 8

# A box with `containers` may use these after all.
NESTING_SYSCALLS = ("mount", "umount2", "pivot_root", "setns")
# There, these are missing instead of denied, which makes runc and mount(8) do without. The newer mount calls could
# make a mount that no supervisor sees, or a namespace that lacks the box's mount points.
UNIMPLEMENTED_WHEN_NESTING = (
    *("add_key", "keyctl", "request_key", "setxattrat"),
    *("open_tree", "open_tree_attr", "move_mount", "fsopen", "fsconfig", "fsmount", "fspick", "mount_setattr"),
)
# What `unshare` took up to Linux 7.0. Later ones can make an empty mount namespace, and perhaps more.
UNSHARE_FLAGS = 0x7E070F80
# The flags of `mount`, as a mask and a value, with which the supervisor makes the call.
SUPERVISED_MOUNT_FLAGS = (
    (0x1E3020, 0),  # a new file system: no bind, move, remount or change of propagation
    (0xFFFF3020, 0xC0ED0000),  # the same after the magic number of old programs, which looks like such a change
    (0x1026, 0x1020),  # a remount of a bind that has neither nosuid nor nodev
)
XATTR_SYSCALLS = ("setxattr", "lsetxattr", "fsetxattr")
FILE_CAPABILITY_SIZES = (20, 24)  # the kernel takes no others

# The arguments with which a system call could make a file setuid or setgid.
CREATE_FLAGS = (0o100, 0o20000000)  # O_CREAT and O_TMPFILE
MODE_ARGUMENT = {"chmod": 1, "fchmod": 1, "fchmodat": 2, "fchmodat2": 2, "creat": 1, "mknod": 1, "mknodat": 2}
FLAGS_ARGUMENT = {"open": 1, "openat": 2}
