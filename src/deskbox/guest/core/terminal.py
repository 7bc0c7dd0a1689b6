"""One pseudo-terminal and its program. It outlives every connection."""

from __future__ import annotations

import os
import select
import signal
import sys
import termios
import time

from ..shared import names
from ..shared.protocol import GuestError
from . import children, loop, ptys, users
from .paths import printable, read_small
from .process import Output
from .spool import Log, Spool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..shared.requests import TerminalOpen
    from .connection import Connection, Fields

LOG_BYTES = 8 << 20

# How far a program may get ahead of the screen, which is how much must be drawn before Ctrl+C shows.
_MAX_UNREAD = 2 << 20
# A person's terminal may be slow, and has to draw this much before Ctrl+C shows.
_MAX_UNREAD_BY_PERSON = 128 << 10
# In line mode the kernel silently drops what does not fit in a line of 4096 bytes.
_MAX_LINE = 4000
_INTERRUPT = b"\x03"
# Ctrl+Z: plain, in kitty's keyboard protocol, and with modifyOtherKeys.
_SUSPEND_KEYS = (b"\x1a", b"\x1b[122;", b"\x1b[27;5;122~")
_CONTINUE_DELAY = 0.5
_COMMAND_ENDED = b"\x1b]133;D"
_MAX_SIZES = 200
_MAX_TITLE = 16_000
_HANG_UP_GRACE = 0.5

_READ_CALLS = {"x86_64": (b"0", b"19"), "aarch64": (b"63", b"65"), "riscv64": (b"63", b"65")}


