"""The `tree.*` requests, for snapshots that the server stores. Each runs as root, in a job."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import IO, TYPE_CHECKING

from ..core import freezer, jobs, loop, users
from ..shared import tree_format
from ..shared.inodes import closing
from ..shared.protocol import CHUNK, COUNT, GuestError
from ..shared.tree_format import END, PIECE, SPAN, TEXT, Entry, record
from . import tree_writer
from .tree_reader import Lister, errors_about, folder_of, open_inside

if TYPE_CHECKING:
    from ..core.connection import Call, Fields
    from ..shared import requests


async def capture(call: Call, args: requests.TreeCapture) -> Fields:
    """Receives the server's listing, and sends the current one. With `with_content`, it also sends new pieces."""

    def work(received: Iterator[bytes], answer: IO[bytes]) -> None:
        def on_piece(piece: bytes) -> None:
            if args["with_content"]:
                answer.write(record(PIECE, piece))

        for entry in Lister(args["box"], map(Entry.parse, received), on_piece).entries(args["folders"], args["under"]):
            answer.write(entry.as_record())

    return await _exchange(call, work, args["patience"], is_frozen=args["with_content"])


async def texts(call: Call, args: requests.TreeTexts) -> Fields:
    """Receives paths, and sends each file's text. A binary file, or one over the byte budget, is sent as a NUL."""

    def work(received: Iterator[bytes], answer: IO[bytes]) -> None:
        budget = args["room"]
        for path in [os.fsdecode(each) for each in received]:
            data = b"\0"
            with (
                errors_about(path, may_vanish=True),
                folder_of(path, tree_format.top_folders(args["folders"])) as (folder, name),
                closing(open_inside(folder, name)) as fd,
            ):
                data = os.pread(fd, SPAN, 0) if os.fstat(fd).st_size < budget else data
            if tree_format.as_text(data) is None or len(data) >= budget:
                data = b"\0"
            else:
                budget -= len(data)
            answer.write(record(TEXT, data))

    return await _exchange(call, work, args["patience"], is_frozen=False)


async def clear(call: Call, args: requests.OnTree) -> Fields:
    def work(fd: int) -> Fields:
        return {"stayed": tree_writer.clear(args["folders"], args["box"], map(Entry.parse, _begin(fd)))}

    return await jobs.run_receiving(call, work)


async def fill(call: Call, args: requests.OnTree) -> Fields:
    def work(fd: int) -> Fields:
        tree_writer.fill(args["folders"], _begin(fd))
        return {}

    return await jobs.run_receiving(call, work)


def _begin(fd: int) -> Iterator[bytes]:
    users.become(users.ROOT)
    return tree_format.records(open(fd, "rb", CHUNK, closefd=False))


async def _exchange(
    call: Call, work: Callable[[Iterator[bytes], IO[bytes]], None], timeout: float, is_frozen: bool
) -> Fields:
    """Runs a job that reads all of the server's stream and then writes its own. Only the writing is frozen."""

    def job(fd: int) -> Fields:
        os.write(fd, COUNT.pack(os.getpid()))
        with open(fd, "wb", CHUNK, closefd=False) as answer:
            work(_begin(fd), answer)
            answer.write(record(END))
        return {}

    async def relay(fd: int) -> None:
        frozen: list[int] = []
        try:
            pid = int.from_bytes(await loop.read(fd, COUNT.size), "big")
            while data := await call.receive():
                await loop.write(fd, data)
            frozen = await freezer.freeze(exempt=pid) if is_frozen else []
            await loop.write(fd, record(END))
            while data := await loop.read(fd, CHUNK):
                # A suspended server never disconnects, and must not keep the box frozen.
                if not await call.changed.until(call.can_send, timeout, loop.system_clock):
                    raise GuestError("timeout", "the server stopped reading")
                await call.send(data)
        except ConnectionError:  # the job has ended, and its result says why
            pass
        finally:
            freezer.thaw(frozen)

    return await jobs.run_with_stream(job, relay)
