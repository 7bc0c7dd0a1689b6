"""Starting our helper processes, and exchanging messages that carry descriptors with them."""

import asyncio
import contextlib
import json
import os
import resource
import selectors
import socket
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

MOST_DESCRIPTORS = 250

_SYSTEM_PATH = "/usr/bin:/bin:/usr/sbin:/sbin"
_LENGTH = 4
_MOST_ON_MACOS = 10240


def start_worker(module: str, *args: str, log: Path, pass_fds: Sequence[int] = ()) -> subprocess.Popen[bytes]:
    """Runs a module in a session of its own, out of reach of the terminal's Ctrl+C, and without our secrets."""
    inherited = ("PATH", "HOME", "LANG", "PYTHONPATH", "PYTHONUSERBASE", "SSL_CERT_FILE", "SSL_CERT_DIR")
    env = {name: os.environ[name] for name in inherited if name in os.environ}
    # A folder on our PATH may be mounted in a box later, and a worker would not hear of that.
    env["PATH"] = f"{_SYSTEM_PATH}:{env.get('PATH', os.defpath)}"
    with log.open("ab") as output:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", module, *args],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd="/",
            env=env,
            pass_fds=pass_fds,
            start_new_session=True,
        )


def allow_many_descriptors() -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    for soft in (hard, _MOST_ON_MACOS):
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
            break


def send_message(channel: socket.socket, message: dict[str, Any], fds: Sequence[int] = ()) -> None:
    """`channel` is a stream that blocks, since macOS has no SOCK_SEQPACKET."""
    data = json.dumps(message).encode()
    data = len(data).to_bytes(_LENGTH) + data
    if rest := data[socket.send_fds(channel, [data], fds) if fds else 0 :]:
        channel.sendall(rest)


def receive_message(channel: socket.socket) -> tuple[dict[str, Any], list[int]]:
    """Raises EOFError when the other end has gone."""
    length, fds, _, _ = socket.recv_fds(channel, _LENGTH, MOST_DESCRIPTORS)
    for fd in fds:
        os.set_inheritable(fd, False)
    data = b""
    while len(data) < int.from_bytes(length) and (more := channel.recv(int.from_bytes(length) - len(data))):
        data += more
    if not data or len(data) < int.from_bytes(length):
        raise EOFError
    return json.loads(data), fds


async def next_message(channel: socket.socket) -> tuple[dict[str, Any], list[int]]:
    await readable(channel.fileno())
    channel.setblocking(True)  # uvloop undid that, and a long message arrives in pieces
    return receive_message(channel)


def is_ready(channel: socket.socket, event: int) -> bool:
    with selectors.PollSelector() as selector:
        selector.register(channel, event)
        return bool(selector.select(0))


async def readable(fd: int) -> None:
    """One waiter for each descriptor: the event loop holds a single callback for it."""
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    loop.add_reader(fd, ready.set)
    try:
        await ready.wait()
    finally:
        with contextlib.suppress(OSError):
            loop.remove_reader(fd)
