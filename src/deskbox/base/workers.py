"""Starting worker processes, calling them, and passing file descriptors to them. `rpc` has the wire format."""

import asyncio
import contextlib
import itertools
import os
import resource
import selectors
import socket
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..guest.shared.protocol import COUNT, ProtocolError
from . import rpc
from .rpc import Fields

_MAX_DESCRIPTORS_PER_MESSAGE = 250
_MAX_OPEN_FILES_ON_MACOS = 10240
_SYSTEM_PATH = "/usr/bin:/bin:/usr/sbin:/sbin"


class Command(NamedTuple):
    argv: list[str]
    env: dict[str, str]


def module_command(module: str, *args: str) -> Command:
    """Returns the command that runs a Python module, without the environment variables that may hold secrets."""
    inherited = ("PATH", "HOME", "LANG", "PYTHONPATH", "PYTHONUSERBASE", "SSL_CERT_FILE", "SSL_CERT_DIR")
    env = {name: os.environ[name] for name in inherited if name in os.environ}
    # A directory on our PATH may be mounted in a box later, and a worker would not hear of that.
    env["PATH"] = f"{_SYSTEM_PATH}:{env.get('PATH', os.defpath)}"
    return Command([sys.executable, "-P", "-m", module, *args], env)


def start_worker(
    module: str, *args: str, log: Path, pass_fds: Sequence[int] = (), wrapper: Sequence[str] = ()
) -> subprocess.Popen[bytes]:
    argv, env = module_command(module, *args)
    return _spawn([*wrapper, *argv], env, log, pass_fds)


def _spawn(argv: list[str], env: dict[str, str], log: Path, pass_fds: Sequence[int]) -> subprocess.Popen[bytes]:
    """Starts a process in its own session, out of reach of the terminal's Ctrl+C."""
    with log.open("ab") as output:
        return subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd="/",
            env=env,
            pass_fds=pass_fds,
            start_new_session=True,
        )


class WorkerLostError(Exception):
    """The connection to a worker closed before the worker replied."""


class RemoteError(Exception):
    """A worker's error reply. Its fields are unchecked."""

    def __init__(self, code: Any, detail: Any) -> None:
        super().__init__(detail)
        self.code = code
        self.detail = str(detail)


class RpcClient:
    """The server's end of a worker's socket. Replies reach their callers only while a task awaits `next_event`.

    With `sends_cancel`, the worker is told of each call that is cancelled or times out.
    """

    def __init__(
        self, *, max_request: int = rpc.MAX_SIZE, max_reply: int = rpc.MAX_SIZE, sends_cancel: bool = False
    ) -> None:
        self._max_request = max_request
        self._max_reply = max_reply
        self._sends_cancel = sends_cancel
        self._ids = itertools.count()
        self._pending: dict[int, asyncio.Future[tuple[Any, bytes]]] = {}
        self._writer: asyncio.StreamWriter | None = None

    @property
    def is_connected(self) -> bool:
        return self._writer is not None and not self._writer.is_closing()

    async def start(self, command: Command, log: Path) -> subprocess.Popen[bytes]:
        """Starts a worker, with its socket's descriptor as the last argument. The caller must reap the process."""
        ours, theirs = socket.socketpair()
        with theirs:
            await self.connect(ours)
            try:
                return _spawn([*command.argv, str(theirs.fileno())], command.env, log, [theirs.fileno()])
            except BaseException:
                self.close()
                raise

    async def connect(self, channel: socket.socket) -> None:
        self._reader, self._writer = await asyncio.open_unix_connection(sock=channel, limit=1 << 20)

    async def call(self, op: str, args: Fields, blob: bytes = b"", *, timeout: float | None) -> tuple[Any, bytes]:
        """Returns a request's result and bytes, or raises RemoteError, WorkerLostError or TimeoutError."""
        if not self.is_connected:
            raise WorkerLostError
        request_id = next(self._ids)
        self._send({"id": request_id, "op": op, "args": args}, blob)
        self._pending[request_id] = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(timeout):
                return await self._pending[request_id]
        finally:
            if self._pending.pop(request_id).cancelled() and self._sends_cancel:
                self._send({"id": request_id, "op": rpc.CANCEL})

    async def next_event(self) -> Fields | None:
        """Delivers replies until an event arrives. Returns None if the worker disconnects or breaks the protocol."""
        with contextlib.suppress(EOFError, OSError, ProtocolError, LookupError, TypeError):
            while True:
                fields, blob = await rpc.read(self._reader, self._max_reply)
                if "id" not in fields:
                    return fields
                if (reply := self._pending.get(fields["id"])) is None or reply.done():
                    continue
                if "result" in fields:
                    reply.set_result((fields["result"], blob))
                else:
                    reply.set_exception(RemoteError(fields["code"], fields["detail"]))
        return None

    def close(self) -> None:
        """Disconnects, and fails every pending call."""
        if self._writer and self.is_connected:
            self._writer.transport.abort()
        for reply in self._pending.values():
            if not reply.done():
                reply.set_exception(WorkerLostError())

    def _send(self, fields: Fields, blob: bytes = b"") -> None:
        if self._writer and self.is_connected:
            self._writer.write(rpc.encode(fields, blob, self._max_request))


def allow_many_descriptors() -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    for soft in (hard, _MAX_OPEN_FILES_ON_MACOS):
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
            break


def send_message(channel: socket.socket, message: Fields, fds: Sequence[int] = ()) -> None:
    """Sends a message with descriptors. `channel` is a blocking stream, since macOS has no SOCK_SEQPACKET."""
    data = rpc.encode(message)
    if rest := data[socket.send_fds(channel, [data], fds) if fds else 0 :]:
        channel.sendall(rest)


def receive_message(channel: socket.socket) -> tuple[Fields, list[int]]:
    """Receives a message and its descriptors. Raises EOFError if the peer has disconnected."""
    prefix, fds, _, _ = socket.recv_fds(channel, COUNT.size, _MAX_DESCRIPTORS_PER_MESSAGE)
    for fd in fds:
        os.set_inheritable(fd, False)
    return rpc.receive(channel, prefix)[0], fds


async def next_message(channel: socket.socket) -> tuple[Fields, list[int]]:
    await readable(channel.fileno())
    channel.setblocking(True)  # uvloop undid that, and a long message arrives in pieces
    return receive_message(channel)


def is_ready(channel: socket.socket, event: int) -> bool:
    with selectors.PollSelector() as selector:
        selector.register(channel, event)
        return bool(selector.select(0))


async def readable(fd: int) -> None:
    """Waits until a descriptor is readable. Only one task may wait on it: the event loop holds a single callback."""
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    loop.add_reader(fd, ready.set)
    try:
        await ready.wait()
    finally:
        with contextlib.suppress(OSError):
            loop.remove_reader(fd)
