"""An asyncio condition that needs no lock."""

import asyncio
import weakref
from collections.abc import Callable


class Changes:
    """Wakes tasks that wait for a condition. Code that may have made a condition true calls `notify`."""

    def __init__(self) -> None:
        self.count = 0
        self._followers: weakref.WeakSet[Changes] = weakref.WeakSet()
        self._event = asyncio.Event()

    def notify(self) -> None:
        self.count += 1
        self._event.set()
        self._event = asyncio.Event()
        for follower in self._followers:
            follower.notify()

    def add_follower(self, follower: "Changes") -> None:
        self._followers.add(follower)

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Waits until `condition` holds. Returns False if the timeout came first."""
        try:
            async with asyncio.timeout(timeout):
                while not condition():
                    await self._event.wait()
        except TimeoutError:
            return bool(condition())
        return True

    async def after(self, count: int, timeout: float | None = None) -> bool:
        return await self.until(lambda: self.count != count, timeout)
