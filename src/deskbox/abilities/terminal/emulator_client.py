"""The server's handle on one terminal's emulator process."""

import asyncio
import subprocess
from collections.abc import Callable
from typing import Any, Self

from ...base.rpc import Fields
from ...base.workers import RpcClient, WorkerLostError, module_command
from ...box.workers import BoxWorkers

_TIMEOUT = 60


class Emulator:
    def __init__(self, workers: BoxWorkers, rpc: RpcClient, process: subprocess.Popen[bytes]) -> None:
        self.closed = False
        self.on_close: Callable[[], object] = lambda: None
        self._workers = workers
        self._rpc = rpc
        self._process = process
        self._listener = asyncio.create_task(rpc.next_event())  # this worker sends no events
        self._listener.add_done_callback(lambda _: self.close())

    @classmethod
    async def start(cls, workers: BoxWorkers) -> Self:
        rpc = RpcClient()
        return cls(workers, rpc, await workers.start(rpc, module_command("deskbox.abilities.terminal.emulator.worker")))

    async def ask(self, op: str, blob: bytes = b"", **args: Any) -> Fields:
        """Returns a request's result, with its bytes as `blob`. Raises WorkerLostError if the worker dies or hangs."""
        await self._workers.turn()
        try:
            result, blob = await self._rpc.call(op, args, blob, timeout=_TIMEOUT)
        except (TimeoutError, WorkerLostError):
            self.close()
            raise WorkerLostError from None
        return {**result, "blob": blob}

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self.on_close()
            self._rpc.close()
            self._workers.stop(self._process)
