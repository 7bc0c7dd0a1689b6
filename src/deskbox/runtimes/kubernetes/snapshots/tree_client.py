"""The guest's `tree` requests, from the server's side."""

import asyncio
import contextlib
import itertools
import stat
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from typing import Self, TypeVar

from ....base.errors import DeskboxError
from ....guest.shared import tree_format
from ....guest.shared.protocol import CHUNK, ProtocolError, Refusal
from ....guest.shared.tree_format import END, PIECE, TEXT, record
from ....transport import Channel, Fields, Link, LinkLostError
from ...box_config import BoxConfig
from .blob_store import Draft, Shelf
from .claim_access import Visit
from .tree_receiver import Intake, Records

# A conversation has this long, and earns more by the bytes that it moves, of which there can be only so many.
_TIMEOUT = 900
_SLOWEST_BYTES_PER_SECOND = 256 << 10
_LONGEST_STALL = 60
"""How long a guest keeps its box still for a server that does not read."""

_REFUSALS = {
    "no_space": ("disk_full", "its claim is full ({})", "Use a smaller snapshot."),
    "no_resources": ("box_exhausted", "it is out of memory or processes ({})", "End a command, or raise its limits."),
    "unsupported": ("unsupported", "it was started by an older release ({})", "Stop it and start it again."),
}

_Result = TypeVar("_Result")


async def to_the_end(work: Callable[[], _Result]) -> _Result:
    """In a thread, which a cancel waits for: what is cleared up next may be what it is writing to."""
    task = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(task)
    finally:
        if not task.done():
            await asyncio.gather(task, return_exceptions=True)


class Conversation:
    def __init__(self, link: Link, box: BoxConfig, visit: Visit, shelf: Shelf, deadline: asyncio.Timeout) -> None:
        self._link, self._box, self._visit, self._shelf, self._deadline = link, box, visit, shelf, deadline

    @classmethod
    @contextlib.asynccontextmanager
    async def held(cls, box: BoxConfig, visit: Visit, shelf: Shelf, doing: str) -> AsyncIterator[Self]:
        """On a link of its own, whose end lets the box go on whatever becomes of this server."""
        failure = f"Cannot {doing} the files of box {box.name!r}, as"
        try:
            async with asyncio.timeout(_TIMEOUT) as deadline:
                try:
                    link = await Link.over(await visit.connect(), lambda _: None)
                except OSError as error:
                    raise LinkLostError from error
                with contextlib.closing(link):
                    yield cls(link, box, visit, shelf, deadline)
        except Refusal as refusal:
            code, why, advice = _REFUSALS.get(refusal.code, ("file_error", "its guest failed ({})", "Try again."))
            raise DeskboxError(code, f"{failure} {why.format(refusal)}. {advice}") from None
        except ProtocolError as error:
            raise DeskboxError("guest_failed", f"{failure} its guest sent {error}. Stop it and try again.") from None
        except LinkLostError:
            raise DeskboxError("guest_failed", f"{failure} the connection to its pod broke. Try again.") from None
        except TimeoutError:
            raise DeskboxError("timeout", f"{failure} that took too long. Stop it and try again.") from None

    async def capture(self, draft: Draft, base: str | None, known: dict[str, int] | None, under: Sequence[str]) -> str:
        """Returns the tree. `base` is one that this box had, and `known` its pieces, or None to get no content."""
        intake = Intake(draft, self._visit.folders, self._visit.capacity, known)
        with self._open("tree.capture", with_content=known is not None, under=under) as channel:
            await self._send(channel, self._shelf.listing(base) if base else ())
            while data := await self._receive(channel):
                await to_the_end(lambda: intake.feed(data))
            await channel.result()
        return await to_the_end(intake.finish)

    async def texts(self, paths: Sequence[str], room: int) -> dict[str, str | None]:
        records, found, left = Records(), [], room + len(paths)
        with self._open("tree.texts", room=room) as channel:
            await self._send(channel, (record(TEXT, path.encode(errors="surrogateescape")) for path in paths))
            while data := await self._receive(channel):
                for _, text in records.feed(data):
                    found.append(tree_format.as_text(text))
                    if (left := left - len(text)) < 0 or len(found) > len(paths):
                        raise ProtocolError("more text than was asked for")
            await channel.result()
        return dict(zip(paths, found, strict=False))

    async def put_in_place(self, tree: str) -> None:
        with self._open("tree.clear") as channel:
            await self._send(channel, itertools.chain(self._shelf.listing(tree), [record(END)]))
            stayed = (await channel.result())[0].get("stayed")
        if not isinstance(stayed, str):
            raise ProtocolError("an answer of the wrong shape")
        with self._open("tree.fill") as channel:
            await self._send(channel, self._with_content(tree, stayed))
            await channel.result()

    def _with_content(self, tree: str, stayed: str) -> Iterator[bytes]:
        for number, entry in enumerate(self._shelf.entries(tree)):
            yield entry._replace(mark="").as_record()
            if stat.S_ISREG(entry.mode) and not entry.is_further_name and stayed[number : number + 1] != "1":
                yield from (record(PIECE, self._shelf.read(digest)) for _, digest, _ in entry.pieces)
        yield record(END)

    def _open(self, op: str, **args: object) -> Channel:
        always: Fields = {"box": self._box.id, "folders": list(self._visit.folders), "patience": _LONGEST_STALL}
        return self._link.open(op, always | args, None)

    async def _send(self, channel: Channel, stream: Iterable[bytes]) -> None:
        left = iter(stream)

        def some() -> bytes:
            data = bytearray()
            while len(data) < CHUNK and (more := next(left, None)) is not None:
                data += more
            return bytes(data)

        while data := await to_the_end(some):
            await channel.send(data)
            self._earn(data)
        channel.end()

    async def _receive(self, channel: Channel) -> bytes:
        self._earn(data := await channel.receive())
        return data

    def _earn(self, data: bytes) -> None:
        self._deadline.reschedule((self._deadline.when() or 0) + len(data) / _SLOWEST_BYTES_PER_SECOND)
