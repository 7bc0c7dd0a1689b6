"""The egress worker's entry point: python -m deskbox.egress.worker CONTROL_FD LOG_PATH CODE_DIGEST

The server sends it the sockets that listen inside each box, or a stream to the box's guest. It outlives a crashed
server, so that downloads in boxes continue, and exits when it has neither boxes nor a server.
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

from ...base import workers
from ..policy import Attempt, NetworkPolicy
from .attachment import BoxTraffic
from .firewall import Firewall, log


class Worker:
    def __init__(self, control: socket.socket, code_digest: str) -> None:
        self._digest = code_digest
        self._control = control
        self._boxes: dict[str, BoxTraffic] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._finished = asyncio.Event()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(64))
        self._accept()
        loop.add_reader(self._control, self._accept)
        await self._finished.wait()

    def _accept(self) -> None:
        self._spawn(self._serve_server(self._control.accept()[0]))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        def done(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not self._tasks:
                self._finished.set()

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(done)

    async def _serve_server(self, server: socket.socket) -> None:
        with server, contextlib.suppress(EOFError, OSError):
            while True:
                request, fds = await workers.next_message(server)
                if request["version"] != self._digest:
                    os._exit(0)  # the server starts a worker with its own code, and sends it every box
                workers.send_message(server, {"attached": self._configure(server, request, fds)})

    def _configure(self, server: socket.socket, request: dict[str, Any], fds: list[int]) -> bool:
        """Sets a box's policy and, given descriptors, starts serving it. Returns whether the box is being served."""
        if "box" not in request:
            return False
        key, policy = request["key"], NetworkPolicy.from_fields(request["policy"])
        if fds:
            box = self._boxes[key] = BoxTraffic(Firewall(request["box"]), request["roles"])
            self._spawn(self._serve_box(key, box, fds))
        if key in self._boxes:
            firewall = self._boxes[key].firewall
            firewall.proxies, firewall.deliver = request["proxies"], functools.partial(_report, server, request["id"])
            firewall.enforce(policy)
        return key in self._boxes

    async def _serve_box(self, key: str, box: BoxTraffic, fds: list[int]) -> None:
        try:
            await (box.serve_listeners(fds[0], fds[1:]) if fds[1:] else box.serve_guest(fds[0]))
        finally:
            if self._boxes.get(key) is box:
                del self._boxes[key]


def _report(server: socket.socket, box_id: str, attempt: Attempt, count: int) -> None:
    """Sends a connection report to the server. A busy or absent server misses it, but the log still has it."""
    with contextlib.suppress(OSError, ValueError):
        if workers.is_ready(server, selectors.EVENT_WRITE):
            workers.send_message(server, {"id": box_id, "attempt": vars(attempt), "count": count})


def main() -> None:
    workers.allow_many_descriptors()
    log.addHandler(logging.handlers.RotatingFileHandler(sys.argv[2], maxBytes=16 << 20, backupCount=1))
    log.setLevel(logging.INFO)
    uvloop.run(Worker(socket.socket(fileno=int(sys.argv[1])), sys.argv[3]).run())


if __name__ == "__main__":
    main()
