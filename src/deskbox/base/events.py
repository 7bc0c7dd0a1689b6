"""Waiting until something is true."""

import asyncio
import weakref
from collections.abc import Callable


class Changes:
    """Whoever may have made a waiter's condition true calls `notify`."""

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

    def also_tell(self, follower: "Changes") -> None:
        self._followers.add(follower)

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """False if the time ran out first."""
        try:
            async with asyncio.timeout(timeout):
                while not condition():
                    await self._event.wait()
        except TimeoutError:
            return bool(condition())
        return True

    async def after(self, count: int, timeout: float | None = None) -> bool:
        return await self.until(lambda: self.count != count, timeout)
