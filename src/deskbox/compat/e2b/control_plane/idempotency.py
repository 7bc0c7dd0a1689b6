"""Idempotency-Key: a request that comes again gets the first one's answer, also while that is under way."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from ....manager.manager import Boxes
from .. import errors

_MOST_KEPT = 4096


class _First(NamedTuple):
    digest: str
    answer: asyncio.Task[object]


class Repeats:
    def __init__(self, boxes: Boxes) -> None:
        self._tasks = boxes.tasks
        self._seen: dict[tuple[str, str], _First] = {}
        boxes.tokens.on_revoke.append(self._forget)

    async def once(self, token_id: str, key: str, digest: str, work: Callable[[], Awaitable[object]]) -> object:
        """A failure is not kept, so that trying again can help."""
        first = self._seen.get((token_id, key))
        if first is None or (first.answer.done() and first.answer.exception()):
            if len(self._seen) >= _MOST_KEPT:
                del self._seen[next(iter(self._seen))]
            first = self._seen[token_id, key] = _First(digest, self._tasks.spawn(work(), quiet=True))
        if first.digest != digest:
            raise errors.key_reused()
        return await asyncio.shield(first.answer)

    def _forget(self, token_id: str) -> None:
        self._seen = {key: first for key, first in self._seen.items() if key[0] != token_id}
