"""A box's deadlines: the end of its lifetime or retention, and its idle timeout."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from ..state.clock import Clock, Timer
from ..state.records import BoxRecord

# Otherwise a box with a short lifetime would be suspended again during the request that resumed it.
_MIN_LIFETIME_AFTER_RESUME = 300
# Otherwise a busy box with a very short idle timeout would be polled continuously.
_MIN_IDLE_CHECK_INTERVAL = 1


class Timers:
    def __init__(self, clock: Clock, callback: Callable[[], Any]) -> None:
        self.active_uses = 0
        self._clock, self._callback = clock, callback
        self._last_used = self._next_check = clock.now()
        self._timer: Timer | None = None

    @property
    def unused_for(self) -> float:
        return 0 if self.active_uses else self._clock.now() - self._last_used

    def touch(self) -> None:
        self._last_used = self._clock.now()

    def mark_busy(self) -> None:
        self.touch()
        self._next_check = self._last_used + _MIN_IDLE_CHECK_INTERVAL

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        self.active_uses += 1
        try:
            yield
        finally:
            self.active_uses -= 1
            self.touch()

    def has_expired(self, record: BoxRecord) -> bool:
        return record.expires_at is not None and self._clock.now() >= record.expires_at

    def is_idle(self, record: BoxRecord, state: str) -> bool:
        idle_at = self._idle_at(record, state)
        return idle_at is not None and self._clock.now() >= idle_at

    def schedule(self, record: BoxRecord, state: str) -> None:
        self.cancel()
        times = [when for when in (record.expires_at, self._idle_at(record, state)) if when is not None]
        if times and state != "gone" and not record.deleting:
            self._timer = self._clock.call_at(min(times), self._callback)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()

    def resume_fields(self, record: BoxRecord) -> dict[str, Any]:
        """Returns the record changes for a box that runs again. A suspended box's lifetime starts over."""
        if record.suspended_at is None:
            return {}
        lifetime = record.spec.lifetime_seconds
        expires_at = lifetime and self._clock.now() + max(lifetime, _MIN_LIFETIME_AFTER_RESUME)
        return {"suspended_at": None, "expires_at": expires_at}

    def _idle_at(self, record: BoxRecord, state: str) -> float | None:
        timeout = record.spec.idle_timeout_seconds
        return max(self._last_used + timeout, self._next_check) if timeout and state == "running" else None


def suspension_fields(since: float, retention: float | None) -> dict[str, Any]:
    """Returns the record changes for a suspended box, whose retention replaces its lifetime."""
    return {"suspended_at": since, "expires_at": retention and since + retention}
