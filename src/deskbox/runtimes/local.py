"""What the runtimes whose boxes are processes on the host have in common."""

import asyncio
import contextlib
import os
import signal
import socket
import sys
import time
from pathlib import Path
from typing import Any, Self

import psutil

from ..base import workers
from ..base.errors import DeskboxError
from ..base.home import connect_to
from ..base.state_file import DamagedFileError, StateFile
from .interface import Instance, Usage

GUEST_SOCKET = "guest.sock"
GUEST_LOG = "guest.log"
INSTANCE_FILE = "instance.json"
_EXIT_TIMEOUT = 60
_STOPPING_TIMEOUT = 0.25
_FORMAT = 1


def identity_of(pid: int) -> str | None:
    """Returns a string that tells a process from any other with its pid, across reboots. None once it has ended."""
    try:
        if sys.platform != "linux":
            process = psutil.Process(pid)
            return None if process.status() == psutil.STATUS_ZOMBIE else str(process.create_time())
        # psutil's start time moves when the clock is set.
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except (OSError, psutil.Error):
        return None
    return None if fields[0] == b"Z" else f"{boot}/{int(fields[19])}"


def read_instance(folder: Path) -> dict[str, Any] | None:
    """Returns what a box's last start recorded, or None. Damage means a power cut, which no process outlives."""
    try:
        return StateFile(folder / INSTANCE_FILE, _FORMAT).read()
    except DamagedFileError:
        return None


def write_instance(folder: Path, record: dict[str, Any]) -> None:
    StateFile(folder / INSTANCE_FILE, _FORMAT).write(record, durable=False)


def builds_in_use(boxes: Path) -> set[str]:
    """Returns the folders of the build cache that the running boxes in `boxes` depend on."""
    records = filter(None, map(read_instance, boxes.iterdir()))
    return {folder for record in records if ProcessTree.recorded(record).alive for folder in record.get("uses", ())}


class ProcessTree:
    """A process, which need not be our child, and its descendants."""

    def __init__(self, pid: int, identity: str | None) -> None:
        self.pid = pid
        self._identity = identity

    @classmethod
    def recorded(cls, record: dict[str, Any]) -> Self:
        return cls(record["pid"], record["identity"])

    @property
    def alive(self) -> bool:
        return self._identity is not None and identity_of(self.pid) == self._identity

    def open_pidfd(self) -> int:
        """Returns a pidfd of the root process. Raises ProcessLookupError if it has ended."""
        fd = os.pidfd_open(self.pid)
        if not self.alive:
            os.close(fd)
            raise ProcessLookupError
        return fd

    async def wait(self) -> None:
        try:
            fd = self.open_pidfd()
        except (OSError, AttributeError):  # it has ended, or this system has no pidfd
            while self.alive:  # noqa: ASYNC110
                await asyncio.sleep(0.02)
            return
        try:
            await workers.readable(fd)
        finally:
            os.close(fd)

    async def wait_after_kill(self) -> None:
        try:
            await asyncio.wait_for(self.wait(), _EXIT_TIMEOUT)
        except TimeoutError:
            message = f"Process {self.pid} of the box does not end; it may be stuck on a disk. Try again later."
            raise DeskboxError("runtime_unavailable", message) from None

    def descendants(self) -> list[psutil.Process]:
        try:
            return psutil.Process(self.pid).children(recursive=True) if self.alive else []
        except psutil.Error:
            return []

    def send(self, signum: int) -> None:
        if self.alive:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signum)

    def stop_all(self, *, in_order: bool = True) -> list[psutil.Process]:
        """Stops the tree with SIGSTOP, looking again until none has forked meanwhile. Returns the descendants.

        With `in_order`, each has stopped before its children do. A shell that saw its job stop would take the terminal.
        """
        self.send(signal.SIGSTOP)
        stopped: set[psutil.Process] = set()
        while new := [process for process in self.descendants() if process not in stopped]:
            for process in new:  # parents come first
                _send_each([process], signal.SIGSTOP)
                if in_order:
                    _wait_until_stopped(process)
            stopped.update(new)
        return list(stopped)

    def continue_all(self) -> None:
        _send_each(self.descendants()[::-1], signal.SIGCONT)
        self.send(signal.SIGCONT)

    def kill_all(self) -> None:
        _send_each(self.stop_all(in_order=False), signal.SIGKILL)
        self.send(signal.SIGKILL)

    def usage(self) -> Usage:
        memory, seconds, threads = 0, 0.0, 0
        with contextlib.suppress(psutil.Error):
            for process in [psutil.Process(self.pid), *self.descendants()]:
                with contextlib.suppress(psutil.Error), process.oneshot():
                    memory += process.memory_info().rss
                    seconds += sum(process.cpu_times()[:4])
                    threads += process.num_threads()
        return Usage(memory_bytes=memory, cpu_seconds=seconds, processes=threads)


def _wait_until_stopped(process: psutil.Process) -> None:
    deadline = time.monotonic() + _STOPPING_TIMEOUT
    with contextlib.suppress(psutil.Error):
        while process.status() in (psutil.STATUS_RUNNING, psutil.STATUS_SLEEPING) and time.monotonic() < deadline:
            time.sleep(0.0002)


def _send_each(processes: list[psutil.Process], signum: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(signum)


class LocalInstance(Instance):
    def __init__(self, folder: Path, record: dict[str, Any]) -> None:
        self.folder = folder
        self.tree = ProcessTree.recorded(record)
        self.workspace = record["workspace"]
        self.env = record["env"]
        self.user = record.get("user")
        self.scratch = record["scratch"]
        self.enforced = record["enforced"]

    async def connect(self) -> socket.socket:
        return connect_to(self.folder / GUEST_SOCKET)

    async def wait(self) -> None:
        await self.tree.wait()

    async def set_paused(self, paused: bool) -> None:
        await asyncio.to_thread(self.tree.stop_all if paused else self.tree.continue_all)

    async def usage(self) -> Usage:
        return await asyncio.to_thread(self.tree.usage)

    def last_log_line(self) -> str:
        """Returns the last line of the start of the guest's log, which says why it failed to start."""
        try:
            with (self.folder / GUEST_LOG).open("rb") as file:
                text = file.read(4096).decode(errors="replace").strip()
        except OSError:
            return ""
        return "".join(character for character in text.rpartition("\n")[2] if character.isprintable())

    def explain_failure(self) -> str:
        return f"Its guest ended at once: {self.last_log_line() or 'its log is empty'}. Run `deskbox doctor`."
