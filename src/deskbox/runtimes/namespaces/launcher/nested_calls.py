"""The calls that the supervisor makes for a box with `containers`, because a filter cannot read their arguments.

Left to the box, each would undo a guarantee:

- An overlay copies a file to its upper folder with its setuid bit, so that folder must not be one of the host's.
- A cgroup's files belong to the server's user, who may be the box's root, so a new mount of them would lift the limits.
- A file capability in a folder of root's holds on the host.
- `openat2` can create a setuid file.
"""

import contextlib
import errno
import fcntl
import os
import stat
import struct
import termios
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ....guest.shared import mount_calls
from ....guest.shared.locations import ENGINE_STORE
from . import kernel

_FILE_SYSTEMS = ("tmpfs", "ramfs", "devpts", "mqueue", "overlay", "proc", "sysfs")
_PLAIN_OVERLAY_OPTIONS = ("index", "metacopy", "nfs_export", "redirect_dir", "userxattr", "uuid", "volatile", "xino")
_MS_REMOUNT = 32
_LOOKUP_FLAGS = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW | os.O_CLOEXEC
_OPEN_HOW = struct.Struct("=3Q")
_DEV_TTY, _UNLOCK_PTY, _OPEN_PTY_PEER = (5, 0), 0x40045431, 0x5441


class Caller(NamedTuple):
    """The process that made the call. Until `enter`, the current folder is its folder in /proc."""

    locate: Callable[[dict[str, int]], tuple[int, bytes]]
    become: Callable[[], None]
    give: Callable[[int, int], int]
    own_fds: int
    """This process's /proc/self/fd."""
    store: list[int] | None
    """The device and inode of the engine's store."""

    def text(self, address: int) -> str:
        return os.fsdecode(self.locate({"path": address})[1]) if address else ""

    def read(self, address: int, size: int) -> bytes:
        return os.pread(os.open("mem", os.O_RDONLY), size, address).ljust(size, b"\0")

    def enter(self) -> None:
        """Takes the caller's rights and namespaces, on which the content of /proc, /sys and new mounts depends."""
        for name in ("net", "ipc", "uts", "pid"):
            mount_calls.setns(os.open(f"ns/{name}", os.O_RDONLY))
        self.become()
        kernel.forbid_tracing()


def make(name: str, values: list[int], caller: Caller) -> int:
    """Makes the call with the caller's rights, from one copy of its arguments. Raises OSError if it fails."""
    if name == "openat2":
        return _look_up(caller, *values[:3])
    if name == "mount":
        _mount(caller, *values[:5])
    else:
        _set_xattr(caller, name, *values[:5])
    return 0


def _look_up(caller: Caller, folder: int, path_at: int, how_at: int) -> int:
    """Does bubblewrap's `openat2`, which it cannot do without. Other programs can, and are better off that way."""
    flags, _, resolve = _OPEN_HOW.unpack(caller.read(how_at, _OPEN_HOW.size))
    if Path("comm").read_bytes() != b"bwrap\n" or flags & ~_LOOKUP_FLAGS:
        raise OSError(errno.ENOSYS, "")
    start, path = caller.locate({"fd": folder})[0], os.fsencode(caller.text(path_at))
    caller.enter()
    fd = kernel.openat2(start, path, flags | os.O_PATH, resolve)
    if flags & os.O_PATH:
        with contextlib.suppress(OSError):  # most kernels hand over only a file that is really open
            return caller.give(fd, flags)
    info = os.fstat(fd)
    if stat.S_ISCHR(info.st_mode) and info.st_rdev == os.makedev(*_DEV_TTY):
        _take_terminal(kernel.openat2(start, os.path.dirname(path) + b"/ptmx", os.O_RDWR, resolve))
    return caller.give(os.open(str(fd), os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=caller.own_fds), flags)


def _take_terminal(master: int) -> None:
    """Gives this process a controlling terminal, without which /dev/tty does not open."""
    os.setsid()
    fcntl.ioctl(master, _UNLOCK_PTY, bytes(4))
    fcntl.ioctl(fcntl.ioctl(master, _OPEN_PTY_PEER, os.O_RDWR), termios.TIOCSCTTY, 0)


