"""The `posix.*` requests: single system calls on files, for SFTP. Unlike `file.*`, they write in place."""

from __future__ import annotations

import errno
import os

from ..core import jobs, loop
from ..shared import names, protocol

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..core.connection import Call, Fields
    from ..shared import requests

_MAX_UINT32 = (1 << 32) - 1


class _OpenFile:
    def __init__(self, fd: int) -> None:
        self.fd, self.written = fd, 0


_open_files: dict[str, _OpenFile] = {}


def _get(file_id: str) -> _OpenFile:
    if file_id not in _open_files:
        raise OSError(errno.EBADF, os.strerror(errno.EBADF))
    return _open_files[file_id]


def _target(args: requests.FileRef) -> int | str:
    return _get(args["id"]).fd if args["id"] else names.parse(args["path"])


async def hold_open(call: Call, args: requests.PosixOpen) -> Fields:
    """Sends one byte once the file is open, and keeps it so until the request's stream ends or is cancelled."""
    # Without O_NONBLOCK, a named pipe would hang the whole guest.
    flags = os.O_NONBLOCK | os.O_NOCTTY | sum(getattr(os, name) for name in args["flags"])
    while args["id"] not in _open_files:
        try:
            _open_files[args["id"]] = _OpenFile(os.open(names.parse(args["path"]), flags, args["mode"]))
        except BlockingIOError:  # an edit holds a lease on it
            await loop.sleep(0.005)
    try:
        await call.send(b"\0")
        await call.receive()
    finally:
        file = _open_files.pop(args["id"])
        os.close(file.fd)
    return {"bytes": file.written}


async def read(call: Call, args: requests.PosixRead) -> Fields:
    call.blob = os.pread(_get(args["id"]).fd, min(args["length"], protocol.WINDOW), args["offset"])
    return {}


async def write(call: Call, args: requests.PosixWrite) -> Fields:
    offset = args["offset"]
    while data := memoryview(await call.receive()):
        file = _get(args["id"])
        while data:
            size = os.pwrite(file.fd, data, offset)
            data, offset, file.written = data[size:], offset + size, file.written + size
    return {}


async def sync(call: Call, args: requests.ById) -> Fields:
    fd = _get(args["id"]).fd

    def work() -> Fields:
        os.fsync(fd)
        return {}

    return await jobs.run(work, keep=fd)


async def stat(call: Call, args: requests.FileRef) -> Fields:
    return _describe(os.stat(_target(args), follow_symlinks=args["follow"]))


def _describe(info: os.stat_result) -> Fields:
    atime, mtime = (min(max(int(time), 0), _MAX_UINT32) for time in (info.st_atime, info.st_mtime))
    owner = {"uid": info.st_uid, "gid": info.st_gid, "permissions": info.st_mode}
    return {"size": info.st_size, "atime": atime, "mtime": mtime, "nlink": info.st_nlink, **owner}


async def statvfs(call: Call, args: requests.FileRef) -> Fields:
    """Returns the fields in the order of OpenSSH's statvfs extension, which knows two flags."""
    info = os.statvfs(_target(args))
    return {"values": [*info[:8], info.f_fsid, info.f_flag & (os.ST_RDONLY | os.ST_NOSUID), info.f_namemax]}


async def set_attributes(call: Call, args: requests.PosixAttributes) -> Fields:
    target, follow = _target(args), args["follow"] or not os.path.islink(_target(args))
    if not follow and (args["size"], args["mode"]) != (None, None):
        raise OSError(errno.EINVAL, "A symlink has no size or mode to set")
    if args["size"] is not None:
        os.truncate(target, args["size"])
    if owner := args["owner"]:
        os.chown(target, owner[0], owner[1], follow_symlinks=follow)
    if args["mode"] is not None:
        os.chmod(target, args["mode"])
    if times := args["times"]:
        os.utime(target, (times[0], times[1]), follow_symlinks=follow)
    return {}


async def realpath(call: Call, args: requests.FileRef) -> Fields:
    return {"path": names.spell(os.path.realpath(names.parse(args["path"])))}


async def readlink(call: Call, args: requests.FileRef) -> Fields:
    return {"path": names.spell(os.readlink(names.parse(args["path"])))}


async def list_folder(call: Call, args: requests.FileRef) -> Fields:
    path = names.parse(args["path"])

    def work(fd: int) -> Fields:
        with open(fd, "wb", protocol.CHUNK // 4, closefd=False) as stream:
            for name in (".", "..", *os.listdir(path)):
                try:
                    entry = {"name": names.spell(name), **_describe(os.lstat(os.path.join(path, name)))}
                except FileNotFoundError:
                    continue
                stream.write(protocol.frame(protocol.DATA, 0, protocol.pack_message(entry)))
        return {}

    return await jobs.run_sending(call, work)


async def change(call: Call, args: requests.PosixChange) -> Fields:
    path, to = names.parse(args["path"]), names.parse(args["to"] or "")
    match args["change"]:
        case "mkdir":
            os.mkdir(path, args["mode"])
        case "rmdir":
            os.rmdir(path)
        case "unlink":
            os.unlink(path)
        case "rename" if os.path.lexists(to):
            raise OSError(errno.EEXIST, os.strerror(errno.EEXIST))
        case "rename" | "replace":
            os.rename(path, to)
        case "symlink":
            os.symlink(to, path)
        case "link":
            os.link(to, path)
    return {}
