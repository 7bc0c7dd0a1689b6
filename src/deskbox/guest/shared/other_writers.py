"""What Linux offers against programs that write a file and know nothing of our locks: leases, and atomic exchange."""

import contextlib
import ctypes
import errno
import fcntl
import os
import signal
import sys
from collections.abc import Callable

from .staging import UnnamedFile

_NO_REPLACE, _EXCHANGE = 1, 2
_CURRENT_FOLDER = -100

_libc = ctypes.CDLL(None, use_errno=True)


class ContendedError(Exception):
    """Another program is using the file, or has just changed it. Nothing was written."""


class InUseError(ContendedError):
    """Another program has the file open."""


def take_lease(fd: int, folder: str, dir_fd: int | None = None, *, exclusive: bool = False) -> bool:
    """Makes whoever opens the file for writing wait until `fd` is closed. Returns False where there are no leases.

    Raises InUseError if the file is open for writing already or, with `exclusive`, is open at all.
    """
    try:
        return _set_lease(fd, exclusive)
    except BlockingIOError:
        if not _grants_leases(folder, dir_fd):
            return False
    raise InUseError("another program has it open" if exclusive else "another program has it open for writing")


def _grants_leases(folder: str, dir_fd: int | None) -> bool:
    """NFS and SMB refuse a lease as if the file were open. A file that nobody else can have open tells them apart."""
    try:
        with UnnamedFile(folder, dir_fd) as probe:
            return _set_lease(probe.fd, exclusive=True)
    except OSError as error:
        return not isinstance(error, BlockingIOError)


def _set_lease(fd: int, exclusive: bool) -> bool:
    if sys.platform != "linux":
        return False

    def set_lease() -> None:
        fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)  # it is ignored, whereas the default, SIGIO, would kill us
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_WRLCK if exclusive else fcntl.F_RDLCK)

    try:
        try:
            set_lease()
        except PermissionError:  # a container's root lacks CAP_LEASE, but may act as the file's owner
            own_id = _libc.setfsuid(os.fstat(fd).st_uid)
            try:
                set_lease()
            finally:
                _libc.setfsuid(own_id)
    except BlockingIOError:
        raise
    except OSError:
        return False
    return True


def is_awaited(fd: int) -> bool:
    """Returns whether a writer is waiting for this lease. It will write to this file, whatever has its name by then."""
    return sys.platform == "linux" and fcntl.fcntl(fd, fcntl.F_GETLEASE) == fcntl.F_UNLCK


def replace_if(
    is_unchanged: Callable[[os.stat_result], bool],
    new: str,
    path: str,
    new_dir_fd: int | None = None,
    dir_fd: int | None = None,
) -> bool:
    """Exchanges the file at `path` with `new`. Returns False if the file system cannot.

    The file is examined again once it is out of other programs' reach. If it has changed, it is put back and
    ContendedError is raised.
    """

    def exchange() -> bool:
        # In this order a watcher's last event for `path` is that it arrived, not that it left.
        return _rename(dir_fd, path, new_dir_fd, new, _EXCHANGE)

    def at_new() -> os.stat_result:
        return os.lstat(new, dir_fd=new_dir_fd)

    if is_unchanged(os.lstat(path, dir_fd=dir_fd)):
        put_in = at_new()
        if not exchange():
            return False
        if is_unchanged(taken_out := at_new()):
            return True
        # If what comes out is not what we put in, yet another save has landed, and that one is the newest.
        while exchange() and not os.path.samestat(at_new(), put_in):
            put_in, taken_out = taken_out, at_new()
    raise ContendedError("another program keeps changing it")


def rename_to_free_name(source: str, target: str, source_dir_fd: int, target_dir_fd: int) -> None:
    """Renames a file, and raises FileExistsError if `target` exists."""
    if not _rename(source_dir_fd, source, target_dir_fd, target, _NO_REPLACE):
        with contextlib.suppress(FileNotFoundError):
            os.lstat(target, dir_fd=target_dir_fd)
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
        os.rename(source, target, src_dir_fd=source_dir_fd, dst_dir_fd=target_dir_fd)


def _rename(source_dir_fd: int | None, source: str, target_dir_fd: int | None, target: str, flag: int) -> bool:
    """Calls renameat2(). Returns False if the C library or the file system lacks it."""
    if not hasattr(_libc, "renameat2"):
        return False
    folders = [_CURRENT_FOLDER if fd is None else fd for fd in (source_dir_fd, target_dir_fd)]
    if _libc.renameat2(folders[0], os.fsencode(source), folders[1], os.fsencode(target), flag) == 0:
        return True
    if (number := ctypes.get_errno()) in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
        return False
    raise OSError(number, os.strerror(number))
