"""What differs between two images, asked of a survey in a container of each."""

import asyncio
import contextlib
import json
import socket
import stat
from collections.abc import AsyncIterator, Collection
from typing import Any, NamedTuple, Self

from ...base.errors import DeskboxError
from ...guest.shared.locations import KIT
from ...transport import plain
from ..diff_policy import MAX_TEXT_BYTES, TextBudget, is_over_limit
from ..snapshots import Difference, Question

# What an engine puts in every container.
_ENGINES_OWN = (
    *("/proc", "/sys", "/dev", "/.dockerenv", "/run/.containerenv", KIT),
    *("/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/etc/mtab"),
)
_LONGEST_ANSWER = 32 << 20


class Entry(NamedTuple):
    mode: int
    uid: int
    gid: int
    size: int
    mark: str


Pair = tuple[str, Entry | None, Entry | None]


class Side:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @classmethod
    @contextlib.asynccontextmanager
    async def at(cls, survey: socket.socket, question: Question, skipped: Collection[str]) -> AsyncIterator[Self]:
        side = cls(*await asyncio.open_unix_connection(sock=survey, limit=_LONGEST_ANSWER))
        with contextlib.closing(side._writer):
            side._send(under=question.under or ["/"], skipped=[*_ENGINES_OWN, *skipped])
            yield side

    async def entries(self, folder: str, entry: Entry | None) -> dict[str, Entry]:
        found = await self.ask("entries", folder) if entry and stat.S_ISDIR(entry.mode) else {}
        return {f"{folder}/{name}": Entry(*fields) for name, fields in found.items()}

    async def text(self, path: str) -> str | None:
        text: str | None = await self.ask("text", path, MAX_TEXT_BYTES)
        return text

    async def ask(self, what: str, *about: object) -> Any:
        self._send(what=what, about=about)
        try:
            reply = json.loads(await self._reader.readuntil())
        except asyncio.LimitOverrunError:
            raise DeskboxError("too_large", "A folder has too many files to compare. Ask for other paths.") from None
        except (EOFError, ConnectionError):
            message = "The container that compares the files ended early. `deskbox doctor` checks the engine."
            raise DeskboxError("runtime_unavailable", message) from None
        if "failure" in reply:
            raise DeskboxError("file_error", f"Cannot compare ({plain(reply['failure'])}). Ask for other paths.")
        return reply["answer"]

    def _send(self, **message: object) -> None:
        self._writer.write(json.dumps(message).encode() + b"\n")


class Comparison:
    def __init__(self, old: Side, new: Side, question: Question) -> None:
        self._old, self._new, self._question = old, new, question
        self._budget = TextBudget(question)

    async def differences(self) -> list[Difference]:
        found: list[Difference] = []
        top = Entry(stat.S_IFDIR, 0, 0, 0, "")
        wanted = tuple(f"{path.rstrip('/')}/" for path in self._question.under)
        left = await self._unlike_in("", top, top)
        while left and not is_over_limit(len(found), self._question):
            path, old, new = left.pop()
            is_same_folder = old and new and stat.S_ISDIR(old.mode) and old[:3] == new[:3]
            if not is_same_folder and f"{path}/".startswith(wanted or "/"):
                old_mode, new_mode = (entry.mode if entry else None for entry in (old, new))
                texts = await self._texts(path, old, new)
                found.append(Difference(path=path, old_mode=old_mode, new_mode=new_mode, texts=texts))
            left += await self._unlike_in(path, old, new)
        return found

    async def _unlike_in(self, folder: str, old: Entry | None, new: Entry | None) -> list[Pair]:
        """Last name first. Only files that are alike in all but their marks are read."""
        before, after = await asyncio.gather(self._old.entries(folder, old), self._new.entries(folder, new))
        unlike = {path for path in before.keys() | after.keys() if before.get(path) != after.get(path)}
        on_both = unlike & before.keys() & after.keys()
        if doubtful := [
            path for path in on_both if stat.S_ISREG(before[path].mode) and before[path][:4] == after[path][:4]
        ]:
            digests = await asyncio.gather(*(side.ask("digests", doubtful) for side in (self._old, self._new)))
            unlike -= {path for path, one, other in zip(doubtful, *digests, strict=True) if one == other}
        return [(path, before.get(path), after.get(path)) for path in sorted(unlike, reverse=True)]

    async def _texts(self, path: str, old: Entry | None, new: Entry | None) -> list[str] | None:
        return await self._budget.read_async(old, new, lambda _: self._old.text(path), lambda _: self._new.text(path))
