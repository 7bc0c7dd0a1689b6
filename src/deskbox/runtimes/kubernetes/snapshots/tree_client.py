"""The guest's `tree` requests, from the server's side."""

import asyncio
import contextlib
import itertools
import stat
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from typing import Self, TypeVar

from ....base.errors import DeskboxError
from ....guest.shared import tree_format
from ....guest.shared.protocol import CHUNK, GuestError, ProtocolError
from ....guest.shared.requests import TREE_CAPTURE, TREE_CLEAR, TREE_FILL, TREE_TEXTS, OnTree
from ....guest.shared.tree_format import END, PIECE, TEXT, record
from ....transport import Channel, Link, LinkLostError
from ...box_config import BoxConfig
from ..claims import MountedClaim
from .blob_store import BlobStore, StagedTree
from .tree_receiver import RecordParser, TreeReceiver

# A session has this long, and earns more by the bytes that it moves, which are themselves limited.
_TIMEOUT = 900
_MIN_BYTES_PER_SECOND = 256 << 10
_STALL_TIMEOUT = 60
"""How long a guest keeps its box still for a server that does not read."""

_GUEST_ERRORS = {
    "no_space": ("disk_full", "its claim is full ({})", "Use a smaller snapshot."),
    "no_resources": ("box_exhausted", "it is out of memory or processes ({})", "End a command, or raise its limits."),
    "unsupported": ("unsupported", "it was started by an older release ({})", "Stop it and start it again."),
}

_OTHER_ERROR = ("file_error", "its guest failed ({})", "Try again.")
_Result = TypeVar("_Result")


async def run_to_completion(work: Callable[[], _Result]) -> _Result:
    """Runs `work` in a thread, and waits for it even when cancelled, as cleanup may delete what it writes to."""
    task = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(task)
    finally:
        if not task.done():
            await asyncio.gather(task, return_exceptions=True)


class TreeClient:
    """Sends `tree` requests to one guest, under one deadline."""

    def __init__(
        self, link: Link, box: BoxConfig, claim: MountedClaim, blobs: BlobStore, deadline: asyncio.Timeout
    ) -> None:
        self._link, self._box, self._claim, self._blobs, self._deadline = link, box, claim, blobs, deadline

    @classmethod
    @contextlib.asynccontextmanager
    async def connect(cls, box: BoxConfig, claim: MountedClaim, blobs: BlobStore, action: str) -> AsyncIterator[Self]:
        """Opens a new connection to the guest, which unfreezes the box when that closes, even if the server dies."""
        failure = f"Cannot {action} the files of box {box.name!r}, as"
        try:
            async with asyncio.timeout(_TIMEOUT) as deadline:
                try:
                    link = await Link.over(await claim.connect(), lambda _: None)
                except OSError as error:
                    raise LinkLostError from error
                with contextlib.closing(link):
                    yield cls(link, box, claim, blobs, deadline)
        except GuestError as error:
            code, reason, advice = _GUEST_ERRORS.get(error.code, _OTHER_ERROR)
            raise DeskboxError(code, f"{failure} {reason.format(error)}. {advice}") from None
        except ProtocolError as error:
            raise DeskboxError("guest_failed", f"{failure} its guest sent {error}. Stop it and try again.") from None
        except LinkLostError:
            raise DeskboxError("guest_failed", f"{failure} the connection to its pod broke. Try again.") from None
        except TimeoutError:
            raise DeskboxError("timeout", f"{failure} that took too long. Stop it and try again.") from None

    async def capture(
        self, staged: StagedTree, base: str | None, known: dict[str, int] | None, under: Sequence[str]
    ) -> str:
        """Receives the box's tree and returns its digest.

        `base` is a tree that this box had, and `known` its pieces, or None to get no content.
        """
        receiver = TreeReceiver(staged, self._claim.folders, self._claim.capacity, known)
        request = TREE_CAPTURE(**self._tree, with_content=known is not None, under=list(under))
        with self._link.open(request, None) as channel:
            await self._send(channel, self._blobs.listing(base) if base else ())
            while data := await self._receive(channel):
                await run_to_completion(lambda: receiver.feed(data))
            await channel.result()
        return await run_to_completion(receiver.finish)

    async def texts(self, paths: Sequence[str], budget: int) -> dict[str, str | None]:
        """Returns the text of each path, or None where it is binary or over the budget."""
        records, found, remaining = RecordParser(), [], budget + len(paths)
        with self._link.open(TREE_TEXTS(**self._tree, room=budget), None) as channel:
            await self._send(channel, (record(TEXT, path.encode(errors="surrogateescape")) for path in paths))
            while data := await self._receive(channel):
                for _, text in records.feed(data):
                    found.append(tree_format.as_text(text))
                    if (remaining := remaining - len(text)) < 0 or len(found) > len(paths):
                        raise ProtocolError("more text than was asked for")
            await channel.result()
        return dict(zip(paths, found, strict=False))

    async def restore(self, tree: str) -> None:
        with self._link.open(TREE_CLEAR(**self._tree), None) as channel:
            await self._send(channel, itertools.chain(self._blobs.listing(tree), [record(END)]))
            stayed = (await channel.result())[0].get("stayed")
        if not isinstance(stayed, str):
            raise ProtocolError("an answer of the wrong shape")
        with self._link.open(TREE_FILL(**self._tree), None) as channel:
            await self._send(channel, self._with_content(tree, stayed))
            await channel.result()

    def _with_content(self, tree: str, stayed: str) -> Iterator[bytes]:
        for number, entry in enumerate(self._blobs.entries(tree)):
            yield entry._replace(mark="").as_record()
            if stat.S_ISREG(entry.mode) and not entry.is_hard_link and stayed[number : number + 1] != "1":
                yield from (record(PIECE, self._blobs.read(digest)) for _, digest, _ in entry.pieces)
        yield record(END)

    @property
    def _tree(self) -> OnTree:
        return OnTree(box=self._box.id, folders=list(self._claim.folders), patience=_STALL_TIMEOUT)

    async def _send(self, channel: Channel, stream: Iterable[bytes]) -> None:
        remaining = iter(stream)

        def next_chunk() -> bytes:
            data = bytearray()
            while len(data) < CHUNK and (more := next(remaining, None)) is not None:
                data += more
            return bytes(data)

        while data := await run_to_completion(next_chunk):
            await channel.send(data)
            self._extend_deadline(data)
        channel.end()

    async def _receive(self, channel: Channel) -> bytes:
        self._extend_deadline(data := await channel.receive())
        return data

    def _extend_deadline(self, data: bytes) -> None:
        self._deadline.reschedule((self._deadline.when() or 0) + len(data) / _MIN_BYTES_PER_SECOND)