def _set_xattr(caller: Caller, call: str, file: int, name_at: int, value_at: int, size: int, flags: int) -> None:
    """Succeeds without setting a file capability, which has no effect in a box, and which image layers have."""
    if (name := caller.text(name_at)) == "security.capability":
        return
    start, path = caller.locate({"fd" if call == "fsetxattr" else "path": file})
    value = caller.read(value_at, size)
    caller.enter()
    fd = os.open(path, os.O_PATH | (os.O_NOFOLLOW if call == "lsetxattr" else 0), dir_fd=start) if path else start
    os.chdir(caller.own_fds)
    os.setxattr(str(fd), name, value, flags & 0x7FFFFFFF)


def _mount(caller: Caller, source_at: int, target_at: int, kind_at: int, flags: int, options_at: int) -> None:
    source, kind, options = map(caller.text, (source_at, kind_at, options_at))
    if not (flags & _MS_REMOUNT or kind in _FILE_SYSTEMS):
        raise PermissionError
    start, path = caller.locate({"path": target_at})
    root, cwd, namespace = os.open("root", os.O_PATH), os.open("cwd", os.O_PATH), os.open("ns/mnt", os.O_RDONLY)
    caller.enter()
    mount_calls.setns(namespace)
    os.chdir(root)
    os.chroot(".")
    target = os.open(path, os.O_PATH, dir_fd=start) if path else start
    if kind == "proc" and not flags & _MS_REMOUNT:
        os.chdir(target)
        _in_child(lambda: kernel.mount(source, ".", kind, flags, options))
        return
    if flags & _MS_REMOUNT:
        # The box's mounts are locked as nosuid and nodev. Older engines leave those out to make a bind read-only.
        flags |= os.fstatvfs(target).f_flag & (kernel.MS_NOSUID | kernel.MS_NODEV)
    elif kind == "overlay":
        os.chdir(cwd)
        options = ",".join(_overlay_option(option, caller) for option in options.split(",") if option)
    elif kind == "sysfs":  # a privileged container asks for a writable one, and would not start without any
        flags |= kernel.MS_RDONLY
    os.chdir(caller.own_fds)  # where each descriptor's number is a path that the box cannot redirect
    kernel.mount(source, str(target), kind, flags, options)


def _overlay_option(option: str, caller: Caller) -> str:
    """Returns the option with each folder replaced by a descriptor of it."""
    key, _, value = option.partition("=")
    if key == "lowerdir":
        return f"{key}={':'.join(str(os.open(folder, os.O_PATH)) for folder in value.split(':'))}"
    if key in ("upperdir", "workdir"):
        return f"{key}={_open_in_store(value, caller)}"
    if key not in _PLAIN_OVERLAY_OPTIONS or not all(each.isalpha() for each in value):
        raise OSError(errno.EINVAL, "")
    return option


def _open_in_store(folder: str, caller: Caller) -> int:
    path = os.readlink(str(os.open(folder, os.O_PATH)), dir_fd=caller.own_fds)
    if not path.startswith(f"{ENGINE_STORE}/"):
        raise PermissionError
    store = os.open(ENGINE_STORE, os.O_PATH)
    info = os.fstat(store)
    if [info.st_dev, info.st_ino] != caller.store:
        raise PermissionError
    return kernel.open_beneath(store, path.removeprefix(f"{ENGINE_STORE}/"), os.O_PATH, same_mount=True)


def _in_child(work: Callable[[], None]) -> None:
    """Only a new process is in the pid namespace that this one has chosen. The box sees it, so it holds no file."""
    pid = os.fork()
    if pid == 0:
        status = errno.EPERM
        try:
            os.closerange(0, os.sysconf("SC_OPEN_MAX"))
            work()
            status = 0
        except OSError as error:
            status = error.errno or status
        finally:
            os._exit(status)
    if status := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]):
        raise OSError(status if status > 0 else errno.EINTR, "")
