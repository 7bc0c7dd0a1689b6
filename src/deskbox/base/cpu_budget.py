"""Holds work to a CPU limit where no cgroup does."""

import time

_BURST_SECONDS = 1


class CpuBudget:
    """A token bucket of CPU time, which fills at `cpus` seconds a second. With 0 there is no limit."""

    def __init__(self, cpus: float) -> None:
        self.cpus = cpus
        self._credit: float = _BURST_SECONDS
        self._charged_at = time.monotonic()

    def charge(self, seconds: float) -> float:
        """Records CPU time that was used, and returns how long the work must now rest."""
        if not self.cpus:
            return 0
        before, self._charged_at = self._charged_at, time.monotonic()
        self._credit = min(_BURST_SECONDS, self._credit + (self._charged_at - before) * self.cpus - seconds)
        return max(0, -self._credit / self.cpus)
