"""The server's client for the launcher process."""

import asyncio
import dataclasses
import os
import socket
import subprocess
from collections.abc import Sequence
from pathlib import Path

from ...base import workers
from ...base.errors import DeskboxError
from ...base.home import Home
from ...transport import sanitize
from .. import apparmor
from . import prerequisites
from .ids import Ids
from .launcher.jobs import JobResult, Message

_MAX_CONCURRENT_JOBS = 16


class LaunchError(Exception):
    """A job failed, or the launcher did not respond."""


class Launcher:
    """Starts the launcher, restarts it if it has died, and sends it jobs."""

    def __init__(self, home: Home, ids: Ids) -> None:
        self._ids = ids
        self._namespace: list[int] = []
        self._namespace_lock = asyncio.Lock()
        self._log = home.logs / "workers.log"
        self._slots = asyncio.Semaphore(_MAX_CONCURRENT_JOBS)
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        self._kill_process()
        self._control, theirs = socket.socketpair()
        with theirs:
            module = f"{__package__}.launcher"
            fd, wrapper = theirs.fileno(), apparmor.wrapper()
            arguments = [str(fd), apparmor.PROFILE] if wrapper else [str(fd)]
            self._process = workers.start_worker(module, *arguments, log=self._log, pass_fds=[fd], wrapper=wrapper)

    def close(self) -> None:
        self._kill_process()
        while self._namespace:
            os.close(self._namespace.pop())

    def _kill_process(self) -> None:
        if self._process:
            self._control.close()
            self._process.kill()  # it holds no state, and its jobs are processes of their own
            self._process.wait()
            self._process = None

    async def run_job_as_root(self, job: str, request: Message, fds: Sequence[int] = ()) -> JobResult:
        """Runs a job as root. An ordinary user's job gets, as its last descriptor, a namespace where they are root."""
        async with self._namespace_lock:
            if not (self._ids.privileged or self._namespace):
                self._namespace = (await self.run_job("make_user_namespace", {}))[1]
        return await self.run_job(job, request, [*fds, *self._namespace])

    async def run(self, *argv: str, check: bool = True) -> str:
        """Runs a program with access to every box's files, and returns its output."""
        try:
            result, _ = await self.run_job_as_root("run", {"argv": argv})
        except LaunchError as error:
            raise DeskboxError("runtime_unavailable", prerequisites.explain(str(error))) from error
        if check and result["status"]:
            detail = sanitize(result["stderr"].strip())
            raise DeskboxError("runtime_unavailable", f"Cannot work on the box's files: {detail}")
        return str(result["stdout"])

    async def chown(self, ids: tuple[int, int], paths: Sequence[Path]) -> None:
        """Gives whole trees to a uid and a gid, as the launcher's jobs know them."""
        if paths:
            await self.run("chown", "-hR", "{}:{}".format(*ids), "--", *map(str, paths))

    async def run_job(self, job: str, request: Message, fds: Sequence[int] = ()) -> JobResult:
        async with self._slots:
            channel, theirs = socket.socketpair()
            with channel:
                try:
                    with theirs:
                        self._send_job_socket(theirs)
                    workers.send_message(channel, {"job": job, **dataclasses.asdict(self._ids), **request}, fds)
                    response, received = await workers.next_message(channel)
                except (OSError, EOFError) as error:
                    raise LaunchError(f"the launcher gave no answer (see {self._log})") from error
        if "error" in response:
            raise LaunchError(response["error"])
        return response, received

    def _send_job_socket(self, job: socket.socket) -> None:
        try:
            workers.send_message(self._control, {}, [job.fileno()])
        except ConnectionError:
            self.start()
            workers.send_message(self._control, {}, [job.fileno()])
