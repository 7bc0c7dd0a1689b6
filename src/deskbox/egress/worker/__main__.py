"""The egress worker's entry point: python -m deskbox.egress.worker CONTROL_FD LOG_PATH CODE_DIGEST

The server sends it the sockets that listen inside each box, or a stream to the box's guest. It outlives a crashed
server, so that downloads in boxes continue, and exits when it has neither boxes nor a server.
"""

import asyncio
import contextlib
import functools
import logging.handlers
import os
import resource
import selectors
import socket
import sys
import threading
from collections.abc import Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import uvloop

from ...base import workers
from ..policy import Attempt, NetworkPolicy
from .attachment import BoxTraffic, ListenerTraffic, RelayedTraffic
from .connections import SharedSlots
from .firewall import Firewall, log

# A box that is busy, or resting for its CPU limit, must not hold up the server's requests about other boxes.
_ENFORCE_TIMEOUT, _LISTEN_TIMEOUT = 1, 3

_send_lock = threading.Lock()


class BoxThread:
    """Serves one box in an event loop of its own, so that it gets one thread's share of time, however busy it is."""

    def __init__(self, traffic: BoxTraffic) -> None:
        self.traffic = traffic
        self._loop = uvloop.new_event_loop()

    async def serve(self) -> None:
        def run() -> None:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self.traffic.serve())

        with ThreadPoolExecutor(1) as thread:
            await asyncio.wrap_future(thread.submit(run))

    async def enforce(self, policy: NetworkPolicy) -> None:
        firewall, loop, done = self.traffic.firewall, asyncio.get_running_loop(), asyncio.Event()

        def close_denied() -> None:
            firewall.close_denied()
            loop.call_soon_threadsafe(done.set)

        firewall.policy = policy
        with contextlib.suppress(TimeoutError, RuntimeError):  # the latter if the box has just ended
            self._loop.call_soon_threadsafe(close_denied)
            await asyncio.wait_for(done.wait(), _ENFORCE_TIMEOUT)

    async def set_roles(self, roles: list[str], added: dict[str, int]) -> list[str]:
        """Returns the roles that have no listener. A box that is paused or busy makes the change when it can."""
        if self._loop.is_closed():
            _close_all(added.values())
            return []
        change = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self.traffic.set_roles(roles, added), self._loop))
        await asyncio.wait([change], timeout=_LISTEN_TIMEOUT)
        return change.result() if change.done() and not change.cancelled() else []


class Worker:
    def __init__(self, control: socket.socket, code_digest: str) -> None:
        self._digest = code_digest
        self._control = control
        self._boxes: dict[str, BoxThread] = {}
        self._slots = SharedSlots(resource.getrlimit(resource.RLIMIT_NOFILE)[0], self._boxes)
        self._tasks: set[asyncio.Task[None]] = set()
        self._finished = asyncio.Event()

    async def run(self) -> None:
        self._accept()
        asyncio.get_running_loop().add_reader(self._control, self._accept)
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
        try:
            with contextlib.suppress(EOFError, OSError):
                while True:
                    request, fds = await workers.next_message(server)
                    if request["version"] != self._digest:
                        os._exit(0)  # the server starts a worker with its own code, and sends it every box
                    reply: dict[str, object]
                    if "listeners" in request:
                        reply = {"missing": await self._set_roles(request, fds)}
                    else:
                        reply = {"attached": await self._configure(server, request, fds)}
                    with _send_lock:
                        workers.send_message(server, reply)
        finally:
            with _send_lock:  # or a report could go to whichever connection gets the descriptor's number
                server.close()

    async def _configure(self, server: socket.socket, request: dict[str, Any], fds: list[int]) -> bool:
        """Sets a box's policy and, given descriptors, starts serving it. Returns whether the box is being served."""
        if "box" not in request:
            return False
        key = request["key"]
        if fds:
            self._boxes[key] = BoxThread(self._traffic(request, fds))
            self._spawn(self._serve_box(key, self._boxes[key]))
        if box := self._boxes.get(key):
            firewall, box.traffic.connections.cpu.cpus = box.traffic.firewall, request["cpus"]
            firewall.proxies, firewall.deliver = request["proxies"], functools.partial(_report, server, request["id"])
            await box.enforce(NetworkPolicy.from_fields(request["policy"]))
        return box is not None

    def _traffic(self, request: dict[str, Any], fds: list[int]) -> BoxTraffic:
        firewall, roles = Firewall(request["box"]), request["roles"]
        firewall.names.is_complete = request["is_new"]
        if len(fds) == 1:
            return RelayedTraffic(firewall, self._slots, fds[0], roles)
        return ListenerTraffic(firewall, self._slots, fds[0], dict(zip(roles, fds[1:], strict=True)))

    async def _set_roles(self, request: dict[str, Any], fds: list[int]) -> list[str]:
        if box := self._boxes.get(request["key"]):
            return await box.set_roles(request["listeners"], dict(zip(request["added"], fds, strict=True)))
        _close_all(fds)
        return []

    async def _serve_box(self, key: str, box: BoxThread) -> None:
        try:
            await box.serve()
        finally:
            if self._boxes.get(key) is box:
                del self._boxes[key]


def _close_all(fds: Iterable[int]) -> None:
    for fd in fds:
        os.close(fd)


def _report(server: socket.socket, box_id: str, attempt: Attempt, count: int) -> None:
    """Sends a connection report to the server. A busy or absent server misses it, but the log still has it."""
    with _send_lock, contextlib.suppress(OSError, ValueError):
        if workers.is_ready(server, selectors.EVENT_WRITE):
            workers.send_message(server, {"id": box_id, "attempt": vars(attempt), "count": count})


def main() -> None:
    workers.allow_many_descriptors()
    log.addHandler(logging.handlers.RotatingFileHandler(sys.argv[2], maxBytes=16 << 20, backupCount=1))
    log.setLevel(logging.INFO)
    uvloop.run(Worker(socket.socket(fileno=int(sys.argv[1])), sys.argv[3]).run())


if __name__ == "__main__":
    main()
