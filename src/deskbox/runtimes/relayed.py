"""Boxes that the server reaches by relaying a remote stream, and whose guests relay their network traffic in turn."""

import asyncio
import contextlib
import functools
import secrets
import socket
from abc import abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import Any

from ..base.errors import DeskboxError
from ..base.tasks import BackgroundTasks, backoff, run_until_first_done
from ..egress import listeners, streams
from ..egress.worker_client import EgressClient
from ..images.config import ImageConfig
from .box_config import BoxConfig
from .interface import Instance

MAX_RETRY_DELAY = 5
READ_BYTES = 256 << 10

Relay = tuple[socket.socket, asyncio.Task[None]]
"""A local socket, and the task that relays it until either end closes."""


def run_record(box: BoxConfig, image: ImageConfig, roles: Sequence[str], env: Mapping[str, str]) -> dict[str, Any]:
    """Returns what a start gives a box. It is stored, so that a later server can take the box over."""
    return {
        "workspace": image.workspace(box.workspace),
        "env": {**image.variables, **env},
        "user": image.user,
        "enforced": {name: "soft" if name == "disk_mb" else "hard" for name in box.limits},
        "roles": roles,
    }


class RelayedInstance(Instance):
    """A running box whose traffic reaches the egress worker over a stream to its guest."""

    def __init__(self, box: BoxConfig, run: Mapping[str, Any]) -> None:
        self.workspace, self.env, self.user, self.scratch = run["workspace"], run["env"], run["user"], "/"
        self.enforced, self.late_env = run["enforced"], run.get("late_env", {})
        # Its host ports may have changed since it started.
        self.relayed_roles = _roles(box) if run["roles"] else []
        self._box = box
        self._egress_key = ""
        self.tasks = BackgroundTasks()

    @abstractmethod
    async def _open_stream(self) -> Relay:
        """Opens an unencrypted stream to the guest, for the egress worker. `release` must end its task."""

    def relay_traffic(self, egress: EgressClient) -> None:
        """Keeps the guest connected to the egress worker, if the box has a network."""

        async def keep_connected() -> None:
            delays, clock = backoff(0.05, MAX_RETRY_DELAY), asyncio.get_running_loop().time
            while True:
                started_at = clock()
                with contextlib.suppress(DeskboxError, OSError):
                    connection, relay_task = await self._open_stream()
                    with connection:
                        self._egress_key = secrets.token_hex(8)
                        await self._configure(egress, connection.fileno())
                    await asyncio.wait([relay_task])
                if clock() - started_at < MAX_RETRY_DELAY:
                    await asyncio.sleep(next(delays))
                else:
                    delays = backoff(0.05, MAX_RETRY_DELAY)

        if self.relayed_roles:
            self.tasks.spawn(keep_connected())

    async def set_network(self, box: BoxConfig, egress: EgressClient) -> None:
        before, self._box = self._box, box
        await self._configure(egress)
        if self.relayed_roles and (roles := _roles(box)) != self.relayed_roles:
            self.relayed_roles = roles
            listeners.report_taken(box.name, await egress.set_listeners(self._egress_key, roles), before.network)

    async def release(self) -> None:
        """Closes every stream to the box."""
        await self.tasks.close()

    async def _configure(self, egress: EgressClient, *fds: int) -> None:
        box, cpus = self._box, self._box.limits.get("cpus", 0)
        await egress.configure(self._egress_key, box.id, box.name, box.network, self.relayed_roles, fds, cpus)


def _roles(box: BoxConfig) -> list[str]:
    """Returns the roles for a box that has listeners, which it keeps if its network is turned off."""
    return listeners.roles(box.network) or list(listeners.BASIC_ROLES)


async def relay_to_socket(
    incoming: AsyncIterator[bytes],
    send: Callable[[bytes], Awaitable[object]],
    cleanup: contextlib.AsyncExitStack,
    tasks: BackgroundTasks,
) -> Relay:
    """Turns a remote stream into a local socket, by copying in both directions until either end closes.

    The copying task is one of `tasks`, and takes over the callbacks in `cleanup`.
    """
    ours, theirs = socket.socketpair()
    reader, writer = await asyncio.open_unix_connection(sock=ours, limit=READ_BYTES)
    cleanup.callback(writer.close)

    async def run(cleanup: contextlib.AsyncExitStack) -> None:
        async with cleanup:
            deliver = functools.partial(streams.send, writer)
            await run_until_first_done(_copy(read_chunks(reader), send), _copy(incoming, deliver))

    task = tasks.spawn(run(cleanup.pop_all()))
    await asyncio.sleep(0)  # a task that is cancelled before it has started would close nothing
    return theirs, task


async def read_chunks(reader: asyncio.StreamReader) -> AsyncIterator[bytes]:
    while data := await reader.read(READ_BYTES):
        yield data


async def _copy(source: AsyncIterator[bytes], send: Callable[[bytes], Awaitable[object]]) -> None:
    async for data in source:
        await send(data)
