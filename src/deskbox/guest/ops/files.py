"""The `file.*` requests. Paths are absolute; with a `root`, links may not lead out of it."""

from __future__ import annotations

import errno
import os
import stat

from ..core import jobs, loop
from ..core.paths import resolve
from ..shared import protocol
from ..shared.atomic_write import Replacement, version_of
from ..shared.protocol import Refusal
from .file_info import Describer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from ..core.connection import Call, Fields

# Flushing more than this would stall every other request, so it is left to a job.
_LARGE_FILE = 4 << 20
_SEARCH_TIMEOUT = 30
_EDIT_TIMEOUT = 30


def _path(call: Call, name: str = "path", *, follow: bool = True) -> str:
    return resolve(call.args[name], call.args.get("root"), follow=follow)


async def describe(call: Call) -> Fields:
    _path(call)
    return Describer().entry(call.args["path"])


async def read(call: Call) -> Fields:
    # Without O_NONBLOCK, opening a named pipe would hang the whole guest.
    fd = os.open(_path(call), os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        info = os.fstat(fd)
        if stat.S_ISDIR(info.st_mode):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if not stat.S_ISREG(info.st_mode):
            raise Refusal("invalid", "it is a device, pipe or socket; use a command for it")
        if call.args["offset"]:
            os.lseek(fd, call.args["offset"], os.SEEK_SET)
        left = call.args["length"]
        while left != 0 and (data := os.read(fd, protocol.CHUNK if left is None else min(left, protocol.CHUNK))):
            await call.send(data)
            left = None if left is None else left - len(data)
        return {}
    finally:
        os.close(fd)


async def write(call: Call) -> Fields:
    path = _path(call)
    if call.args["parents"]:
        try:
            os.makedirs(os.path.dirname(path), 0o755, exist_ok=True)
        except OSError as error:
            raise Refusal("no_parents", error.strerror or "") from None
    else:
        try:
            os.stat(os.path.dirname(path))
        except FileNotFoundError:
            raise Refusal("no_folder", "its folder is missing") from None
    with Replacement(path) as replacement:
        if attributes := call.args.get("attributes"):
            replacement.set_attributes(attributes["values"], attributes["replacing"])
        size = 0
        while data := await call.receive():
            await loop.write(replacement.fd, data)
            size += len(data)
            replacement.write_behind(size)
        return await _commit(replacement, size, call.args.get("mode"), None)


async def _commit(replacement: Replacement, size: int, mode: int | None, if_version: str | None) -> Fields:
    def commit() -> Fields:
        return {"bytes": size, "created": replacement.commit(mode, if_version)}

    return await jobs.run(commit, keep=replacement.fd) if size > _LARGE_FILE else commit()


async def edit(call: Call) -> Fields:
    path, limit = _path(call), call.args["limit"]
    given = bytearray()
    while data := await call.receive():
        given += data

    def work() -> Fields:
        from .edit import apply

        with open(path, "rb") as file:
            info = os.fstat(file.fileno())
            if info.st_size > limit:
                raise Refusal("too_large", f"the file is over {limit >> 20} MiB. Edit it with a command such as sed")
            content = file.read(limit)
            if file.read(1):
                raise Refusal("changed", "it grew meanwhile")
        texts, split = given.decode(), call.args["old_length"]
        changed, report = apply(
            content, texts[:split], texts[split:], replace_all=call.args["replace_all"], largest=2 * limit
        )
        with open(replacement.fd, "wb", closefd=False) as draft:
            draft.write(changed)
        return {**report, "bytes": len(changed), "version": version_of(info)}

    # The job only drafts, so that one which is killed leaves the file as it was.
    with Replacement(path) as replacement:
        try:
            done = await jobs.run(work, keep=replacement.fd, timeout=_EDIT_TIMEOUT)
        except Refusal as refusal:
            if refusal.code != "timeout":
                raise
            raise Refusal("timeout", f"{refusal}, and nothing changed. Give less old text, or use a command") from None
        await _commit(replacement, done["bytes"], None, done["version"])
    return done


async def list_folder(call: Call) -> Fields:
    """The entries are a stream of frames, so that a large folder is read and sorted only once."""
    path, offset = _path(call), call.args["offset"]

    def describe(names: list[str]) -> Iterator[bytes]:
        describer = Describer()
        for name in sorted(names)[offset : offset + call.args["limit"]]:
            try:
                entry = describer.entry(os.path.join(path, name))
            except FileNotFoundError:
                continue
            yield protocol.frame(protocol.DATA, 0, protocol.pack_message(entry))

    def work(fd: int) -> Fields:
        with open(fd, "wb", protocol.CHUNK // 4, closefd=False) as stream:
            stream.writelines(describe(names := os.listdir(path)))
        return {"total": len(names)}

    if os.stat(path).st_size > 64 << 10:
        return await jobs.run_sending(call, work)
    await call.send(b"".join(describe(names := os.listdir(path))))
    return {"total": len(names)}


async def make_folder(call: Call) -> Fields:
    path = _path(call)
    is_new = not os.path.isdir(path)
    os.makedirs(path, 0o755, exist_ok=True)
    return {"created": is_new}


async def delete(call: Call) -> Fields:
    path = _path(call, follow=False)

    def delete_tree() -> Fields:
        import shutil

        shutil.rmtree(path)
        return {}

    if not stat.S_ISDIR(os.lstat(path).st_mode):
        os.unlink(path)
    elif call.args["recursive"]:
        await jobs.run(delete_tree)
    else:
        os.rmdir(path)
    return {}


async def move(call: Call) -> Fields:
    source, target = _path(call, follow=False), _path(call, "to", follow=False)

    def move_across_mounts() -> Fields:
        import shutil

        if os.path.isdir(target) and not os.path.islink(target):
            os.rmdir(target)  # as rename does; shutil would move into it
        shutil.move(source, target)
        return {}

    os.lstat(source)
    if not call.args["overwrite"] and os.path.lexists(target):
        raise OSError(errno.EEXIST, os.strerror(errno.EEXIST))
    os.makedirs(os.path.dirname(target), 0o755, exist_ok=True)
    try:
        os.rename(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        await jobs.run(move_across_mounts)
    return {}


async def search(call: Call) -> Fields:
    _path(call)

    def work() -> Fields:
        from .search import search

        return search(call.args)

    return await jobs.run(work, timeout=_SEARCH_TIMEOUT)


async def pack(call: Call) -> Fields:
    path = _path(call)

    def work(fd: int) -> Fields:
        from ..shared import archive

        with open(fd, "wb", closefd=False) as stream:
            return {"entries": archive.pack(path, stream)}

    return await jobs.run_sending(call, work)


async def unpack(call: Call) -> Fields:
    path = _path(call)

    def work(fd: int) -> Fields:
        from ..shared import archive

        with open(fd, "rb", closefd=False) as stream:
            return {"entries": archive.unpack(stream, path)}

    return await jobs.run_receiving(call, work)
