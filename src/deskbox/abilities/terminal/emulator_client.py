"""The server's handle on one terminal's emulation worker."""

import asyncio
import collections
import contextlib
import socket
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...base import workers
from ...guest.shared import protocol
from ...transport import Fields

_TIMEOUT = 60


class EmulatorLostError(Exception):
    """The emulator's worker has exited or stopped responding."""

    pass


class Emulator(asyncio.Protocol):
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self.closed = False
        self.on_close: Callable[[], object] = lambda: None
        self._process = process
        self._waiting: collections.deque[asyncio.Future[bytes]] = collections.deque()
        self._received = bytearray()

    @classmethod
    async def start(cls, log: Path) -> "Emulator":
        ours, theirs = socket.socketpair()
        with theirs:
            emulator = cls(
                workers.start_worker(
                    "deskbox.abilities.terminal.emulator.worker",
                    str(theirs.fileno()),
                    log=log,
                    pass_fds=[theirs.fileno()],
                )
            )
        await asyncio.get_running_loop().create_unix_connection(lambda: emulator, sock=ours)
        return emulator

    async def ask(self, op: str, blob: bytes = b"", **args: Any) -> Fields:
        """Sends a request to the worker and returns its response, whose bytes are in the field `blob`."""
        if self.closed:
            raise EmulatorLostError
        loop, payload = asyncio.get_running_loop(), protocol.pack_message({"op": op, **args}, blob)
        self._waiting.append(answer := loop.create_future())
        self._transport.writelines([protocol.COUNT.pack(len(payload)), payload])
        watchdog = loop.call_later(_TIMEOUT, self.close)
        try:
            fields, blob = protocol.unpack_message(await answer)
        finally:
            watchdog.cancel()
        return fields | {"blob": blob}

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self.on_close()
            self._transport.abort()
            self._process.kill()
            asyncio.get_running_loop().run_in_executor(None, self._process.wait)
            for answer in self._waiting:
                with contextlib.suppress(asyncio.InvalidStateError):
                    answer.set_exception(EmulatorLostError())

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport

    def connection_lost(self, exc: Exception | None) -> None:
        self.close()

    def data_received(self, data: bytes) -> None:
        self._received += data
        while len(self._received) >= protocol.COUNT.size:
            end = protocol.COUNT.size + protocol.COUNT.unpack_from(self._received)[0]
            if len(self._received) < end:
                return
            with contextlib.suppress(asyncio.InvalidStateError):  # whoever asked has given up
                self._waiting.popleft().set_result(bytes(self._received[protocol.COUNT.size : end]))
            del self._received[:end]
