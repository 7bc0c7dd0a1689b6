"""SFTP. asyncssh speaks the protocol, and the guest makes each system call, so an image needs no sftp-server."""

import asyncio
import contextlib
import dataclasses
import os
import posixpath
import secrets
import sys
import weakref
from collections.abc import AsyncIterator, Iterator
from typing import Annotated, Literal, TypeVar, cast

import asyncssh
from asyncssh import SFTPAttrs, SFTPName, SFTPVFSAttrs
from asyncssh.sftp import run_sftp_server
from pydantic import Field

from ...base.errors import DeskboxError
from ...box.audit import Audit, Event, Unaudited
from ...box.requests import Reply, call, checked_stream, open_request
from ...guest.shared import names, requests
from ...guest.shared.protocol import GuestError
from ...guest.shared.requests import FileRef, Request
from ...transport import Channel
from ..files.filesystem import MAX_ENTRIES
from ..files.paths import Scope
from .wire import Wire

_PROTOCOL_VERSION = 3
# Each open file is an open request to the guest, and a box has a limit on those.
_MAX_OPEN_FILES = 256
# An open folder holds its whole listing in the server's memory.
_MAX_OPEN_FOLDERS, _MAX_LISTING_BYTES, _BYTES_PER_ENTRY = 256, 64 << 20, 1024
_OPEN_FLAGS = {
    asyncssh.FXF_APPEND: "O_APPEND",
    asyncssh.FXF_CREAT: "O_CREAT",
    asyncssh.FXF_TRUNC: "O_TRUNC",
    asyncssh.FXF_EXCL: "O_EXCL",
}
_PERMISSION_BITS = 0o7777
_FILE_ERRORS = ("is_directory", "not_directory", "not_empty", "exists", "invalid", "failed")
_STATUSES = {
    "not_found": asyncssh.FX_NO_SUCH_FILE,
    "permission_denied": asyncssh.FX_PERMISSION_DENIED,
    "person_in_control": asyncssh.FX_PERMISSION_DENIED,
}
_COVERED = Unaudited("the event of the open file covers it")

_Model = TypeVar("_Model", bound=Reply)
_UInt32 = Annotated[int, Field(ge=0, lt=1 << 32)]
_UInt64 = Annotated[int, Field(ge=0, lt=1 << 64)]


class _Status(Reply):
    size: _UInt64
    uid: _UInt32
    gid: _UInt32
    permissions: _UInt32
    atime: _UInt32
    mtime: _UInt32
    nlink: _UInt32

    def attributes(self) -> SFTPAttrs:
        return SFTPAttrs(**self.model_dump(include=set(_Status.model_fields)))


class _Entry(_Status):
    # A client writes to this name below its own folder.
    name: Annotated[str, Field(pattern=r"^[^/\x00]+$", max_length=4096)]


class _Path(Reply):
    path: str


class _FileSystem(Reply):
    values: Annotated[list[_UInt64], Field(min_length=11, max_length=11)]


@dataclasses.dataclass(eq=False)
class _OpenFile:
    id: str
    path: str
    is_writable: bool
    channel: Channel
    request: contextlib.AsyncExitStack

    def seek(self, offset: int, whence: int) -> int:
        """Reports no holes. asyncssh calls this for a client that asks where a sparse file has data."""
        return offset if whence == os.SEEK_DATA else sys.maxsize


@dataclasses.dataclass(eq=False)
class _OpenFolder:
    listing_bytes: int = 0


class _OpenFolders:
    """A connection's open folders. asyncssh closes one by dropping its iterator, so the references are weak."""

    def __init__(self) -> None:
        self.listing_lock = asyncio.Lock()
        self._folders = weakref.WeakSet[_OpenFolder]()

    def open(self) -> _OpenFolder:
        if len(self._folders) >= _MAX_OPEN_FOLDERS:
            raise asyncssh.SFTPFailure(f"This connection has {_MAX_OPEN_FOLDERS} folders open. Close some.")
        self._folders.add(folder := _OpenFolder())
        return folder

    def reserve(self, folder: _OpenFolder, entries: list[_Entry]) -> None:
        """The largest listing does not count, so that a client can walk the subfolders of any folder."""
        size = sum(_BYTES_PER_ENTRY + len(entry.name) for entry in entries)
        sizes = [size, *(each.listing_bytes for each in self._folders)]
        if sum(sizes) - max(sizes) > _MAX_LISTING_BYTES:
            entries.clear()  # the error's traceback would keep them
            raise asyncssh.SFTPFailure("This connection's open folders have too many entries. Close some.")
        folder.listing_bytes = size


_OPEN_FOLDERS = weakref.WeakKeyDictionary[Wire, _OpenFolders]()


async def serve(
    scope: Scope, home: str, wire: Wire, stdin: asyncssh.SSHReader[bytes], stdout: asyncssh.SSHWriter[bytes]
) -> None:
    files = BoxFiles(scope, home, wire, cast(asyncssh.SSHServerChannel[bytes], stdout.channel))
    try:
        await run_sftp_server(files, stdin, stdout, _PROTOCOL_VERSION)
    finally:
        await files.close_all()


