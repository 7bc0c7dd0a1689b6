"""The server's client of the egress worker: starts it, restarts it, and sends it each box's policy and sockets."""

import asyncio
import contextlib
import dataclasses
import hashlib
import logging
import os
import selectors
import socket
import subprocess
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..base import workers
from ..base.errors import DeskboxError
from ..base.home import Home, connect_to, listen_at
from ..base.tasks import BackgroundTasks
from .policy import Attempt, AttemptCallback, NetworkPolicy

_TIMEOUT = 60
_MAX_MESSAGES_PER_READ = 200
_WORKER_PACKAGES = ("base", "egress", "guest/shared", "transport")

_Hook = Callable[[], Awaitable[None]]

log = logging.getLogger("deskbox")


def code_digest(package: Path = Path(__file__).parents[1]) -> str:
    """Returns a digest of the worker's source files and their paths.

    A worker can outlive an upgrade, and imports some modules late. It exits when a server sends another digest.
    """
    digest = hashlib.sha256()
    for path in sorted(path for name in _WORKER_PACKAGES for path in (package / name).rglob("*.py")):
        digest.update(os.fsencode(path) + b"\0" + path.read_bytes())
    return digest.hexdigest()


class EgressClient:
    def __init__(
        self, home: Home, proxies: dict[str, str], on_attempt: AttemptCallback, on_restart: _Hook | None = None
    ) -> None:
        self._home = home
        self._proxies = proxies
        # The worker is given this rather than computing it, so the two agree even if the files change meanwhile.
        self._digest = code_digest()
        self._on_attempt, self._on_restart = on_attempt, on_restart
        self._request_lock = asyncio.Lock()
        self._replies: asyncio.Queue[dict[str, Any] | None] = asyncio.Queue()
        self._connected = asyncio.Event()
        self._process: subprocess.Popen[bytes] | None = None
        self._tasks = BackgroundTasks()

    def start(self) -> None:
        self._tasks.spawn(self._supervise())

    async def close(self) -> None:
        """Disconnects from the worker, which keeps running for as long as it has boxes."""
        await self._tasks.close()

    async def configure(
        self,
        key: str,
        box_id: str,
        box: str,
        policy: NetworkPolicy,
        roles: Sequence[str] = (),
        fds: Sequence[int] = (),
        cpus: float = 0,
        *,
        is_new: bool = False,
    ) -> bool:
        """Sets the policy of the running box known by `key`, and returns whether the worker has its listeners.

        To pass the listeners, give in `fds` a descriptor that becomes readable when the box ends, then one for each
        role. A single descriptor is a stream to the guest, which then does the listening. `cpus` is the box's limit.
        `is_new` says that the box has not had a network since it started, and so has no addresses cached.
        """
        request: dict[str, Any] = {
            "key": key,
            "id": box_id,
            "box": box,
            "policy": dataclasses.asdict(policy),
            "proxies": self._proxies,
        }
        request |= {"roles": roles, "cpus": cpus, "is_new": is_new}
        return bool((await self._send(request, fds))["attached"])

    async def set_listeners(self, key: str, roles: Sequence[str], added: Mapping[str, int] | None = None) -> list[str]:
        """Closes a box's listeners that are not for `roles`, and returns the roles that have none.

        `added` has new listeners, by role. A guest that does the listening opens them itself, unless a port is taken.
        """
        added = added or {}
        reply = await self._send({"key": key, "listeners": roles, "added": list(added)}, list(added.values()))
        return list(reply["missing"])

    async def _send(self, request: dict[str, Any], fds: Sequence[int]) -> dict[str, Any]:
        request["version"] = self._digest
        # Duplicated, because a cancelled caller closes its descriptors, and another box may get their numbers.
        with contextlib.ExitStack() as stack:
            copies: list[int] = []
            for fd in fds:
                copies.append(os.dup(fd))
                stack.callback(os.close, copies[-1])
            closing = stack.pop_all()
        pending = asyncio.ensure_future(self._request(request, copies))
        pending.add_done_callback(lambda _: closing.close())
        # Shielded, because a reply that nobody took would be read as the answer to the next request.
        return await asyncio.shield(pending)

    async def _request(self, request: dict[str, Any], fds: Sequence[int]) -> dict[str, Any]:
        with contextlib.suppress(TimeoutError):
            async with self._request_lock, asyncio.timeout(_TIMEOUT):
                for _ in range(3):
                    await self._connected.wait()
                    replies = self._replies
                    with contextlib.suppress(OSError):
                        workers.send_message(self._channel, request, fds)
                    try:
                        if reply := await replies.get():
                            return reply
                    except asyncio.CancelledError:  # or its late answer would be taken for the next request's
                        with contextlib.suppress(OSError):
                            self._channel.shutdown(socket.SHUT_RDWR)
                        raise
        message = f"The egress worker does not answer. See {self._home.logs / 'workers.log'}, then restart the server."
        raise DeskboxError("runtime_unavailable", message)

    async def _supervise(self) -> None:
        backoff = 0.0
        while True:
            started = asyncio.get_running_loop().time()
            self._replies = asyncio.Queue()
            try:
                with self._connect() as self._channel:
                    workers.send_message(self._channel, {"version": self._digest})
                    await workers.next_message(self._channel)
                    self._connected.set()
                    if backoff and self._on_restart:
                        self._tasks.spawn(self._on_restart())
                    await self._listen()
            except (OSError, EOFError):
                log.warning("The egress worker ended; starting another.")
            self._connected.clear()
            self._replies.put_nowait(None)
            backoff = min(2 * backoff, 5) if backoff and asyncio.get_running_loop().time() - started < 5 else 0.05
            await asyncio.sleep(backoff)

    async def _listen(self) -> None:
        """Reads messages as soon as they arrive, so that a denial is known before the command's result."""
        loop, fd = asyncio.get_running_loop(), self._channel.fileno()
        ended: asyncio.Future[None] = loop.create_future()

        def read_messages() -> None:
            try:
                for _ in range(_MAX_MESSAGES_PER_READ):
                    if ended.done() or not workers.is_ready(self._channel, selectors.EVENT_READ):
                        break
                    message = workers.receive_message(self._channel)[0]
                    if "attempt" in message:
                        self._on_attempt(message["id"], Attempt(**message["attempt"]), message["count"])
                    else:
                        self._replies.put_nowait(message)
            except (OSError, EOFError) as error:
                ended.set_exception(error)

        loop.add_reader(fd, read_messages)
        self._channel.setblocking(True)  # uvloop undid that, and a long message goes in pieces
        try:
            await ended
        finally:
            loop.remove_reader(fd)

    def _connect(self) -> socket.socket:
        path = self._home.run / "egress.sock"
        with contextlib.suppress(OSError):
            return connect_to(path, timeout=_TIMEOUT)
        if self._process:
            self._process.poll()
        with listen_at(path) as control:
            fd, logs = control.fileno(), self._home.logs
            command = f"{__package__}.worker", str(fd), str(logs / "egress.log"), self._digest
            self._process = workers.start_worker(*command, log=logs / "workers.log", pass_fds=[fd])
            return connect_to(path, timeout=_TIMEOUT)
