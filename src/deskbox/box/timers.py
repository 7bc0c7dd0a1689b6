"""When a box is due: at the end of its lifetime or its retention, and once it has been idle for long enough."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from ..state.clock import Alarm, Clock
from ..state.database import BoxRecord

# Or a box with a short lifetime would be suspended again in the middle of the request that woke it.
_LEAST_AFTER_WAKING = 300
# Or a working box with a very short idle timeout would be asked without pause.
_LEAST_BETWEEN_LOOKS = 1


class Timekeeper:
    def __init__(self, clock: Clock, ring: Callable[[], Any]) -> None:
        self.uses = 0
        self._clock, self._ring = clock, ring
        self._last_used = self._next_look = clock.now()
        self._alarm: Alarm | None = None

    def touch(self) -> None:
        self._last_used = self._clock.now()

    def found_working(self) -> None:
        self.touch()
        self._next_look = self._last_used + _LEAST_BETWEEN_LOOKS

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        self.uses += 1
        try:
            yield
        finally:
            self.uses -= 1
            self.touch()

    def has_expired(self, record: BoxRecord) -> bool:
        return record.expires_at is not None and self._clock.now() >= record.expires_at

    def is_idle(self, record: BoxRecord, state: str) -> bool:
        idle_at = self._idle_at(record, state)
        return idle_at is not None and self._clock.now() >= idle_at

    def arm(self, record: BoxRecord, state: str) -> None:
        self.disarm()
        times = [when for when in (record.expires_at, self._idle_at(record, state)) if when is not None]
        if times and state != "gone" and not record.deleting:
            self._alarm = self._clock.call_at(min(times), self._ring)

    def disarm(self) -> None:
        if self._alarm:
            self._alarm.cancel()

    def waking(self, record: BoxRecord) -> dict[str, Any]:
        """The changes to the record of a box that runs again. If it was suspended, its lifetime begins anew."""
        if record.suspended_at is None:
            return {}
        lifetime = record.spec.lifetime_seconds
        return {"suspended_at": None, "expires_at": lifetime and self._clock.now() + max(lifetime, _LEAST_AFTER_WAKING)}

    def _idle_at(self, record: BoxRecord, state: str) -> float | None:
        timeout = record.spec.idle_timeout_seconds
        return max(self._last_used + timeout, self._next_look) if timeout and state == "running" else None


def suspension(since: float, retention: float | None) -> dict[str, Any]:
    """The changes to the record of a box whose lifetime is set aside."""
    return {"suspended_at": since, "expires_at": retention and since + retention}
