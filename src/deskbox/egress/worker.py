"""The egress worker. It is handed the sockets that listen inside each box, or a stream to its guest.

It outlives a crashed server, so that a download in a box does not notice, and ends when it has neither boxes nor a
server. Its arguments are the number of its control socket and the path of its log.
"""

import asyncio
import contextlib
import functools
import logging.handlers
import os
import selectors
import socket
import sys
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import uvloop

from ..base import workers
from ..base.version import __version__
from .attachment import Attachment
from .firewall import Gate, log
from .policy import NetworkPolicy
from .reports import Attempt


class Worker:
    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._boxes: dict[str, Attachment] = {}
        self._duties: set[asyncio.Task[None]] = set()
        self._finished = asyncio.Event()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(64))
        self._accept()
        loop.add_reader(self._control, self._accept)
        await self._finished.wait()

    def _accept(self) -> None:
        self._take_on(self._serve_server(self._control.accept()[0]))

    def _take_on(self, duty: Coroutine[Any, Any, None]) -> None:
        def done(task: asyncio.Task[None]) -> None:
            self._duties.discard(task)
            if not self._duties:
                self._finished.set()

        task = asyncio.create_task(duty)
        self._duties.add(task)
        task.add_done_callback(done)

    async def _serve_server(self, server: socket.socket) -> None:
        with server, contextlib.suppress(EOFError, OSError):
            while True:
                request, fds = await workers.next_message(server)
                if request["version"] != __version__:
                    os._exit(0)  # the server starts a worker of its own release, and hands it every box
                workers.send_message(server, {"attached": self._configure(server, request, fds)})

    def _configure(self, server: socket.socket, request: dict[str, Any], fds: list[int]) -> bool:
        """Sets a box's policy and, given descriptors, starts serving it. Returns whether the box is being served."""
        if "box" not in request:
            return False
        key, policy = request["key"], NetworkPolicy.from_fields(request["policy"])
        if fds:
            box = self._boxes[key] = Attachment(Gate(request["box"]), request["roles"])
            self._take_on(self._serve_box(key, box, fds))
        if key in self._boxes:
            gate = self._boxes[key].gate
            gate.proxies, gate.deliver = request["proxies"], functools.partial(_report, server, request["id"])
            gate.enforce(policy)
        return key in self._boxes

    async def _serve_box(self, key: str, box: Attachment, fds: list[int]) -> None:
        try:
            await (box.serve_listeners(fds[0], fds[1:]) if fds[1:] else box.serve_guest(fds[0]))
        finally:
            if self._boxes.get(key) is box:
                del self._boxes[key]


def _report(server: socket.socket, box_id: str, attempt: Attempt, count: int) -> None:
    """A server that is busy or gone misses it, and the log still has it."""
    with contextlib.suppress(OSError, ValueError):
        if workers.is_ready(server, selectors.EVENT_WRITE):
            workers.send_message(server, {"id": box_id, "attempt": vars(attempt), "count": count})


def main() -> None:
    workers.allow_many_descriptors()
    log.addHandler(logging.handlers.RotatingFileHandler(sys.argv[2], maxBytes=16 << 20, backupCount=1))
    log.setLevel(logging.INFO)
    uvloop.run(Worker(socket.socket(fileno=int(sys.argv[1]))).run())


if __name__ == "__main__":
    main()
