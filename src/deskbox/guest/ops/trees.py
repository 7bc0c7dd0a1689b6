"""The requests behind snapshots that the server keeps. Each is a job, as root, on the `folders` that it names."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import IO

from ..core import freezer, jobs, loop, users
from ..core.connection import Call
from ..shared import protocol, tree_format
from ..shared.protocol import CHUNK, COUNT, Refusal
from ..shared.tree_format import END, PIECE, SPAN, TEXT, Entry, record
from . import tree_writer
from .tree_reader import Lister, closing, folder_of, naming, open_inside

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..core.connection import Fields


async def capture(call: Call) -> Fields:
    """Takes a listing that the server has. Sends the present one, and if `with_content`, the pieces that are new."""
    args = call.args

    def work(asked: Iterator[bytes], answer: IO[bytes]) -> None:
        def on_piece(piece: bytes) -> None:
            if args["with_content"]:
                answer.write(record(PIECE, piece))

        for entry in Lister(args["box"], map(Entry.parse, asked), on_piece).entries(args["folders"], args["under"]):
            answer.write(entry.as_record())

    return await _converse(call, work, is_frozen=args["with_content"])


async def texts(call: Call) -> Fields:
    """Takes paths. Sends the content of each that is text, while there is `room`, and else a NUL."""

    def work(asked: Iterator[bytes], answer: IO[bytes]) -> None:
        room = call.args["room"]
        for path in [os.fsdecode(each) for each in asked]:
            data = b"\0"
            with (
                naming(path, may_vanish=True),
                folder_of(path, tree_format.tops(call.args["folders"])) as (folder, name),
                closing(open_inside(folder, name)) as fd,
            ):
                data = os.pread(fd, SPAN, 0) if os.fstat(fd).st_size < room else data
            if tree_format.as_text(data) is None or len(data) >= room:
                data = b"\0"
            else:
                room -= len(data)
            answer.write(record(TEXT, data))

    return await _converse(call, work, is_frozen=False)


async def clear(call: Call) -> Fields:
    def work(fd: int) -> Fields:
        entries = map(Entry.parse, _begin(fd))
        return {"stayed": tree_writer.clear(call.args["folders"], call.args["box"], entries)}

    return await jobs.run_receiving(call, work)


async def fill(call: Call) -> Fields:
    def work(fd: int) -> Fields:
        tree_writer.fill(call.args["folders"], _begin(fd))
        return {}

    return await jobs.run_receiving(call, work)


def _begin(fd: int) -> Iterator[bytes]:
    users.become(users.ROOT)
    return tree_format.records(open(fd, "rb", CHUNK, closefd=False))


async def _converse(call: Call, work: Callable[[Iterator[bytes], IO[bytes]], None], is_frozen: bool) -> Fields:
    """The job hears the server out, and then answers. The box is held still for the answer alone."""

    def job(fd: int) -> Fields:
        os.write(fd, COUNT.pack(os.getpid()))
        with open(fd, "wb", CHUNK, closefd=False) as answer:
            work(_begin(fd), answer)
            answer.write(record(END))
        return {}

    async def relay(fd: int) -> None:
        held: list[int] = []
        try:
            pid = int.from_bytes(await loop.read(fd, COUNT.size), "big")
            while data := await call.receive():
                await loop.write(fd, data)
            held = await freezer.freeze(spared=pid) if is_frozen else []
            await loop.write(fd, record(END))
            while data := await loop.read(fd, CHUNK):
                # A server that fell asleep never hangs up, and must not keep the box still.
                if not await call.changed.until(has_room, call.args["patience"]):
                    raise Refusal("timeout", "the server stopped reading")
                await call.send(data)
        except ConnectionError:  # the job has ended, and its result says why
            pass
        finally:
            freezer.thaw(held)

    def has_room() -> bool:
        return call.unacknowledged <= protocol.WINDOW - CHUNK

    return await jobs.run_with_stream(job, relay)
