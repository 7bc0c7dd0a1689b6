"""One command: its output, its deadline and how it ended. It outlives the connection that started it."""

from __future__ import annotations

import os
import time

from ..shared import names
from . import children, loop
from .spool import Log, Spool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from ..shared.requests import ProcessStart
    from .connection import Connection, Fields

# Time to remove a lock file after SIGTERM, yet short enough that a timeout still feels prompt.
_GRACE = 0.5
_PIPE_READ = 64 << 10
_MAX_PIPE_BYTES = 1 << 20
_MAX_UNREAD = 4 << 20


class Output:
    """A pipe or a terminal, emptied into a log for as long as anything holds its other end."""

    def __init__(self, fd: int, log: Log, changed: loop.Condition, max_unread: int = _MAX_UNREAD) -> None:
        self.log = log
        self._max_unread = max_unread
        self._fd = fd
        self._changed = changed
        os.set_blocking(fd, False)
        loop.on_readable(fd, self._pump)

    def pace(self, reader_at: int | None) -> None:
        """Applies backpressure so that a reader at this offset misses nothing. None removes the backpressure."""
        self.log.reader_at = reader_at
        if self._fd >= 0:
            loop.on_readable(self._fd, self._pump)

    def drain(self) -> None:
        """Takes what is in the pipe now, without waiting for a background child that may write for ever."""
        limit = self.log.size + _MAX_PIPE_BYTES
        while self._fd >= 0 and self.log.size < limit and self._read_once():
            pass

    def _pump(self) -> None:
        self._read_once()
        if self._fd >= 0 and self.log.reader_at is not None and self.log.size - self.log.reader_at > self._max_unread:
            loop.on_readable(self._fd, None)

    def _read_once(self) -> bool:
        try:
            data = os.read(self._fd, _PIPE_READ)
        except BlockingIOError:
            return False
        except OSError:  # how a terminal that has been hung up ends
            data = b""
        if data:
            self.log.append(data)
            self._changed.notify()
        else:
            loop.on_readable(self._fd, None)
            if not os.isatty(self._fd):  # its owner still uses a terminal's descriptor
                self.close()
        return bool(data)

    def close(self) -> None:
        if self._fd >= 0:
            loop.close(self._fd)
            self._fd = -1


class Process:
    def __init__(self, args: ProcessStart, command: str, cwd: str, on_finish: Callable[[Process], None]) -> None:
        self.id = args["id"]
        self.command = command
        self.cwd = cwd
        self.user = args.get("user")
        self.changed = loop.Condition()
        self.started_at = time.time()
        self.ended_at: float | None = None
        self.exit_code: int | None = None
        self.ended_by: str | None = None
        """`timeout` or `cancel` when the guest ended it."""
        self.out_of_memory = False
        self.oom_kills_before = 0
        self.ran_with_others = False
        self.is_service = args.get("service", False)
        """Whether the command is meant to run for ever, and so does not keep the box from being idle."""
        self.stop_signal = args.get("stop_signal")
        self.tag = args.get("tag")
        self.memo = args.get("memo", "")
        self.is_on_pty = False
        self.stdin = -1
        self.stdin_busy = False
        self.pacer: Connection | None = None
        """The connection whose reader applies backpressure. It stays set until that reader has all the output."""
        self._final_sizes: list[int] | None = None
        self._on_finish = on_finish

    def start(self, argv: list[str], env: dict[str, str], stdin: int, extra: list[int], spool: Spool) -> None:
        pipes: list[int] = []
        try:
            pipes += os.pipe()
            pipes += os.pipe()
            self.tree = children.spawn(argv, env, self.cwd, [stdin, *pipes[1::2], *extra], self._exited)
        except BaseException:
            for fd in pipes:
                os.close(fd)
            raise
        for fd in pipes[1::2]:
            os.close(fd)
        self.outputs = [Output(fd, Log(spool), self.changed) for fd in pipes[::2]]

    def start_on_pty(
        self, argv: list[str], env: dict[str, str], size: Sequence[int], extra: list[int], spool: Spool
    ) -> None:
        """Starts the command on a PTY. All output goes to the first stream, and terminal queries get no answer."""
        from . import ptys

        fds = list(ptys.open_pair(*size))
        try:
            fds.append(os.dup(fds[0]))
            fds += os.pipe()
            master, slave, pty_input, empty_stderr, unused = fds
            self.tree = children.spawn_on_terminal(argv, env, self.cwd, slave, extra, self._exited)
        except BaseException:
            for fd in fds:
                os.close(fd)
            raise
        os.close(slave)
        os.close(unused)
        self.is_on_pty, self.stdin = True, pty_input
        self.outputs = [Output(fd, Log(spool), self.changed) for fd in (master, empty_stderr)]

    @property
    def finished(self) -> bool:
        return self.exit_code is not None

    def pace_by(self, connection: Connection) -> None:
        self.pacer = connection
        connection.on_close.add(self.stop_pacing)
        for output in self.outputs:
            output.pace(0)

    def record_sent(self, ends: list[int]) -> None:
        """Ends the backpressure once the reader has all the output that existed when it first saw the exit."""
        if self.finished:
            self._final_sizes = self._final_sizes or [output.log.size for output in self.outputs]
            if all(end >= size for end, size in zip(ends, self._final_sizes, strict=True)):
                self.stop_pacing()

    def stop_pacing(self) -> None:
        if self.pacer is not None:
            self.pacer.on_close.discard(self.stop_pacing)
            self.pacer = None
            for output in self.outputs:
                output.pace(None)
                output.log.trim()

    async def enforce(self, timeout: float) -> None:
        if not await self.changed.until(lambda: self.finished, timeout):
            await self.end("timeout")

    async def end(self, reason: str) -> None:
        """Ends everything that the command started, and only then reports it finished."""
        if self.finished or self.ended_by:
            return
        self.ended_by = reason
        await self.tree.end(_GRACE)
        await self.tree.wait(_GRACE)
        self._finish(-children.SIGKILL if self.tree.exit_code is None else self.tree.exit_code)

    async def hang_up(self) -> Fields:
        """Closes our ends of the command's terminal or pipes. It gets SIGHUP, or the end of its input and SIGPIPE."""
        self.stop_pacing()
        await self.changed.until(lambda: not self.stdin_busy)
        self.close_stdin()
        for output in self.outputs:
            output.close()
        return self.describe()

    def _exited(self, status: int) -> None:
        if not self.ended_by:
            self._finish(status)

    def _finish(self, status: int) -> None:
        for output in self.outputs:
            output.drain()
        if self.is_on_pty:
            self.outputs[0].close()
        if not self.stdin_busy:
            self.close_stdin()
        self.exit_code = status
        self.ended_at = time.time()
        self._on_finish(self)
        self.changed.notify()

    def close_stdin(self) -> None:
        if self.stdin >= 0:
            loop.close(self.stdin)
            self.stdin = -1

    def describe(self) -> Fields:
        return {
            "id": self.id,
            "pid": self.tree.pid,
            "command": self.command,
            "cwd": names.spell(self.cwd),
            "user": self.user,
            "pty": self.is_on_pty,
            "started_at": self.started_at,
            "ended_at": self.ended_at,
            "exit_code": self.exit_code,
            "timed_out": self.ended_by == "timeout",
            "cancelled": self.ended_by == "cancel",
            "out_of_memory": self.out_of_memory,
            "stdout_bytes": self.outputs[0].log.size,
            "stderr_bytes": self.outputs[1].log.size,
        }
