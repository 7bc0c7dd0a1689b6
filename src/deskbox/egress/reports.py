"""Telling the server of a box's connections, at a pace that the box cannot raise."""

import asyncio
import collections
import dataclasses
from collections.abc import Callable

_AT_ONCE = 40
_MOST_WAITING = 40
_PERIOD = 1


@dataclasses.dataclass(frozen=True)
class Attempt:
    host: str
    port: int | None
    """None for a look-up."""
    allowed: bool
    reason: str | None = None
    rule: str | None = None
    """What would allow it, if anything may."""


Listener = Callable[[str, Attempt, int], None]
"""Is told a box's id, what it tried, and how many times."""


class Reports:
    """The first few in each second go at once, to arrive before the command's result. The rest are counted."""

    def __init__(self, deliver: Callable[[Attempt, int], None]) -> None:
        self._deliver = deliver
        self._sent: collections.Counter[bool] = collections.Counter()
        self._waiting: collections.Counter[Attempt] = collections.Counter()

    def add(self, attempt: Attempt) -> None:
        if not self._sent:
            asyncio.get_running_loop().call_later(_PERIOD, self._flush)
        self._sent[attempt.allowed] += 1
        if self._sent[attempt.allowed] <= _AT_ONCE:
            self._deliver(attempt, 1)
        elif attempt in self._waiting or len(self._waiting) < _MOST_WAITING:
            self._waiting[attempt] += 1

    def _flush(self) -> None:
        for attempt, count in self._waiting.items():
            self._deliver(attempt, count)
        self._waiting.clear()
        self._sent.clear()
