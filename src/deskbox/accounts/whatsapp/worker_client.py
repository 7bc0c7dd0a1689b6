"""The server's handle on one run of the worker."""

import asyncio
import contextlib
import itertools
import json
import socket
import subprocess
from pathlib import Path
from typing import Any

from ...base import workers
from ...base.errors import DeskboxError

_LENGTH = 4
_LARGEST_REPLY = 1 << 20
_LARGEST_LOG = 16 << 20
_END_TIMEOUT = 10


class Process:
    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._asked: dict[int, asyncio.Future[dict[str, Any]]] = {}
        self._child: subprocess.Popen[bytes] | None = None
        self._writer: asyncio.StreamWriter | None = None

    async def start(self, folder: Path, log: Path, phone: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            if log.stat().st_size > _LARGEST_LOG:
                log.replace(f"{log}.1")
        ours, theirs = socket.socketpair()
        with theirs:
            self._reader, self._writer = await asyncio.open_unix_connection(sock=ours)
            arguments = str(theirs.fileno()), str(folder), phone
            self._child = workers.start_worker(f"{__package__}.worker", *arguments, log=log, pass_fds=[theirs.fileno()])

    async def next_report(self) -> dict[str, Any] | None:
        """Returns the worker's next report, or None once it has exited.

        Responses that arrive meanwhile go to their callers.
        """
        with contextlib.suppress(EOFError, OSError):
            while (size := int.from_bytes(await self._reader.readexactly(_LENGTH))) <= _LARGEST_REPLY:
                message: dict[str, Any] = json.loads(await self._reader.readexactly(size))
                if "id" not in message:
                    return message
                if (answer := self._asked.get(message["id"])) and not answer.done():
                    answer.set_result(message)
        return None

    async def ask(self, op: str, args: dict[str, object], *, timeout: float, if_lost: str) -> Any:
        """Sends a request to the worker.

        `if_lost` is the error code for when the worker does not report the outcome.
        """
        if self._writer is None or self._writer.is_closing():
            raise DeskboxError("account_unavailable", "WhatsApp's worker has just ended. Try again in a moment.")
        number = next(self._numbers)
        self._asked[number] = asyncio.get_running_loop().create_future()
        try:
            request = json.dumps({"id": number, "op": op, "args": args}).encode()
            self._writer.write(len(request).to_bytes(_LENGTH) + request)
            reply = await asyncio.wait_for(self._asked[number], timeout)
        except TimeoutError:
            reply = {"detail": f"WhatsApp did not answer within {timeout:g} s."}
        finally:
            del self._asked[number]
        if "result" not in reply:
            raise DeskboxError(reply.get("code", if_lost), reply["detail"])
        return reply["result"]

    async def end(self) -> None:
        if self._writer:
            self._writer.transport.abort()
        for answer in self._asked.values():
            if not answer.done():
                answer.set_result({"detail": "WhatsApp's worker ended before it answered."})
        if self._child:
            await asyncio.to_thread(_reap, self._child)


def _reap(child: subprocess.Popen[bytes]) -> None:
    try:
        child.wait(_END_TIMEOUT)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()
