"""Supervising one run of a box, from its start until it stops."""

import asyncio
from collections.abc import Awaitable, Callable

from ..base.errors import DeskboxError
from ..base.tasks import BackgroundTasks
from ..runtimes import Instance
from ..state.records import BoxRecord
from ..transport import Fields
from . import lifecycle_requests
from .guest_client import Guest


class Supervisor:
    """Owns a running instance and the connection to its guest.

    It calls `on_failure` with the reason when the instance exits by itself, or when its guest breaks the protocol.
    """

    def __init__(
        self,
        instance: Instance,
        guest_settings: Fields,
        tasks: BackgroundTasks,
        on_failure: Callable[[Instance, str], Awaitable[None]],
    ) -> None:
        self.instance = instance
        self.guest = Guest(instance, guest_settings, self._on_violation)
        self._tasks, self._on_failure = tasks, on_failure
        self._watcher = tasks.spawn(self._watch_for_exit(), quiet=True)

    async def run_start_commands(self, record: BoxRecord) -> None:
        await lifecycle_requests.run_start_commands(self.guest, self.instance, record)

    async def wait_for_exit(self, timeout: float) -> None:
        await asyncio.wait([self._watcher], timeout=timeout)

    async def terminate(self, *, graceful: bool, is_paused: bool) -> None:
        """Kills the instance. If `graceful`, its programs first get time to save their work."""
        self._watcher.cancel()
        await asyncio.wait([self._watcher])
        if graceful:
            await lifecycle_requests.shut_down(self.guest, self.instance, is_paused=is_paused)
        try:
            await self.instance.kill()
        except DeskboxError:  # the runtime is unreachable, so the box counts as running until it is seen to exit
            self._watcher = self._tasks.spawn(self._watch_for_exit(), quiet=True)
            raise
        self.guest.close()

    def detach(self) -> None:
        """Stops supervising, and leaves the instance running."""
        self._watcher.cancel()
        self.guest.close()

    async def _watch_for_exit(self) -> None:
        await self.instance.wait()
        await self._on_failure(self.instance, self.instance.explain_end())

    def _on_violation(self, violation: str) -> None:
        self._tasks.spawn(self._on_failure(self.instance, f"its guest broke the protocol ({violation})"))
