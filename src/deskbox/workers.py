"""Starting our helper processes, and exchanging messages that carry descriptors with them."""

import asyncio
import contextlib
import json
import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

LARGEST_MESSAGE = 1 << 20
MOST_DESCRIPTORS = 250


def start_worker(module: str, *args: str, log: Path, pass_fds: Sequence[int] = ()) -> subprocess.Popen[bytes]:
    """Runs a module in a session of its own, out of reach of the terminal's Ctrl+C, and without our secrets."""
    inherited = ("PATH", "HOME", "LANG", "PYTHONPATH", "PYTHONUSERBASE", "SSL_CERT_FILE", "SSL_CERT_DIR")
    with log.open("ab") as output:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", module, *args],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd="/",
            env={name: os.environ[name] for name in inherited if name in os.environ},
            pass_fds=pass_fds,
            start_new_session=True,
        )


def send_message(channel: socket.socket, message: dict[str, Any], fds: Sequence[int] = ()) -> None:
    """`channel` is a SOCK_SEQPACKET socket, so a message arrives whole."""
    socket.send_fds(channel, [json.dumps(message).encode()], fds)


def receive_message(channel: socket.socket) -> tuple[dict[str, Any], list[int]]:
    """Raises EOFError when the other end has gone."""
    data, fds, _, _ = socket.recv_fds(channel, LARGEST_MESSAGE, MOST_DESCRIPTORS)
    for fd in fds:
        os.set_inheritable(fd, False)
    if not data:
        raise EOFError
    return json.loads(data), fds


async def next_message(channel: socket.socket) -> tuple[dict[str, Any], list[int]]:
    await readable(channel.fileno())
    return receive_message(channel)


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
