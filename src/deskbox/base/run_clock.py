"""Timers and timeouts for asyncio that count only the time in which a box runs."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterator

from ..guest.shared.clock import StoppableClock


class RunClock(StoppableClock):
    """A box's clock in the server. Every wait for the box is timed with it, in place of the event loop's."""

    def __init__(self) -> None:
        super().__init__()
        self.listeners: set[Callable[[], None]] = set()
        """Called whenever the clock is stopped or started."""

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        self.stop()
        try:
            self._notify()
            yield
        finally:
            self.start()
            self._notify()

    def call_later(self, seconds: float | None, callback: Callable[[], None]) -> "Timer":
        timer = Timer(self, callback)
        timer.restart(seconds)
        return timer

    @contextlib.asynccontextmanager
    async def timeout(self, seconds: float | None) -> AsyncIterator["Timer"]:
        """Like `asyncio.timeout`. Restart the timer that it yields to move the deadline."""
        async with asyncio.timeout(None) as scope:
            timer = self.call_later(seconds, lambda: scope.reschedule(0))
            try:
                yield timer
            finally:
                timer.cancel()

    def _notify(self) -> None:
        for listener in list(self.listeners):
            listener()


class Timer:
    """Calls back once. After that, or after `cancel`, restarting it does nothing."""

    def __init__(self, clock: RunClock, callback: Callable[[], None]) -> None:
        self.due: float | None = None
        self._clock, self._callback = clock, callback
        self._handle: asyncio.Handle | None = None
        self._is_over = False

    def restart(self, seconds: float | None) -> None:
        """Sets the time that is left. None is for ever."""
        if not self._is_over:
            self.due = None if seconds is None else self._clock.now() + seconds
            self._schedule()

    def cancel(self) -> None:
        self.restart(None)
        self._is_over = True

    def _schedule(self) -> None:
        if self._handle:
            self._handle.cancel()
        if self.due is None:
            self._clock.listeners.discard(self._schedule)
            return
        self._clock.listeners.add(self._schedule)
        left = self.due - self._clock.now()
        if left <= 0 or not self._clock.is_stopped:
            self._handle = asyncio.get_running_loop().call_later(max(0, left), self._fire)

    def _fire(self) -> None:
        self.cancel()
        self._callback()