class BoxFiles(asyncssh.SFTPServer):
    """The base class works on this machine's files. Every operation is replaced, and `map_path` stops any other."""

    def __init__(self, scope: Scope, home: str, wire: Wire, channel: asyncssh.SSHServerChannel[bytes]) -> None:
        super().__init__(channel)
        self._box, self._user, self._home, self._wire = scope.box, scope.user, home, wire
        self._open_files: set[_OpenFile] = set()
        self._open_folders = _OPEN_FOLDERS.setdefault(wire, _OpenFolders())

    def map_path(self, path: bytes) -> bytes:
        raise asyncssh.SFTPOpUnsupported("Deskbox does not offer this operation.")

    def format_user(self, uid: int | None) -> str:
        return str(uid)

    def format_group(self, gid: int | None) -> str:
        return str(gid)

    def exit(self) -> None:
        self.channel.exit(0)  # without a status, scp reports a failure

    # Open files

    async def open(self, path: bytes, pflags: int, attrs: SFTPAttrs) -> _OpenFile:
        if len(self._open_files) >= _MAX_OPEN_FILES:
            raise asyncssh.SFTPFailure(f"This session has {_MAX_OPEN_FILES} files open. Close some.")
        flags = [name for bit, name in _OPEN_FLAGS.items() if pflags & bit]
        if pflags & asyncssh.FXF_WRITE:
            flags.append("O_RDWR" if pflags & asyncssh.FXF_READ else "O_WRONLY")
        file_id, full_path, stack = secrets.token_hex(8), self._absolute(path), contextlib.AsyncExitStack()
        request = requests.POSIX_OPEN(
            id=file_id, path=full_path, flags=flags, mode=_mode(attrs, 0o666), user=self._user
        )
        # The request lasts until the file is closed, so checkpoints count all of its writes as the box's work.
        audit = Event("file", "write", path=full_path) if flags else Unaudited("it only reads")
        with _as_status():
            async with stack:
                channel = await stack.enter_async_context(
                    open_request(self._box, request, audit=audit, explain=_explain)
                )
                await channel.receive()
                file = _OpenFile(file_id, full_path, bool(flags), channel, stack.pop_all())
        self._open_files.add(file)
        return file

    async def close(self, file_obj: object) -> None:
        file = _open_file(file_obj)
        self._open_files.discard(file)
        with _as_status():
            async with file.request:
                file.channel.end()
                await file.channel.result()

    async def close_all(self) -> None:
        for file in list(self._open_files):
            with contextlib.suppress(asyncssh.SFTPError):
                await self.close(file)

    async def read(self, file_obj: object, offset: int, size: int) -> bytes:
        await self._wire.drain()
        request = requests.POSIX_READ(id=_open_file(file_obj).id, offset=offset, length=size)
        with _as_status():
            async with open_request(self._box, request, explain=_explain) as channel:
                return (await channel.result())[1][:size]

    async def write(self, file_obj: object, offset: int, data: bytes) -> int:
        await self._call(requests.POSIX_WRITE(id=_open_file(file_obj).id, offset=offset), Reply, _COVERED, data)
        return len(data)

    async def fsync(self, file_obj: object) -> None:
        await self._call(requests.POSIX_SYNC(id=_open_file(file_obj).id), Reply)

    # Attributes

    async def stat(self, path: bytes) -> SFTPAttrs:
        return await self._stat(self._by_path(path))

    async def lstat(self, path: bytes) -> SFTPAttrs:
        return await self._stat(self._by_path(path, follow=False))

    async def fstat(self, file_obj: object) -> SFTPAttrs:
        return await self._stat(self._by_handle(file_obj))

    async def _stat(self, file: FileRef) -> SFTPAttrs:
        return (await self._call(requests.POSIX_STAT(**file), _Status)).attributes()

    async def setstat(self, path: bytes, attrs: SFTPAttrs) -> None:
        await self._set_attributes(self._by_path(path), attrs)

    async def lsetstat(self, path: bytes, attrs: SFTPAttrs) -> None:
        await self._set_attributes(self._by_path(path, follow=False), attrs)

    async def fsetstat(self, file_obj: object, attrs: SFTPAttrs) -> None:
        await self._set_attributes(self._by_handle(file_obj), attrs, is_covered=_open_file(file_obj).is_writable)

    async def _set_attributes(self, file: FileRef, attrs: SFTPAttrs, *, is_covered: bool = False) -> None:
        request = requests.POSIX_SET_ATTRIBUTES(
            **file,
            size=attrs.size,
            owner=None if attrs.uid is None or attrs.gid is None else (attrs.uid, attrs.gid),
            mode=None if attrs.permissions is None else attrs.permissions & _PERMISSION_BITS,
            times=None if attrs.atime is None or attrs.mtime is None else (attrs.atime, attrs.mtime),
        )
        await self._call(request, Reply, _COVERED if is_covered else Event("file", "attributes", path=file["path"]))

    async def statvfs(self, path: bytes) -> SFTPVFSAttrs:
        return await self._statvfs(self._by_path(path))

    async def fstatvfs(self, file_obj: object) -> SFTPVFSAttrs:
        return await self._statvfs(self._by_handle(file_obj))

    async def _statvfs(self, file: FileRef) -> SFTPVFSAttrs:
        return SFTPVFSAttrs(*(await self._call(requests.POSIX_STATVFS(**file), _FileSystem)).values)

    # Names

    def scandir(self, path: bytes) -> AsyncIterator[SFTPName[bytes]]:
        return self._list(path, self._open_folders.open())

    async def _list(self, path: bytes, folder: _OpenFolder) -> AsyncIterator[SFTPName[bytes]]:
        await self._wire.drain()
        request = requests.POSIX_LIST(**self._by_path(path))
        with _as_status():
            async with self._open_folders.listing_lock, open_request(self._box, request, explain=_explain) as channel:
                entries = await checked_stream(_Entry, channel, 10 * MAX_ENTRIES)
                await channel.result()
        self._open_folders.reserve(folder, entries)
        for entry in entries:
            yield SFTPName(_to_bytes(entry.name), attrs=entry.attributes())

    async def realpath(self, path: bytes) -> bytes:
        return _to_bytes((await self._call(requests.POSIX_REALPATH(**self._by_path(path)), _Path)).path)

    async def readlink(self, path: bytes) -> bytes:
        return _to_bytes((await self._call(requests.POSIX_READLINK(**self._by_path(path)), _Path)).path)

    async def mkdir(self, path: bytes, attrs: SFTPAttrs) -> None:
        await self._change("mkdir", "mkdir", path, mode=_mode(attrs, 0o777))

    async def rmdir(self, path: bytes) -> None:
        await self._change("rmdir", "delete", path)

    async def remove(self, path: bytes) -> None:
        await self._change("unlink", "delete", path)

    async def rename(self, oldpath: bytes, newpath: bytes) -> None:
        await self._change("rename", "move", oldpath, self._absolute(newpath))

    async def posix_rename(self, oldpath: bytes, newpath: bytes) -> None:
        await self._change("replace", "move", oldpath, self._absolute(newpath))

    async def symlink(self, oldpath: bytes, newpath: bytes) -> None:
        await self._change("symlink", "link", newpath, _spell(oldpath))

    async def link(self, oldpath: bytes, newpath: bytes) -> None:
        await self._change("link", "link", newpath, self._absolute(oldpath))

    async def _change(
        self,
        change: requests.NameChange,
        action: Literal["mkdir", "delete", "move", "link"],
        path: bytes,
        to: str | None = None,
        mode: int = 0,
    ) -> None:
        full_path = self._absolute(path)
        request = requests.POSIX_CHANGE(change=change, path=full_path, to=to, mode=mode, user=self._user)
        await self._call(request, Reply, Event("file", action, path=full_path, to=to))

    async def _call(
        self, request: Request, model: type[_Model], audit: Audit | None = None, data: bytes | None = None
    ) -> _Model:
        await self._wire.drain()
        with _as_status():
            if audit is _COVERED:
                self._box.control.require_caller()
            return await call(self._box, request, model, data, audit=audit, explain=_explain)

    def _absolute(self, path: bytes) -> str:
        return posixpath.join(self._home, _spell(path))

    def _by_path(self, path: bytes, *, follow: bool = True) -> FileRef:
        return FileRef(path=self._absolute(path), id=None, follow=follow, user=self._user)

    def _by_handle(self, file_obj: object) -> FileRef:
        file = _open_file(file_obj)
        return FileRef(path=file.path, id=file.id, follow=True, user=self._user)


def _open_file(file_obj: object) -> _OpenFile:
    assert isinstance(file_obj, _OpenFile)
    return file_obj


def _mode(attrs: SFTPAttrs, default: int) -> int:
    return default if attrs.permissions is None else attrs.permissions & _PERMISSION_BITS


def _spell(path: bytes) -> str:
    return names.spell(path.decode(errors="surrogateescape"))


def _to_bytes(spelling: str) -> bytes:
    return names.parse(spelling).encode(errors="surrogateescape")


def _explain(error: GuestError) -> DeskboxError | None:
    if error.code in ("not_found", "permission_denied"):
        return DeskboxError(error.code, str(error))
    return DeskboxError("file_error", str(error)) if error.code in _FILE_ERRORS else None


@contextlib.contextmanager
def _as_status() -> Iterator[None]:
    try:
        yield
    except DeskboxError as error:
        raise asyncssh.SFTPError(_STATUSES.get(error.code, asyncssh.FX_FAILURE), error.message) from None
