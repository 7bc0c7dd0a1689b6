"""Idempotency-Key: a repeated request gets the first one's response, even while that is still in progress."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from ....manager.manager import BoxManager
from .. import errors

_MAX_ENTRIES = 4096


class _Entry(NamedTuple):
    digest: str
    task: asyncio.Task[object]


class IdempotencyCache:
    def __init__(self, boxes: BoxManager) -> None:
        self._tasks = boxes.tasks
        self._entries: dict[tuple[str, str], _Entry] = {}
        boxes.tokens.on_revoke.append(self._forget)

    async def run(self, token_id: str, key: str, digest: str, operation: Callable[[], Awaitable[object]]) -> object:
        """Runs an operation, or returns its earlier result. A failure is not cached, so that a retry can succeed."""
        entry = self._entries.get((token_id, key))
        if entry is None or (entry.task.done() and entry.task.exception()):
            if len(self._entries) >= _MAX_ENTRIES:
                del self._entries[next(iter(self._entries))]
            entry = self._entries[token_id, key] = _Entry(digest, self._tasks.spawn(operation(), quiet=True))
        if entry.digest != digest:
            raise errors.key_reused()
        return await asyncio.shield(entry.task)

    def _forget(self, token_id: str) -> None:
        self._entries = {key: entry for key, entry in self._entries.items() if key[0] != token_id}
