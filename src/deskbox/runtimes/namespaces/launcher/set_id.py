"""The supervisor that keeps setuid and setgid files out of the host's folders, without failing the calls that ask.

A seccomp filter hands each such call to it, and it makes the call itself, without the bits. It runs outside the boxes,
because whoever holds a filter's listener can let a call through. If it dies, those calls fail with ENOSYS.
"""

import contextlib
import errno
import fcntl
import functools
import json
import os
import re
import select
import signal
import socket
import stat
import struct
import sys
import traceback
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from ....base import workers
from ....guest.shared import mount_calls
from . import kernel, nested_calls

_RECEIVE, _SEND, _IS_PENDING, _ADD_FD = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_NOTIFICATION, _RESPONSE, _NEW_FD = struct.Struct("=QI4xi4x8x6Q"), struct.Struct("=QqiI"), struct.Struct("=Q4I")
_SET_ID = stat.S_ISUID | stat.S_ISGID
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH = -100, 0x100, 0x1000
_MAX_PATH, _LET_THROUGH = 4096, 1
_OWN_FD = re.compile(rb"/proc/(?:self|thread-self)/fd/(\d+)(?:/+|$)")
_ARGUMENTS = {
    "chmod": ("path", "mode"),
    "fchmod": ("fd", "mode"),
    "fchmodat": ("fd", "path", "mode"),
    "fchmodat2": ("fd", "path", "mode", "flags"),
    "creat": ("path", "mode"),
    "open": ("path", "flags", "mode"),
    "openat": ("fd", "path", "flags", "mode"),
    "mknod": ("path", "mode"),
    "mknodat": ("fd", "path", "mode"),
}

_supervisor: socket.socket | None = None


class _Box(NamedTuple):
    listener: int
    user_namespace: int
    names: dict[str, str]
    """The system calls' names, by their numbers."""
    cgroups: list[str]
    store: list[int] | None
    filters: int
    """How many seccomp filters bubblewrap has. It adds another before anything of the box's runs."""


