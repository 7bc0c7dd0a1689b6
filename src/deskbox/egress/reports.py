"""Reports of a box's connection attempts to the server, rate-limited so that a box cannot flood it."""

import asyncio
import collections
import dataclasses
from collections.abc import Callable

_MAX_IMMEDIATE = 40
_MAX_PENDING = 40
_PERIOD = 1


@dataclasses.dataclass(frozen=True)
class Attempt:
    host: str
    port: int | None
    """None for a DNS query."""
    allowed: bool
    reason: str | None = None
    rule: str | None = None
    """The allow rule that would permit the attempt, if there is one."""


AttemptCallback = Callable[[str, Attempt, int], None]
"""A callback that receives a box's id, an attempt, and how many times it was made."""


class ReportThrottle:
    """Sends each second's first attempts at once, to precede the command's result, and batches the rest."""

    def __init__(self, deliver: Callable[[Attempt, int], None]) -> None:
        self._deliver = deliver
        self._sent: collections.Counter[bool] = collections.Counter()
        self._pending: collections.Counter[Attempt] = collections.Counter()

    def add(self, attempt: Attempt) -> None:
        if not self._sent:
            asyncio.get_running_loop().call_later(_PERIOD, self._flush)
        self._sent[attempt.allowed] += 1
        if self._sent[attempt.allowed] <= _MAX_IMMEDIATE:
            self._deliver(attempt, 1)
        elif attempt in self._pending or len(self._pending) < _MAX_PENDING:
            self._pending[attempt] += 1

    def _flush(self) -> None:
        for attempt, count in self._pending.items():
            self._deliver(attempt, count)
        self._pending.clear()
        self._sent.clear()
