"""The order in which state is written, and the writes that wait for room on the disk.

A change that loosens something is stored first, and does not happen if that fails. A change that makes things safer
happens first, and its write is queued until it succeeds.
"""

import asyncio
import logging
import sqlite3
from collections.abc import Callable
from typing import TypeVar

from ..base.ballast import Ballast
from ..base.errors import DeskboxError
from ..base.sqlite import DatabaseThread
from ..base.state_file import disk_errors

_RETRY_SECONDS = 1

_Result = TypeVar("_Result")

log = logging.getLogger("deskbox")


class Writer:
    """Runs writes on one thread, in the order of the calls. Only that thread touches the queue."""

    def __init__(self, thread: DatabaseThread, ballast: Ballast) -> None:
        self._thread, self._ballast = thread, ballast
        self._queue: dict[str, Callable[[], object]] = {}
        self._failures: dict[str, OSError | sqlite3.Error] = {}

    async def write(self, work: Callable[[], _Result], *, urgent: bool = False) -> _Result:
        """Writes now, or raises. Queued writes go first, so that none of them can undo this one later.

        A write that the owner needs in order to make room is `urgent`, and may use all of the ballast.
        """

        def in_order() -> _Result:
            self._drain()
            for failure in self._failures.values():
                raise failure
            self._ballast.make_room(urgent=urgent)
            return work()

        with disk_errors():
            return await self._thread.run(in_order)

    def queue(self, key: str, work: Callable[[], object]) -> None:
        """Writes a change that is in force already, as soon as possible. It replaces a queued write with this key."""

        def add() -> None:
            self._queue.pop(key, None)
            self._queue[key] = work
            self._drain()

        self._thread.submit(add)

    async def flush(self) -> None:
        """Waits until each queued write has been tried."""
        await self._thread.run(self._drain)

    async def confirm(self, *keys: str) -> None:
        """Waits for the queued writes with these keys, and raises `not_saved` if one is still waiting."""
        for failure in await self._thread.run(lambda: [self._failures[key] for key in keys if key in self._failures]):
            message = f"This is in force, but it is not saved yet ({_reason(failure)}), so a restart would undo it."
            raise DeskboxError("not_saved", f"{message} Free some space in DESKBOX_HOME, and it is saved by itself.")

    async def keep_trying(self) -> None:
        """Retries the queued writes, and then takes the ballast back. It runs until it is cancelled."""
        while True:
            await asyncio.sleep(_RETRY_SECONDS)
            await self.flush()
            await asyncio.to_thread(self._ballast.refill)

    async def close(self) -> None:
        await self.flush()
        if self._failures:
            log.error("These changes could not be saved, and end with this server: %s.", ", ".join(self._failures))

    def _drain(self) -> None:
        for key, work in list(self._queue.items()):
            self._ballast.make_room(urgent=True)
            try:
                work()
            except (OSError, sqlite3.OperationalError) as error:
                if key not in self._failures:
                    log.warning("A change to %s is in force, and waits to be saved: %s.", key, _reason(error))
                self._failures[key] = error
                continue
            except sqlite3.Error:  # it would never succeed, and would hold up every other write
                log.exception("A change to %s cannot be saved.", key)
            del self._queue[key]
            self._failures.pop(key, None)


def _reason(error: OSError | sqlite3.Error) -> str:
    return getattr(error, "strerror", None) or str(error)