def ensure_supervisor() -> None:
    """Forks the supervisor unless it is running. It ends when the launcher has, and the last of its boxes too."""
    global _supervisor
    if _supervisor and not select.select([_supervisor], [], [], 0)[0]:
        return
    _supervisor, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        if os.fork() == 0:
            try:
                os.setsid()
                os.closerange(3, theirs.fileno())
                os.closerange(theirs.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
                _supervise(theirs)
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(0)


def install_filter(settings: dict[str, Any]) -> None:
    """Puts this process, which is about to become a box, under the filter, and hands its listener to the supervisor."""
    assert _supervisor is not None
    fds = [kernel.install_notifying_filter(bytes.fromhex(settings["filter"])), os.open("/proc/self/ns/user", 0)]
    message = [settings["names"], settings["cgroups"], settings.get("store"), _count_filters(os.getpid())]
    socket.send_fds(_supervisor, [json.dumps(message).encode()], fds)
    for fd in fds:
        os.close(fd)


def _supervise(launcher: socket.socket) -> None:
    workers.allow_many_descriptors()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    poll = select.epoll()
    poll.register(launcher, select.EPOLLIN)
    # By what each is waiting for: its listener, or the pidfd of its one handler.
    boxes: dict[int, _Box] = {}
    while boxes or launcher.fileno() >= 0:
        ((fd, events),) = poll.poll(maxevents=1)
        if fd == launcher.fileno():
            message, fds, _, _ = socket.recv_fds(launcher, 1 << 16, 2)
            if not message:
                launcher.close()
                continue
            fd, box = fds[0], _Box(fds[0], fds[1], *json.loads(message))
        else:
            poll.unregister(fd)
            box = boxes.pop(fd)
            if fd != box.listener:
                os.waitid(os.P_PIDFD, fd, os.WEXITED)
                os.close(fd)
                fd = box.listener
            elif events & select.EPOLLIN:
                fd = _start_handler(box)
            else:  # the box's last process has ended
                os.close(box.listener)
                os.close(box.user_namespace)
                continue
        boxes[fd] = box
        poll.register(fd, select.EPOLLIN)


def _start_handler(box: _Box) -> int:
    """Takes the box's next call, and returns the descriptor to wait for."""
    notification = bytearray(_NOTIFICATION.size)
    try:
        fcntl.ioctl(box.listener, _RECEIVE, notification)
    except OSError:  # a signal has interrupted the call, which will be made again
        return box.listener
    call_id, pid, number, *values = _NOTIFICATION.unpack(notification)
    try:
        if box.store and _count_filters(pid) == box.filters:  # making bubblewrap's many calls would slow the start
            fcntl.ioctl(box.listener, _SEND, _RESPONSE.pack(call_id, 0, 0, _LET_THROUGH))
            return box.listener
        handler = os.fork()
    except OSError as error:
        _respond(box.listener, call_id, -(error.errno or errno.EAGAIN))
        return box.listener
    if handler == 0:
        _handle(box, call_id, pid, box.names[str(number)], values)
    return os.pidfd_open(handler)


def _count_filters(pid: int) -> int:
    return int(Path(f"/proc/{pid}/status").read_bytes().rpartition(b"\nSeccomp_filters:")[2].split()[0])


def _handle(box: _Box, call_id: int, pid: int, name: str, values: list[int]) -> NoReturn:
    result = -errno.EPERM
    try:
        for join_file in box.cgroups:  # so that a flood of these calls counts against the box's own limits
            Path(join_file).write_text("0")
        own_fds, caller = os.open("/proc/self/fd", os.O_PATH), os.open(f"/proc/{pid}", os.O_PATH)
        fcntl.ioctl(box.listener, _IS_PENDING, struct.pack("=Q", call_id))  # so the pid has not been reused
        mount_calls.setns(box.user_namespace)
        os.chdir(caller)
        if name not in _ARGUMENTS:
            give = functools.partial(_give, box.listener, call_id)
            result = nested_calls.make(
                name, values, nested_calls.Caller(_locate, _become_caller, give, own_fds, box.store)
            )
            sys.exit()  # to `finally`
        arguments = dict(zip(_ARGUMENTS[name], values, strict=False))
        start, path = _locate(arguments)
        _become_caller()
        mode, flags = arguments["mode"] & 0xFFFF, arguments.get("flags", 0) & 0x7FFFFFFF
        if "chmod" in name:
            _chmod(start, path, mode, flags | (_AT_EMPTY_PATH if name == "fchmod" else 0), own_fds)
            result = 0
        elif "mknod" in name:
            if stat.S_ISCHR(mode) or stat.S_ISBLK(mode):
                raise PermissionError
            os.mknod(path, mode & ~_SET_ID, dir_fd=start)
            result = 0
        else:
            fd = _create(start, path, mode, os.O_CREAT | os.O_WRONLY if name == "creat" else flags)
            result = _give(box.listener, call_id, fd, flags)
    except OSError as error:
        result = -(error.errno or errno.EPERM)
    finally:
        _respond(box.listener, call_id, result)
        os._exit(0)


def _locate(arguments: dict[str, int]) -> tuple[int, bytes]:
    """Returns where the call's path starts, and that path. The current folder is the caller's in /proc."""
    (fd,), path = struct.unpack("=i", struct.pack("=I", arguments.get("fd", _AT_FDCWD) & 0xFFFFFFFF)), b""
    if "path" in arguments:
        try:
            path, ending, _ = os.pread(os.open("mem", os.O_RDONLY), _MAX_PATH, arguments["path"]).partition(b"\0")
        except (OSError, OverflowError):
            raise OSError(errno.EFAULT, "") from None
        if not ending:
            raise OSError(errno.ENAMETOOLONG, "")
    # The C library changes the mode of an O_PATH descriptor through such a path, where `self` would be this process.
    if own := _OWN_FD.match(path):
        fd, path = int(own[1]), path[own.end() :]
        arguments["flags"] = arguments.get("flags", 0) | (0 if path else _AT_EMPTY_PATH)
    try:
        return os.open("cwd" if fd == _AT_FDCWD or path.startswith(b"/") else f"fd/{fd}", os.O_PATH), path
    except FileNotFoundError:
        raise OSError(errno.EBADF, "") from None


def _become_caller() -> None:
    """Takes the caller's ids, user namespace, root folder and capabilities, and so has no right that it lacks."""
    status = {
        key: rest.split()
        for key, _, rest in (line.partition(b":") for line in Path("status").read_bytes().split(b"\n"))
    }
    root, namespace = os.open("root", os.O_PATH), os.open("ns/user", os.O_RDONLY)
    is_nested = os.fstat(namespace).st_ino != os.stat("/proc/self/ns/user").st_ino
    may_set_groups = Path("/proc/self/setgroups").read_text().strip() == "allow"
    kernel.keep_capabilities_across_setuid()
    if may_set_groups:
        os.setgroups(list(map(int, status[b"Groups"])))
    os.setresgid(*[int(status[b"Gid"][3])] * 3)
    os.setresuid(*[int(status[b"Uid"][3])] * 3)
    if is_nested:
        mount_calls.setns(namespace)
    os.chdir(root)
    os.chroot(".")
    os.umask(int(status[b"Umask"][0], 8))
    kernel.set_capabilities([number for number in range(64) if int(status[b"CapEff"][0], 16) >> number & 1])


def _chmod(start: int, path: bytes, mode: int, flags: int, own_fds: int) -> None:
    no_follow = os.O_NOFOLLOW if flags & _AT_SYMLINK_NOFOLLOW else 0
    fd = start if flags & _AT_EMPTY_PATH and not path else os.open(path, os.O_PATH | no_follow, dir_fd=start)
    kind = os.fstat(fd).st_mode
    if stat.S_ISLNK(kind):
        raise OSError(errno.EOPNOTSUPP, "")
    # On a folder the bits run nothing: setgid only passes its group on.
    os.chmod(str(fd), stat.S_IMODE(mode) & ~(0 if stat.S_ISDIR(kind) else _SET_ID), dir_fd=own_fds)


def _create(start: int, path: bytes, mode: int, flags: int) -> int:
    """Creates a file. One that exists is not opened, as a file of /proc or /dev would be this process's view of it."""
    if flags & os.O_PATH:
        raise PermissionError
    try:
        return os.open(path, flags | (os.O_EXCL if flags & os.O_CREAT else 0), mode & ~_SET_ID, dir_fd=start)
    except FileExistsError:
        if flags & os.O_EXCL:
            raise
        raise PermissionError from None


def _give(listener: int, call_id: int, fd: int, flags: int) -> int:
    """Copies a descriptor into the caller, and returns its number there."""
    return int(fcntl.ioctl(listener, _ADD_FD, bytearray(_NEW_FD.pack(call_id, 0, fd, 0, flags & os.O_CLOEXEC))))


def _respond(listener: int, call_id: int, result: int) -> None:
    with contextlib.suppress(OSError):  # the caller has been killed
        fcntl.ioctl(listener, _SEND, _RESPONSE.pack(call_id, max(result, 0), min(result, 0), 0))
