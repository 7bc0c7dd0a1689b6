"""Boxes that are reached over a stream which the server must carry, and whose guests carry their traffic in turn."""

import asyncio
import contextlib
import secrets
import socket
from abc import abstractmethod
from collections.abc import Awaitable, Coroutine
from typing import Any

from ..base.errors import DeskboxError
from ..egress.worker_client import Egress
from .interface import BoxConfig, Instance

LONGEST_PAUSE = 5

Carried = tuple[socket.socket, asyncio.Task[None]]
"""A socket, and the task that serves it until either end closes."""


class CarriedInstance(Instance):
    def __init__(self, box: BoxConfig) -> None:
        self._box = box
        self._egress_key = ""
        self._tasks: set[asyncio.Future[None]] = set()

    @abstractmethod
    async def _open_stream(self) -> Carried:
        """To the guest, in the plain, for the egress worker to be handed."""

    def carry_traffic(self, egress: Egress) -> None:
        async def keep_connected() -> None:
            pause, clock = 0.0, asyncio.get_running_loop().time
            while True:
                began = clock()
                with contextlib.suppress(DeskboxError, OSError):
                    connection, carrying = await self._open_stream()
                    self._keep(carrying)
                    with connection:
                        self._egress_key = secrets.token_hex(8)
                        await self._configure(egress, connection.fileno())
                    await asyncio.wait([carrying])
                pause = min(2 * pause or 0.05, LONGEST_PAUSE) if clock() - began < LONGEST_PAUSE else 0
                await asyncio.sleep(pause)

        if self.carried_roles:
            self._keep(keep_connected())

    async def set_network(self, box: BoxConfig, egress: Egress) -> None:
        self._box = box
        await self._configure(egress)

    async def release(self) -> None:
        """Closes every stream to the box."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _configure(self, egress: Egress, *fds: int) -> None:
        box = self._box
        await egress.configure(self._egress_key, box.id, box.name, box.network, self.carried_roles, fds)

    def _keep(self, work: Awaitable[None]) -> None:
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


async def until_one_ends(*directions: Coroutine[Any, Any, None]) -> None:
    tasks = [asyncio.create_task(direction) for direction in directions]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)  # whoever holds the socket sees that it ended
