"""The time that lifetimes and idle timeouts go by. Tests put in their own."""

import asyncio
import time
from collections.abc import Callable
from typing import Protocol

# The event loop's clock stands still while a laptop sleeps, so a long wait is checked against the wall now and then.
_LONGEST_WAIT = 600


class Alarm(Protocol):
    def cancel(self) -> None: ...


class Clock:
    def now(self) -> float:
        return time.time()

    def call_at(self, when: float, callback: Callable[[], None]) -> Alarm:
        """The call may come early, so the callback checks the time."""
        return asyncio.get_running_loop().call_later(min(max(0.001, when - self.now()), _LONGEST_WAIT), callback)
