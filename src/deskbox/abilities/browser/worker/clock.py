"""The box's clock in the browser worker, which keeps running while the browser is frozen.

The server shares the clock through a file that holds one number, so that no read sees half a change: the clock's lag
while it runs, and its time, negated, while it is stopped. clock.js reads it for Playwright's driver.
"""

import asyncio
import os
import struct
import time

from ....guest.shared.clock import StoppableClock

FILE_NAME = "clock"
PATH_ENV_VAR = "BOX_CLOCK"

_NUMBER = struct.Struct("<d")


def publish(fd: int, clock: StoppableClock) -> None:
    os.pwrite(fd, _NUMBER.pack(-clock.now() if clock.is_stopped else clock.lag), 0)


class BoxTimeLoop(asyncio.SelectorEventLoop):
    """An event loop whose timers all follow the box's clock."""

    def __init__(self) -> None:
        self._clock_fd = os.open(os.environ[PATH_ENV_VAR], os.O_RDONLY)
        super().__init__()

    def time(self) -> float:
        number: float = _NUMBER.unpack(os.pread(self._clock_fd, _NUMBER.size, 0))[0]
        return -number if number < 0 else time.monotonic() - number
