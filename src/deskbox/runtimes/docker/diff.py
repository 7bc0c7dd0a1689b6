"""Comparing two images, by querying a file system scanner that runs in a container of each."""

import asyncio
import contextlib
import json
import stat
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from ...base.errors import DeskboxError
from ...guest.shared.locations import GIT_DIRECTORIES, KIT
from ...transport import sanitize
from ..diff_policy import MAX_TEXT_BYTES, TextBudget, is_over_limit, sizes
from ..snapshots import Difference, DiffQuery
from .kits import Kits

# What an engine or the guest puts in every container.
_ENGINE_PATHS = (
    *("/proc", "/sys", "/dev", "/.dockerenv", "/run/.containerenv", KIT, GIT_DIRECTORIES),
    *("/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/etc/mtab", "/etc/machine-id"),
)
_MAX_RESPONSE_BYTES = 32 << 20


class Entry(NamedTuple):
    """A path's metadata. Equal marks prove equal content, and different marks prove nothing."""

    mode: int
    uid: int
    gid: int
    size: int
    details: str
    """The time, links and capabilities, if the scanner is `detailed`."""
    mark: str


Pair = tuple[str, Entry | None, Entry | None]

_TOP = Entry(stat.S_IFDIR, 0, 0, 0, "", "")


class Scanner:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @classmethod
    @contextlib.asynccontextmanager
    async def of(
        cls, kits: Kits, image: str, volumes: Mapping[str, str], *, under: Sequence[str] = (), detailed: bool = False
    ) -> AsyncIterator[Self]:
        """Yields a scanner of the image, with `volumes` at their paths, that sees only what is `under` these paths."""
        async with kits.scanner(image, volumes) as connection:
            scanner = cls(*await asyncio.open_unix_connection(sock=connection, limit=_MAX_RESPONSE_BYTES))
            with contextlib.closing(scanner._writer):
                scanner._send(under=under or ["/"], skipped=_ENGINE_PATHS, detailed=detailed)
                yield scanner

    async def entries(self, folder: str, entry: Entry | None) -> dict[str, Entry]:
        found = await self.request("entries", folder) if entry and stat.S_ISDIR(entry.mode) else {}
        return {f"{folder}/{name}": Entry(*fields) for name, fields in found.items()}

    async def text(self, path: str) -> str | None:
        text: str | None = await self.request("text", path, MAX_TEXT_BYTES)
        return text

    async def pack(self, items: Sequence[tuple[str, str]]) -> AsyncIterator[bytes]:
        """Yields a layer with these paths, which are as `fs_pack` takes them."""
        self._send(what="pack", about=[items])
        while (length := await self._receive()) is not None:
            yield await self._receive(length)

    async def request(self, what: str, *about: object) -> Any:
        self._send(what=what, about=about)
        return await self._receive()

    async def _receive(self, length: int | None = None) -> Any:
        """Returns the next answer, or the next `length` bytes."""
        try:
            if length is not None:
                return await self._reader.readexactly(length)
            response = json.loads(await self._reader.readuntil())
        except asyncio.LimitOverrunError:
            raise DeskboxError("too_large", "A folder has too many files to compare. Ask for other paths.") from None
        except (EOFError, ConnectionError):
            message = "The container that compares the files ended early. `deskbox doctor` checks the engine."
            raise DeskboxError("runtime_unavailable", message) from None
        if "failure" in response:
            raise DeskboxError("file_error", f"Cannot compare ({sanitize(response['failure'])}). Ask for other paths.")
        return response["answer"]

    def _send(self, **message: object) -> None:
        self._writer.write(json.dumps(message).encode() + b"\n")


@contextlib.asynccontextmanager
async def scanners(
    kits: Kits, old: str, new: str, volumes: Mapping[str, str], **options: Any
) -> AsyncIterator[Sequence[Scanner]]:
    """Yields a scanner of each image, with `volumes` on the new one. Starting is slow, so they do it together."""
    async with contextlib.AsyncExitStack() as stack:
        both = Scanner.of(kits, old, {}, **options), Scanner.of(kits, new, volumes, **options)
        outcomes = await asyncio.gather(*map(stack.enter_async_context, both), return_exceptions=True)
        started = []
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                raise outcome
            started.append(outcome)
        yield started


async def changed_files(old: Scanner, new: Scanner) -> AsyncIterator[bytes]:
    """Yields the layer that turns the old image's files into the new one's."""
    items, pending = [], await _changed_entries(old, new, "", _TOP, _TOP)
    while pending:
        path, before, after = pending.pop()
        if before and after and stat.S_ISDIR(before.mode) and stat.S_ISDIR(after.mode):
            items.append((path, "entry"))
            pending += await _changed_entries(old, new, path, before, after)
        else:
            items.append((path, "tree" if after else "deleted"))
    async for part in new.pack(items):
        yield part


class Comparison:
    """One walk over two images, which enters only the folders that differ."""

    def __init__(self, old: Scanner, new: Scanner, query: DiffQuery) -> None:
        self._old, self._new, self._query = old, new, query
        self._budget = TextBudget(query)

    async def differences(self) -> list[Difference]:
        found: list[Difference] = []
        prefixes = tuple(f"{path.rstrip('/')}/" for path in self._query.under)
        pending = await _changed_entries(self._old, self._new, "", _TOP, _TOP)
        while pending and not is_over_limit(len(found), self._query):
            path, old, new = pending.pop()
            is_same_folder = old and new and stat.S_ISDIR(old.mode) and old[:3] == new[:3]
            if not is_same_folder and f"{path}/".startswith(prefixes or "/"):
                old_mode, new_mode = (entry.mode if entry else None for entry in (old, new))
                texts = await self._texts(path, old, new) if self._budget.covers(path) else None
                found.append(
                    Difference(path=path, old_mode=old_mode, new_mode=new_mode, texts=texts, sizes=sizes(old, new))
                )
            pending += await _changed_entries(self._old, self._new, path, old, new)
        return found

    async def _texts(self, path: str, old: Entry | None, new: Entry | None) -> list[str] | None:
        return await self._budget.read_async(old, new, lambda _: self._old.text(path), lambda _: self._new.text(path))


async def _changed_entries(old: Scanner, new: Scanner, folder: str, was: Entry | None, now: Entry | None) -> list[Pair]:
    """Returns a folder's changed entries, last name first. Files are read only if their marks alone differ."""
    before, after = await asyncio.gather(old.entries(folder, was), new.entries(folder, now))
    changed = {path for path in before.keys() | after.keys() if before.get(path) != after.get(path)}
    in_both = changed & before.keys() & after.keys()
    files = (path for path in in_both if stat.S_ISREG(before[path].mode))
    if undecided := [path for path in files if before[path][:-1] == after[path][:-1]]:
        digests = await asyncio.gather(*(side.request("digests", undecided) for side in (old, new)))
        changed -= {path for path, one, other in zip(undecided, *digests, strict=True) if one == other}
    return [(path, before.get(path), after.get(path)) for path in sorted(changed, reverse=True)]
