"""The server's handle on one WhatsApp worker process."""

import asyncio
import contextlib
import subprocess
from pathlib import Path
from typing import Any

from ...base.errors import DeskboxError
from ...base.workers import RemoteError, RpcClient, WorkerLostError, module_command

_MAX_REPLY_SIZE = 1 << 20
_MAX_LOG_SIZE = 16 << 20
_EXIT_TIMEOUT = 10


class Process:
    def __init__(self) -> None:
        self.rpc = RpcClient(max_reply=_MAX_REPLY_SIZE)
        self._child: subprocess.Popen[bytes] | None = None

    async def start(self, folder: Path, log: Path, phone: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            if log.stat().st_size > _MAX_LOG_SIZE:
                log.replace(f"{log}.1")
        self._child = await self.rpc.start(module_command(f"{__package__}.worker", str(folder), phone), log)

    async def ask(self, op: str, args: dict[str, object], *, timeout: float, if_lost: str) -> Any:
        """Returns a request's result. `if_lost` is the error code for when the worker does not report the outcome."""
        if not self.rpc.is_connected:
            raise DeskboxError("account_unavailable", "WhatsApp's worker has just ended. Try again in a moment.")
        try:
            return (await self.rpc.call(op, args, timeout=timeout))[0]
        except RemoteError as error:
            raise DeskboxError(error.code or if_lost, error.detail) from None
        except WorkerLostError:
            raise DeskboxError(if_lost, "WhatsApp's worker ended before it answered.") from None
        except TimeoutError:
            raise DeskboxError(if_lost, f"WhatsApp did not answer within {timeout:g} s.") from None

    async def end(self) -> None:
        """Disconnects, and gives the worker time to finish writing its history."""
        self.rpc.close()
        if self._child:
            await asyncio.to_thread(_reap, self._child)


def _reap(child: subprocess.Popen[bytes]) -> None:
    try:
        child.wait(_EXIT_TIMEOUT)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()
