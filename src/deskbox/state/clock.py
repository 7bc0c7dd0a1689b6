"""The clock for lifetimes and idle timeouts. Tests substitute their own."""

import asyncio
import time
from collections.abc import Callable
from typing import Protocol

# The event loop's clock stops while a laptop sleeps, so a long wait is cut short to check the wall clock.
_MAX_WAIT = 600


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock:
    def now(self) -> float:
        return time.time()

    def call_at(self, when: float, callback: Callable[[], None]) -> Timer:
        """Schedules the callback. It may be called early, so it must check the time."""
        return asyncio.get_running_loop().call_later(min(max(0.001, when - self.now()), _MAX_WAIT), callback)