class Terminal:
    def __init__(
        self, args: TerminalOpen, argv: list[str], env: dict[str, str], extra: list[int], spool: Spool
    ) -> None:
        self.id, self.name, self.command = args["id"], args["name"], args["command"]
        self.is_private = args["private"]
        self.started_at, self.cleared_at = time.time(), 0
        self.changed = loop.Condition()
        self.exit_code: int | None = None
        self.consumed = 0
        """The offset up to which a server has processed the output."""
        self.sizes = [(0, args["cols"], args["rows"])]
        """Each size with the offset where it began, so that a screen can be drawn again from the log."""
        self._pacer: Connection | None = None
        self._emulated = 0
        self._passed: int | None = None
        """The offset up to which a person's own terminal has the output, while one is attached."""
        self.discards = 0
        self._writing = False
        self._line_length = 0
        self._master, self._slave = ptys.open_pair(args["cols"], args["rows"])
        self._path = os.ttyname(self._slave)
        try:
            self.tree = children.spawn_on_terminal(
                argv, env, names.parse(args["cwd"]), self._slave, extra, self._exited
            )
        except BaseException:
            os.close(self._master)
            os.close(self._slave)
            raise
        self.output = Output(self._master, Log(spool, head=0, tail=LOG_BYTES), self.changed, _MAX_UNREAD)

    @property
    def ended(self) -> bool:
        return self.exit_code is not None

    def describe(self) -> Fields:
        return {
            "id": self.id,
            "name": self.name,
            "command": self.command and self.command[:_MAX_TITLE],
            "private": self.is_private,
            "started_at": self.started_at,
            "cleared_at": self.cleared_at,
            "exit_code": self.exit_code,
            "size": self.output.log.size,
            "taken": self.consumed,
        }

    def record_reader(self, connection: Connection, offset: int, is_passthrough: bool = False) -> None:
        if self._pacer is not connection:
            self._stop_pacing()
            self._pacer = connection
            connection.on_close.add(self._stop_pacing)
        if is_passthrough:
            self._passed = offset
        else:
            self.consumed = max(self.consumed, offset)
            self._emulated = offset
        self._pace()

    def release_passthrough(self) -> None:
        self._passed = None
        if self._pacer is not None:
            self._pace()

    def _pace(self) -> None:
        """Makes the program wait for the slower of its two readers."""
        if self._passed is None:
            self.output.pace(self._emulated)
        else:
            self.output.pace(min(self._emulated, self._passed + _MAX_UNREAD_BY_PERSON - _MAX_UNREAD))

    def _stop_pacing(self) -> None:
        if self._pacer is not None:
            self._pacer.on_close.discard(self._stop_pacing)
            self._pacer = self._passed = None
            self.output.pace(None)

    def resize(self, cols: int, rows: int) -> None:
        self._require_running()
        self.output.drain()
        ptys.resize(self._master, cols, rows)
        self.sizes = [*self.sizes[-_MAX_SIZES:], (self.output.log.size, cols, rows)]
        self.changed.notify()

    def state(self, thorough: bool) -> Fields:
        """Reports what the terminal is doing. Input is checked first and output last, so no activity is missed."""
        if self.ended:
            return {"size": self.output.log.size}
        busy, group, slave = _has_unread_input(self._slave), self._foreground(), self._slave
        if group in ptys.behind_sudo:  # sudo itself only passes keys on, and so would always seem to wait for one
            slave, command = ptys.behind_sudo[group]
            busy = busy or not _is_asleep(group) or _has_unread_input(slave)
            group = _foreground_of(command)
        pids = _group_members(group) if thorough else [group]
        flags = termios.tcgetattr(slave)[3]
        if slave == self._slave:
            reading = thorough and any(_is_reading(pid, self._path) for pid in pids)
        else:
            with users.ActingAs(users.ROOT):  # only root can see what root's processes are doing
                reading = thorough and any(_is_reading(pid, os.ttyname(slave)) for pid in pids)
        state = {
            "foreground": _group_name(group),
            "busy": busy or not all(map(_is_asleep, pids)),
            "reading": reading,
            "line_mode": bool(flags & termios.ICANON),
            "echo": bool(flags & termios.ECHO),
            "signals": bool(flags & termios.ISIG),
        }
        if self.output.log.size - min(self.consumed, self._passed or self.consumed) <= _MAX_UNREAD:
            self.output.drain()
        return state | {"size": self.output.log.size}

    @property
    def is_working(self) -> bool:
        return not self.ended and (self.command is not None or self._foreground() != self.tree.pid)

    def discard_input(self) -> None:
        """Drops what has been typed and not read, and ends the writes that are under way."""
        self._require_running()
        self.discards += 1
        self.changed.notify()
        termios.tcflush(self._slave, termios.TCIFLUSH)

    async def write(self, data: bytes, timeout: float, discards: int) -> None:
        """Types `data`. Raises TimeoutError after `timeout` seconds without progress.

        `discards` is the value of `self.discards` when the request began. A later discard cancels the write.
        """
        self._require_running()
        if data == _INTERRUPT and termios.tcgetattr(self._slave)[3] & termios.ISIG:
            # Ctrl+C discards unread input anyway. Doing that first lets it past a full queue and a stuck paste.
            self.discard_input()
            discards = self.discards
        if self.command is not None and data.startswith(_SUSPEND_KEYS) and self._foreground() == self.tree.pid:
            loop.Task(self._continue_soon())
        await self.changed.until(lambda: not self._writing)
        self._writing = True
        try:
            for start in range(0, len(data), _MAX_LINE // 2):
                self._require_running()
                await self._write_piece(self._flush_long_line(data[start : start + _MAX_LINE // 2]), timeout, discards)
        finally:
            self._writing = False
            self.changed.notify()

    async def _continue_soon(self) -> None:
        """Wakes a program that suspends itself on Ctrl+Z. It has no shell behind it in which to type `fg`."""
        if not await self.changed.until(lambda: self.ended, _CONTINUE_DELAY):
            children.send([-self.tree.pid], signal.SIGCONT)

    async def _write_piece(self, piece: bytes, timeout: float, discards: int) -> None:
        while piece:
            self._require_running()
            if discards != self.discards:
                raise GuestError("cancelled", "its input was discarded")
            try:
                piece = piece[os.write(self._master, piece) :]
            except BlockingIOError:
                await self._wait_writable(timeout, discards)

    async def _wait_writable(self, timeout: float, discards: int) -> None:
        writable = []

        def wake() -> None:
            writable.append(True)
            self.changed.notify()

        loop.on_writable(self._master, wake)
        try:
            if not await self.changed.until(lambda: writable or self.ended or discards != self.discards, timeout):
                raise TimeoutError
        finally:
            if not self.ended:
                loop.on_writable(self._master, None)

    def _flush_long_line(self, piece: bytes) -> bytes:
        """Appends the end-of-file key to an overlong line. In mid-line, that key flushes the line and ends nothing."""
        last_break = max(piece.rfind(b"\r"), piece.rfind(b"\n"), piece.rfind(_INTERRUPT))
        self._line_length = self._line_length + len(piece) if last_break < 0 else len(piece) - last_break - 1
        modes = termios.tcgetattr(self._slave)
        if self._line_length < _MAX_LINE // 2 or len(piece) < _MAX_LINE // 2 or not modes[3] & termios.ICANON:
            return piece
        self._line_length = 0
        end_of_file: bytes = modes[6][termios.VEOF]
        return piece + end_of_file

    async def wait_until_read(self, timeout: float) -> None:
        """Polls until the program has read its input, for which the kernel has no event."""
        deadline = loop.run_clock.now() + timeout
        while not self.ended and _has_unread_input(self._slave) and loop.run_clock.now() < deadline:
            await loop.sleep(0.002)

    async def answer(self, data: bytes, asked_at: int, timeout: float) -> None:
        """Types the reply to a query, unless whoever asked has ended: at a prompt it would be garbage."""
        deadline = loop.run_clock.now() + timeout
        # A program that wants the reply turns echo off. Many ask first, and do that next.
        while not self.ended and termios.tcgetattr(self._slave)[3] & termios.ECHO and loop.run_clock.now() < deadline:
            await loop.sleep(0.002)
        if self.ended or self._writing:
            return
        self.output.drain()
        if _COMMAND_ENDED not in self.output.log.read(asked_at, _MAX_UNREAD)[1]:
            try:
                os.write(self._master, data)
            except BlockingIOError:
                pass

    async def close(self) -> None:
        """Hangs up, as closing a window does, and then ends whatever is left of what was started in it."""
        self.tree.send(children.SIGHUP)
        await self.changed.until(lambda: self.ended, _HANG_UP_GRACE)
        await self.tree.end(_HANG_UP_GRACE)
        await self.changed.until(lambda: self.ended, _HANG_UP_GRACE)
        self._exited(-children.SIGKILL)
        self.output.log.discard()

    def _exited(self, status: int) -> None:
        if not self.ended:
            self.output.drain()
            self._stop_pacing()
            self.output.close()
            os.close(self._slave)
            self.exit_code = status
            self.changed.notify()

    def _require_running(self) -> None:
        if self.ended:
            raise GuestError("terminal_ended", str(self.exit_code))

    def _foreground(self) -> int:
        try:
            return os.tcgetpgrp(self._master) or self.tree.pid
        except OSError:
            return self.tree.pid


def _has_unread_input(slave: int) -> bool:
    # Unlike FIONREAD, this also finds input that the kernel has yet to hand to the terminal.
    poller = loop.new_poller()
    poller.register(slave, select.POLLIN)
    return bool(poller.poll(0))


def _foreground_of(pid: int) -> int:
    """Returns the foreground process group of a process's terminal, or the process itself if it has none."""
    return next((group for group in map(int, children.stat_fields(pid)[5:6]) if group > 0), pid)


def _group_name(group: int) -> str:
    if sys.platform != "linux":
        return ""
    name = read_small(f"/proc/{group}/comm")
    name = name or b"".join(read_small(f"/proc/{pid}/comm") for pid in _group_members(group)[:1])
    return printable(os.fsdecode(name.rstrip(b"\n")))


def _group_members(group: int) -> list[int]:
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit()) if sys.platform == "linux" else ()
    return [pid for pid in pids if children.stat_fields(pid)[2:3] == [b"%d" % group]]


def _is_asleep(pid: int) -> bool:
    """Whether the process is sleeping. It is assumed to be where the system does not say."""
    return children.stat_fields(pid)[:1] not in ([b"R"], [b"D"])


def _is_reading(pid: int, terminal: str) -> bool:
    """Whether the process is blocked in a read of the terminal. A wait in select or poll is not detected."""
    call = read_small(f"/proc/{pid}/syscall").split()
    if len(call) < 2 or call[0] not in _READ_CALLS.get(os.uname().machine, ()):
        return False
    try:
        return os.readlink(f"/proc/{pid}/fd/{int(call[1], 16)}") in (terminal, "/dev/tty")
    except OSError:
        return False
