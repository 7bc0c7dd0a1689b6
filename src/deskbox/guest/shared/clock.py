"""The clock that timeouts are measured on. It stands still while a box is frozen, so that time counts against none."""

import time


class StoppableClock:
    """A monotonic clock in seconds. Stops nest: it runs again once each `stop` has had its `start`."""

    def __init__(self) -> None:
        self.lag = 0.0
        """How far the running clock is behind the system's."""
        self._stops = 0
        self._stopped_at = 0.0

    @property
    def is_stopped(self) -> bool:
        return self._stops > 0

    def now(self) -> float:
        return self._stopped_at if self._stops else time.monotonic() - self.lag

    def stop(self) -> None:
        self._stopped_at = self.now()
        self._stops += 1

    def start(self) -> None:
        self.lag = time.monotonic() - self._stopped_at
        self._stops -= 1
