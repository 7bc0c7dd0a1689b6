"""The server's handle on the launcher."""

import asyncio
import dataclasses
import os
import socket
import subprocess
from collections.abc import Sequence
from typing import Any

from ...base import workers
from ...base.errors import DeskboxError
from ...base.home import Home
from ...transport import plain
from . import prerequisites
from .ids import Ids

_JOBS_AT_ONCE = 16


class LaunchError(Exception):
    pass


class Launcher:
    def __init__(self, home: Home, ids: Ids) -> None:
        self._ids = ids
        self._namespace: list[int] = []
        self._making_namespace = asyncio.Lock()
        self._log = home.logs / "workers.log"
        self._slots = asyncio.Semaphore(_JOBS_AT_ONCE)
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        self._end_process()
        self._control, theirs = socket.socketpair()
        with theirs:
            module = f"{__package__}.launcher"
            self._process = workers.start_worker(
                module, str(theirs.fileno()), log=self._log, pass_fds=[theirs.fileno()]
            )

    def close(self) -> None:
        self._end_process()
        while self._namespace:
            os.close(self._namespace.pop())

    def _end_process(self) -> None:
        if self._process:
            self._control.close()
            self._process.kill()  # it holds no state, and its jobs are processes of their own
            self._process.wait()
            self._process = None

    async def ask_as_root(
        self, job: str, request: dict[str, Any], fds: Sequence[int] = ()
    ) -> tuple[dict[str, Any], list[int]]:
        """An ordinary user's job also gets, as its last descriptor, a user namespace where that user is root."""
        async with self._making_namespace:
            if not (self._ids.privileged or self._namespace):
                self._namespace = (await self.ask("make_user_namespace", {}))[1]
        return await self.ask(job, request, [*fds, *self._namespace])

    async def run(self, *argv: str, check: bool = True) -> str:
        """The output of a program that has power over every box's files."""
        try:
            done, _ = await self.ask_as_root("run", {"argv": argv})
        except LaunchError as error:
            raise DeskboxError("runtime_unavailable", prerequisites.explain(str(error))) from error
        if check and done["status"]:
            raise DeskboxError(
                "runtime_unavailable", f"Cannot work on the box's files: {plain(done['stderr'].strip())}"
            )
        return str(done["stdout"])

    async def ask(self, job: str, request: dict[str, Any], fds: Sequence[int] = ()) -> tuple[dict[str, Any], list[int]]:
        async with self._slots:
            channel, theirs = socket.socketpair()
            with channel:
                try:
                    with theirs:
                        self._hand_over(theirs)
                    workers.send_message(channel, {"job": job, **dataclasses.asdict(self._ids), **request}, fds)
                    answer, received = await workers.next_message(channel)
                except (OSError, EOFError) as error:
                    raise LaunchError(f"the launcher gave no answer (see {self._log})") from error
        if "error" in answer:
            raise LaunchError(answer["error"])
        return answer, received

    def _hand_over(self, job: socket.socket) -> None:
        try:
            workers.send_message(self._control, {}, [job.fileno()])
        except ConnectionError:
            self.start()
            workers.send_message(self._control, {}, [job.fileno()])
