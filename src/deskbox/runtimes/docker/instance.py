"""A running box of the docker runtime."""

import asyncio
import contextlib
import socket
from collections.abc import Sequence
from typing import Any

from ...base.errors import DeskboxError
from ...base.settings import Settings
from ...base.tasks import backoff
from ...images.engine import Engine, EngineError
from .. import mount_protection
from ..box_config import BoxConfig, Mount
from ..interface import Usage
from ..relayed import MAX_RETRY_DELAY, Relay, RelayedInstance
from .covers import CoverHelper
from .state import container_name
from .streams import last_log_line, open_relay


class DockerInstance(RelayedInstance):
    def __init__(
        self,
        engine: Engine,
        box: BoxConfig,
        run: dict[str, Any],
        settings: Settings,
        covers: CoverHelper,
        paused: bool = False,
    ) -> None:
        super().__init__(box, run)
        self._settings, self._covers, self._layout = settings, covers, run.get("layout")
        self._engine, self._folders = engine, run["folders"]
        self._name = container_name(box.id)
        self._route = f"/containers/{self._name}"
        self._last_log_line = ""
        self._unpaused = asyncio.Event()
        if not paused:
            self._unpaused.set()

    async def connect(self) -> socket.socket:
        return (await self._open_stream())[0]

    async def _open_stream(self) -> Relay:
        await self._unpaused.wait()  # an engine runs nothing in a paused container
        try:
            return await open_relay(self._engine, self._name, self.tasks)
        except EngineError as error:
            raise ConnectionRefusedError(error.detail) from None

    async def wait(self) -> None:
        """Returns once the container has ended. An unreachable engine may still be running it, so that is retried."""
        delays = backoff(0.1, MAX_RETRY_DELAY)
        while True:
            with contextlib.suppress(DeskboxError, ValueError):
                await self._engine.call_or_none("POST", f"{self._route}/wait", timeout=None)
                if not is_running(await self._engine.container(self._name)):
                    return
            await asyncio.sleep(next(delays))

    async def kill(self) -> None:
        container = await self._engine.container(self._name)
        if is_running(container):
            await kill_container(self._engine, self._name, container)
        elif container:
            self._last_log_line = await last_log_line(self._engine, self._name)
        await self.release()

    async def release(self) -> None:
        self._unpaused.set()
        await super().release()

    async def set_paused(self, paused: bool) -> None:
        if (await self._engine.call("GET", f"{self._route}/json"))["State"]["Paused"] != paused:
            await self._engine.call("POST", f"{self._route}/{'pause' if paused else 'unpause'}")
        (self._unpaused.clear if paused else self._unpaused.set)()

    async def usage(self) -> Usage:
        if self._engine.is_podman and not self._unpaused.is_set():  # Podman has no statistics for a paused one
            return Usage(memory_bytes=0, cpu_seconds=0, processes=0)
        stats = await self._engine.call("GET", f"{self._route}/stats", **{"stream": False, "one-shot": True}) or {}
        memory = stats.get("memory_stats", {})
        counters = memory.get("stats") or {}
        reclaimable = counters.get("total_inactive_file", counters.get("inactive_file", 0))
        return Usage(
            memory_bytes=max(0, memory.get("usage", 0) - reclaimable),
            cpu_seconds=stats.get("cpu_stats", {}).get("cpu_usage", {}).get("total_usage", 0) / 1e9,
            processes=stats.get("pids_stats", {}).get("current", 0),
        )

    def replaced_folder(self) -> str | None:
        return mount_protection.first_replaced(self._folders)

    async def add_covers(self, mounts: Sequence[Mount]) -> bool:
        arguments = self._layout, self._box, mounts, self._settings
        folders = await asyncio.to_thread(mount_protection.in_running_box, *arguments)
        return folders is not None and await self._covers.add(self._box, folders)

    def explain_failure(self) -> str:
        if self._last_log_line:
            return f"Its guest ended at once: {self._last_log_line}. Run `deskbox doctor`."
        return "Its guest did not answer. If the box has a memory or process limit, raise it."


def is_running(container: dict[str, Any] | None) -> bool:
    return bool(container and (container["State"]["Running"] or container["State"]["Paused"]))


async def kill_container(engine: Engine, name: str, container: dict[str, Any]) -> None:
    """Kills a container, paused or not, and waits for it to exit."""
    route = f"/containers/{name}"
    with contextlib.suppress(EngineError):  # it ended meanwhile; if it did not, the wait times out
        if container["State"]["Paused"]:
            await engine.call("POST", f"{route}/unpause")
        await engine.call("POST", f"{route}/kill")
    await engine.call_or_none("POST", f"{route}/wait")
