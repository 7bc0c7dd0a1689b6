"""The runtimes that this server has opened."""

import asyncio
import logging
from collections.abc import Callable, Iterator

from ..base.settings import Settings
from ..egress.policy import Attempt
from ..runtimes import Runtime
from ..runtimes.registry import runtime_class

_NO_ISOLATION = (
    "The %s runtime isolates nothing: agents can do all that the server can, and can read its tokens and credentials."
)

log = logging.getLogger("deskbox")


class OpenRuntimes:
    """Opens each runtime once, when it is first needed. Iterating yields those that are open."""

    def __init__(self, settings: Settings) -> None:
        self.traffic_listeners: dict[str, Callable[[Attempt, int], None]] = {}
        """By box id, the callback for the connection attempts that the box's runtime reports."""
        self._settings = settings
        self._runtimes: dict[str, Runtime] = {}
        self._open_lock = asyncio.Lock()

    def __iter__(self) -> Iterator[Runtime]:
        return iter(list(self._runtimes.values()))

    async def get(self, name: str) -> Runtime:
        if name not in self._runtimes:
            async with self._open_lock:
                if name not in self._runtimes:
                    self._runtimes[name] = await self._open(name)
        return self._runtimes[name]

    async def close(self) -> None:
        for runtime in self:
            await runtime.close()

    async def _open(self, name: str) -> Runtime:
        runtime = runtime_class(name)(self._settings)
        runtime.on_attempt = self._on_attempt
        await runtime.open()
        if not (runtime.capabilities.isolated or runtime.capabilities.separate_user):
            log.warning(_NO_ISOLATION, name)
        return runtime

    def _on_attempt(self, box_id: str, attempt: Attempt, count: int) -> None:
        if listener := self.traffic_listeners.get(box_id):
            listener(attempt, count)
