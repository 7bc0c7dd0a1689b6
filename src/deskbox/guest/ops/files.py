"""The `file.*` requests. Paths are absolute. With a `root`, symlinks may not lead out of it."""

from __future__ import annotations

import errno
import os
import stat

from ..core import jobs, loop
from ..core.paths import resolve
from ..shared import names, protocol
from ..shared.atomic_write import AtomicWrite, require_regular_file
from ..shared.protocol import GuestError
from .file_info import Describer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import BinaryIO

    from ..core.connection import Call, Fields
    from ..shared import requests

# Flushing more than this would stall every other request, so it is left to a job.
_LARGE_FILE = 4 << 20
_SEARCH_TIMEOUT = 30
_EDIT_TIMEOUT = 30


def _path(args: requests.OnPath, *, follow: bool = True) -> str:
    return resolve(args["path"], args.get("root"), follow=follow)


async def describe(call: Call, args: requests.OnPath) -> Fields:
    _path(args)
    return Describer().entry(names.parse(args["path"]))


async def _open_for_reading(path: str) -> int:
    while True:
        try:
            # Without O_NONBLOCK, opening a named pipe would hang the whole guest.
            return os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        except BlockingIOError:  # an edit holds a lease on it
            await loop.sleep(0.005)


async def read(call: Call, args: requests.FileRead) -> Fields:
    fd = await _open_for_reading(_path(args))
    try:
        require_regular_file(os.fstat(fd))
        if args["offset"]:
            os.lseek(fd, args["offset"], os.SEEK_SET)
        left = args["length"]
        while left != 0 and (data := os.read(fd, protocol.CHUNK if left is None else min(left, protocol.CHUNK))):
            await call.send(data)
            left = None if left is None else left - len(data)
        return {}
    finally:
        os.close(fd)


async def write(call: Call, args: requests.FileWrite) -> Fields:
    path = _path(args)
    if args["parents"]:
        try:
            os.makedirs(os.path.dirname(path), 0o755, exist_ok=True)
        except OSError as error:
            raise GuestError("no_parents", error.strerror or "") from None
    else:
        try:
            os.stat(os.path.dirname(path))
        except FileNotFoundError:
            raise GuestError("no_folder", "its directory is missing") from None
    with AtomicWrite(path) as staged:
        if attributes := args.get("attributes"):
            staged.set_attributes(attributes["values"], attributes["replacing"])
        size = 0
        while data := await call.receive():
            await loop.write(staged.fd, data)
            size += len(data)
            staged.write_behind(size)

        def commit() -> Fields:
            return {"bytes": size, "created": staged.commit(args.get("mode"))}

        return await jobs.run(commit, keep=staged.fd) if size > _LARGE_FILE else commit()


async def edit(call: Call, args: requests.FileEdit) -> Fields:
    path, limit = _path(args), args["limit"]
    received = bytearray()
    while data := await call.receive():
        received += data

    def work() -> Fields:
        import signal

        from .edit import apply_all, split_texts
        from .rewrite import rewrite

        edits = split_texts(received.decode(), args)
        report: Fields = {}

        def change(file: BinaryIO) -> bytes | bytearray:
            if len(content := file.read(limit + 1)) > limit:
                raise GuestError("too_large", f"the file is over {limit >> 20} MiB. Edit it with a command such as sed")
            signal.alarm(_EDIT_TIMEOUT)  # for the matching alone, so that a timeout means that nothing changed
            changed, found = apply_all(content, edits, max_size=2 * limit, encoding=args.get("encoding"))
            signal.alarm(0)
            report.update(found, bytes=len(changed))
            return changed

        rewrite(path, change)
        return report

    try:
        return await jobs.run(work, timeout=_EDIT_TIMEOUT)
    except GuestError as error:
        if error.code != "timeout":
            raise
        raise GuestError("timeout", f"{error}, and nothing changed. Give less old text, or use a command") from None


async def list_folder(call: Call, args: requests.FileList) -> Fields:
    """Streams a directory's entries as frames, so that a large one is read and sorted only once."""
    path, offset = _path(args), args["offset"]

    def describe(found: list[str]) -> Iterator[bytes]:
        describer = Describer()
        for name in sorted(found)[offset : offset + args["limit"]]:
            try:
                entry = describer.entry(os.path.join(path, name))
            except FileNotFoundError:
                continue
            yield protocol.frame(protocol.DATA, 0, protocol.pack_message(entry))

    def work(fd: int) -> Fields:
        with open(fd, "wb", protocol.CHUNK // 4, closefd=False) as stream:
            stream.writelines(describe(found := os.listdir(path)))
        return {"total": len(found)}

    if os.stat(path).st_size > 64 << 10:
        return await jobs.run_sending(call, work)
    await call.send(b"".join(describe(found := os.listdir(path))))
    return {"total": len(found)}


async def make_folder(call: Call, args: requests.OnPath) -> Fields:
    path = _path(args)
    is_new = not os.path.isdir(path)
    os.makedirs(path, 0o755, exist_ok=True)
    return {"created": is_new}


async def delete(call: Call, args: requests.FileDelete) -> Fields:
    path = _path(args, follow=False)

    def delete_tree() -> Fields:
        import shutil

        shutil.rmtree(path)
        return {}

    if not stat.S_ISDIR(os.lstat(path).st_mode):
        os.unlink(path)
    elif args["recursive"]:
        await jobs.run(delete_tree)
    else:
        os.rmdir(path)
    return {}


async def move(call: Call, args: requests.FileMove) -> Fields:
    source, target = _path(args, follow=False), resolve(args["to"], args.get("root"), follow=False)

    def move_across_mounts() -> Fields:
        import shutil

        if os.path.isdir(target) and not os.path.islink(target):
            os.rmdir(target)  # as rename does; shutil would move into it
        shutil.move(source, target)
        return {}

    os.lstat(source)
    if not args["overwrite"] and os.path.lexists(target):
        raise OSError(errno.EEXIST, os.strerror(errno.EEXIST))
    os.makedirs(os.path.dirname(target), 0o755, exist_ok=True)
    try:
        os.rename(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        await jobs.run(move_across_mounts)
    return {}


async def search(call: Call, args: requests.FileSearch) -> Fields:
    _path(args)

    def work() -> Fields:
        from .search import search

        return search(args)

    return await jobs.run(work, timeout=_SEARCH_TIMEOUT)


async def pack(call: Call, args: requests.OnPath) -> Fields:
    path = _path(args)

    def work(fd: int) -> Fields:
        from ..shared import archive

        with open(fd, "wb", closefd=False) as stream:
            return {"entries": archive.pack(path, stream)}

    return await jobs.run_sending(call, work)


async def unpack(call: Call, args: requests.OnPath) -> Fields:
    path = _path(args)

    def work(fd: int) -> Fields:
        from ..shared import archive

        with open(fd, "rb", closefd=False) as stream:
            return {"entries": archive.unpack(stream, path)}

    return await jobs.run_receiving(call, work)
