"""Comparing two images, by querying a file system scanner that runs in a container of each."""

import asyncio
import contextlib
import json
import socket
import stat
from collections.abc import AsyncIterator, Collection
from typing import Any, NamedTuple, Self

from ...base.errors import DeskboxError
from ...guest.shared.locations import KIT
from ...transport import sanitize
from ..diff_policy import MAX_TEXT_BYTES, TextBudget, is_over_limit
from ..snapshots import Difference, DiffQuery

# What an engine puts in every container.
_ENGINE_PATHS = (
    *("/proc", "/sys", "/dev", "/.dockerenv", "/run/.containerenv", KIT),
    *("/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/etc/mtab"),
)
_MAX_RESPONSE_BYTES = 32 << 20


class Entry(NamedTuple):
    """A path's metadata. Equal marks prove equal content, and different marks prove nothing."""

    mode: int
    uid: int
    gid: int
    size: int
    mark: str


Pair = tuple[str, Entry | None, Entry | None]


class Scanner:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @classmethod
    @contextlib.asynccontextmanager
    async def connect(
        cls, connection: socket.socket, query: DiffQuery, skipped: Collection[str]
    ) -> AsyncIterator[Self]:
        scanner = cls(*await asyncio.open_unix_connection(sock=connection, limit=_MAX_RESPONSE_BYTES))
        with contextlib.closing(scanner._writer):
            scanner._send(under=query.under or ["/"], skipped=[*_ENGINE_PATHS, *skipped])
            yield scanner

    async def entries(self, folder: str, entry: Entry | None) -> dict[str, Entry]:
        found = await self.request("entries", folder) if entry and stat.S_ISDIR(entry.mode) else {}
        return {f"{folder}/{name}": Entry(*fields) for name, fields in found.items()}

    async def text(self, path: str) -> str | None:
        text: str | None = await self.request("text", path, MAX_TEXT_BYTES)
        return text

    async def request(self, what: str, *about: object) -> Any:
        self._send(what=what, about=about)
        try:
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


class Comparison:
    """One walk over two images, which enters only the folders that differ."""

    def __init__(self, old: Scanner, new: Scanner, query: DiffQuery) -> None:
        self._old, self._new, self._query = old, new, query
        self._budget = TextBudget(query)

    async def differences(self) -> list[Difference]:
        found: list[Difference] = []
        top = Entry(stat.S_IFDIR, 0, 0, 0, "")
        prefixes = tuple(f"{path.rstrip('/')}/" for path in self._query.under)
        pending = await self._changed_entries("", top, top)
        while pending and not is_over_limit(len(found), self._query):
            path, old, new = pending.pop()
            is_same_folder = old and new and stat.S_ISDIR(old.mode) and old[:3] == new[:3]
            if not is_same_folder and f"{path}/".startswith(prefixes or "/"):
                old_mode, new_mode = (entry.mode if entry else None for entry in (old, new))
                texts = await self._texts(path, old, new)
                found.append(Difference(path=path, old_mode=old_mode, new_mode=new_mode, texts=texts))
            pending += await self._changed_entries(path, old, new)
        return found

    async def _changed_entries(self, folder: str, old: Entry | None, new: Entry | None) -> list[Pair]:
        """Returns a folder's changed entries, last name first. Files are read only if their marks alone differ."""
        before, after = await asyncio.gather(self._old.entries(folder, old), self._new.entries(folder, new))
        changed = {path for path in before.keys() | after.keys() if before.get(path) != after.get(path)}
        in_both = changed & before.keys() & after.keys()
        files = (path for path in in_both if stat.S_ISREG(before[path].mode))
        if undecided := [path for path in files if before[path][:4] == after[path][:4]]:
            digests = await asyncio.gather(*(side.request("digests", undecided) for side in (self._old, self._new)))
            changed -= {path for path, one, other in zip(undecided, *digests, strict=True) if one == other}
        return [(path, before.get(path), after.get(path)) for path in sorted(changed, reverse=True)]

    async def _texts(self, path: str, old: Entry | None, new: Entry | None) -> list[str] | None:
        return await self._budget.read_async(old, new, lambda _: self._old.text(path), lambda _: self._new.text(path))
