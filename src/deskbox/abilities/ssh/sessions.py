"""An SSH session: a shell, a command or SFTP."""

import asyncio
import contextlib
import signal

import asyncssh
from asyncssh.stream import SSHServerStreamSession

from ...auth import calls
from ...base.errors import DeskboxError
from ...box.audit import Unaudited
from ...box.box import Box
from ...box.requests import Reply, call
from ...guest.shared.protocol import WINDOW
from ...guest.shared.requests import PROCESS_HANG_UP
from ...state.spec import MAX_DURATION_SECONDS
from ..files import filesystem
from ..files.paths import Scope
from ..shell import commands, processes
from ..shell.processes import Process, Size
from . import sftp
from .wire import Wire

OWN_USER = "default"
"""The SSH user name that stands for the box's own user, whatever that is called."""

_SHELL = 'exec "$SHELL"'
# What `ssh` exits with for a failure of its own.
_EXIT_FAILED = 255
_MAX_SIDE = 0xFFFF
_MAX_PENDING_SIGNALS = 16

_Reader = asyncssh.SSHReader[bytes]
_Writer = asyncssh.SSHWriter[bytes]


class Session(SSHServerStreamSession[bytes]):
    """Signals and resizes have tasks of their own here. The base class would queue them behind unread input."""

    _channel: asyncssh.SSHServerChannel[bytes]

    def __init__(self, box: Box, wire: Wire) -> None:
        super().__init__(None)
        self._box, self._wire = box, wire
        self._signals = asyncio.Queue[str](_MAX_PENDING_SIGNALS)
        self._resized, self._closed = asyncio.Event(), asyncio.Event()

    def connection_made(self, chan: asyncssh.SSHServerChannel[bytes]) -> None:  # type: ignore[override]
        super().connection_made(chan)
        self._channel = chan

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(None)
        self._closed.set()

    def shell_requested(self) -> bool:
        return True

    def exec_requested(self, command: str) -> bool:
        return True

    def subsystem_requested(self, subsystem: str) -> bool:
        return subsystem == "sftp"

    def break_received(self, msec: int) -> bool:
        return False

    def signal_received(self, signal: str) -> None:
        with contextlib.suppress(asyncio.QueueFull):
            self._signals.put_nowait(signal)

    def terminal_size_changed(self, width: int, height: int, pixwidth: int, pixheight: int) -> None:
        self._resized.set()

    def session_started(self) -> None:
        self._channel.get_connection().create_task(self._serve())

    async def _serve(self) -> None:
        channel = self._channel
        stdin, stdout = _Reader(self, channel), _Writer(self, channel)
        user = channel.get_extra_info("username")
        try:
            scope = await Scope.of(self._box, user=None if user == OWN_USER else user)
            if channel.get_subsystem():
                await sftp.serve(scope, await _home(scope), self._wire, stdin, stdout)
            else:
                await self._run(scope, stdin, stdout)
        except DeskboxError as error:
            with contextlib.suppress(OSError):
                channel.write_stderr(f"deskbox: {error}".encode() + (b"\r\n" if self._size() else b"\n"))
            channel.exit(_EXIT_FAILED)

    async def _run(self, scope: Scope, stdin: _Reader, stdout: _Writer) -> None:
        script, size = self._channel.get_command(), self._size()
        # Programs that use SSH expect to start in the home directory. A person wants to be where the work is.
        cwd = None if size and not script else await _home(scope)
        command = commands.Command(
            script=script or _SHELL, cwd=cwd, env=self._environment(), keep_stdin_open=True, pty=size
        )
        process = await commands.start(scope, command, paced=True)
        output = asyncio.create_task(self._send_output(scope, process, stdout))
        others = (self._send_input(process, stdin), self._send_signals(process), self._send_sizes(process))
        tasks = [output, *map(asyncio.create_task, (*others, self._closed.wait()))]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if output in done:
                process = output.result()
                # What changes in a project from now on is the person's work again.
                await self._box.folders.settle(has_input_ended=True)
                self._exit(process)
            else:
                done.pop().result()
        except (OSError, asyncssh.Error):  # the client has left
            pass
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            if process.running and self._box.instance and not self._box.tasks.closing:
                self._box.tasks.spawn(_hang_up(self._box, process), quiet=True)

    def _size(self) -> Size | None:
        if self._channel.get_terminal_type() is None:
            return None
        cols, rows = self._channel.get_terminal_size()[:2]
        return Size(cols=min(cols or 80, _MAX_SIDE), rows=min(rows or 24, _MAX_SIDE))

    def _environment(self) -> dict[str, str]:
        # Most clients send their locale unasked. A box seldom has it, and its programs would complain at each start.
        sent = self._channel.get_environment().items()
        env = {name: value for name, value in sent if name != "LANG" and not name.startswith("LC_")}
        return env | ({"TERM": term} if (term := self._channel.get_terminal_type()) else {})

    async def _send_output(self, scope: Scope, process: Process, stdout: _Writer) -> Process:
        offsets = [0, 0]
        async with contextlib.aclosing(commands.follow(scope, process)) as readings:
            async for reading in readings:
                if [chunk.start for chunk in reading.chunks] != offsets:
                    raise DeskboxError("disk_full", "Some of the output was lost. The box's disk may be full.")
                process, offsets = reading.process, [chunk.end for chunk in reading.chunks]
                # An empty write raises too once the client has closed the channel.
                self._channel.write(reading.chunks[0].data)
                self._channel.write_stderr(reading.chunks[1].data)
                await stdout.drain()
                await self._wire.drain()
        return process

    async def _send_input(self, process: Process, stdin: _Reader) -> None:
        """Runs until it is cancelled, or the caller may no longer send input."""

        async def write(data: bytes) -> None:
            try:
                await processes.write(
                    self._box, process.id, data, close=not data, timeout=MAX_DURATION_SECONDS, is_stream=True
                )
            except DeskboxError as error:
                if error.code != "stdin_closed":
                    raise

        while data := await stdin.read(WINDOW):
            await write(data)
        if not process.pty:
            with calls.unaudited():  # nearly every command gets this, and it is no input
                await write(b"")
        await self._closed.wait()

    async def _send_signals(self, process: Process) -> None:
        while True:
            name = await self._signals.get()
            with contextlib.suppress(DeskboxError):  # SSH has no way to refuse a signal
                await processes.send_signal(self._box, process.id, name)

    async def _send_sizes(self, process: Process) -> None:
        while await self._resized.wait():
            self._resized.clear()
            with contextlib.suppress(DeskboxError):
                self._box.control.require_caller()
                if size := self._size():
                    with calls.unaudited():  # dragging a window's edge would fill the timeline
                        await processes.resize(self._box, process.id, size)

    def _exit(self, process: Process) -> None:
        code = process.exit_code or 0
        if name := next((each.name for each in signal.Signals if each == -code), None):
            self._channel.exit_with_signal(name.removeprefix("SIG"))
        else:
            self._channel.exit(code if code >= 0 else 128 - code)


async def _home(scope: Scope) -> str:
    """Returns the user's home directory or, as sshd does for a user without one, the root."""
    home = await scope.home()
    try:
        await filesystem.describe(scope, home)
    except DeskboxError as error:
        if error.code != "not_found":
            raise
        return "/"
    return home


async def _hang_up(box: Box, process: Process) -> None:
    """Closes the command's terminal or pipes, as sshd does. Terminating it would take tmux and daemons along."""
    try:
        audit = Unaudited("the command's exit is recorded")
        await call(box, PROCESS_HANG_UP(id=process.id), Reply, audit=audit, background=True)
    except DeskboxError:  # a guest of an older release
        await processes.release(box, process.id)
