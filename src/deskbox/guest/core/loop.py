"""A minimal event loop for native coroutines. Importing asyncio would triple the guest's start and memory."""

from __future__ import annotations

import _socket
import os
import select
import sys

from ..shared.clock import StoppableClock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine, Generator


class _Selector:
    """A stand-in for `select.poll` on macOS, whose poll does not work on terminals."""

    def __init__(self) -> None:
        self._wanted: dict[int, int] = {}
        self.register, self.unregister = self._wanted.__setitem__, self._wanted.__delitem__

    def poll(self, milliseconds: float | None) -> list[tuple[int, int]]:
        readers = [fd for fd, wanted in self._wanted.items() if wanted & select.POLLIN]
        writers = [fd for fd, wanted in self._wanted.items() if wanted & select.POLLOUT]
        readers, writers, _ = select.select(readers, writers, [], None if milliseconds is None else milliseconds / 1000)
        return [(fd, select.POLLIN) for fd in readers] + [(fd, select.POLLOUT) for fd in writers]


def new_poller() -> select.poll | _Selector:
    return select.poll() if sys.platform == "linux" else _Selector()


run_clock = StoppableClock()
"""The clock of every timeout, which is stopped while the box is frozen."""
system_clock = StoppableClock()
"""A clock that is never stopped, for the waits of a guest that has frozen the box's other processes itself."""

_readers: dict[int, Callable[[], None]] = {}
_writers: dict[int, Callable[[], None]] = {}
_deadlines: dict[Task, tuple[StoppableClock, float]] = {}
_ready: dict[Task, None] = {}
_poller = new_poller()


class Cancelled(BaseException):
    """Raised inside a task, at the point where it waits, after `Task.cancel`."""


class Task:
    current: Task

    def __init__(self, coroutine: Coroutine[None, None, None]) -> None:
        self._coroutine: Coroutine[None, None, None] | None = coroutine
        self._started = False
        self._cancelled = False
        self.wake()

    def wake(self) -> None:
        _ready[self] = None

    def cancel(self) -> None:
        self._cancelled = True
        self.wake()

    def step(self) -> None:
        if self._coroutine is None:
            return
        Task.current = self
        try:
            # A task always runs up to its first wait, so that its `finally` blocks are in force when it is cancelled.
            if self._cancelled and self._started:
                self._cancelled = False
                self._coroutine.throw(Cancelled())
            else:
                self._started = True
                self._coroutine.send(None)
                if self._cancelled:
                    self.wake()
        except (StopIteration, Cancelled):
            self._coroutine = None
        except Exception:
            self._coroutine = None
            sys.excepthook(*sys.exc_info())


class _Suspend:
    def __await__(self) -> Generator[None, None, None]:
        yield


class Condition:
    """Lets tasks wait until something is true. Whoever may have made it true calls `notify`."""

    def __init__(self) -> None:
        self._waiting: set[Task] = set()

    def notify(self) -> None:
        for task in self._waiting:
            task.wake()

    async def until(
        self, predicate: Callable[[], object], timeout: float | None = None, clock: StoppableClock = run_clock
    ) -> bool:
        task = Task.current
        if timeout is not None:
            _deadlines[task] = clock, clock.now() + timeout
        self._waiting.add(task)
        try:
            while not predicate():
                if timeout is not None and clock.now() >= _deadlines[task][1]:
                    return False
                await _Suspend()
            return True
        finally:
            self._waiting.discard(task)
            _deadlines.pop(task, None)


async def sleep(seconds: float, clock: StoppableClock = run_clock) -> None:
    await Condition().until(lambda: False, seconds, clock)


def on_readable(fd: int, callback: Callable[[], None] | None) -> None:
    _watch(_readers, fd, callback)


def on_writable(fd: int, callback: Callable[[], None] | None) -> None:
    _watch(_writers, fd, callback)


def listen_at(path: str, mode: int = 0o600) -> _socket.socket:
    listener = _socket.socket(_socket.AF_UNIX)
    listener.bind(path)
    os.chmod(path, mode)
    listener.listen(128)
    return listener


def on_connection(listener: _socket.socket, callback: Callable[[int], object]) -> None:
    """Calls back with the descriptor of each accepted connection."""

    def accept() -> None:
        try:
            callback(listener._accept()[0])  # type: ignore[attr-defined]
        except OSError:
            pass

    listener.setblocking(False)
    on_readable(listener.fileno(), accept)


def _watch(table: dict[int, Callable[[], None]], fd: int, callback: Callable[[], None] | None) -> None:
    if callback is not None:
        table[fd] = callback
    elif table.pop(fd, None) is None:
        return
    events = (select.POLLIN if fd in _readers else 0) | (select.POLLOUT if fd in _writers else 0)
    if events:
        _poller.register(fd, events)
    else:
        _poller.unregister(fd)


def close(fd: int) -> None:
    on_readable(fd, None)
    on_writable(fd, None)
    os.close(fd)


async def _until_ready(
    table: dict[int, Callable[[], None]], fd: int, timeout: float | None, clock: StoppableClock
) -> bool:
    condition = Condition()
    fired = []

    def fire() -> None:
        fired.append(True)
        condition.notify()

    _watch(table, fd, fire)
    try:
        return await condition.until(lambda: fired, timeout, clock)
    finally:
        if table.get(fd) is fire:
            _watch(table, fd, None)


async def readable(fd: int, timeout: float | None = None, clock: StoppableClock = run_clock) -> bool:
    return await _until_ready(_readers, fd, timeout, clock)


async def writable(fd: int, timeout: float | None = None, clock: StoppableClock = run_clock) -> bool:
    return await _until_ready(_writers, fd, timeout, clock)


async def read(fd: int, size: int) -> bytes:
    while True:
        try:
            return os.read(fd, size)
        except BlockingIOError:
            await readable(fd)


async def write(fd: int, data: bytes, timeout: float | None = None, clock: StoppableClock = run_clock) -> None:
    """Writes all of `data`. Raises TimeoutError when the reader takes nothing for `timeout` seconds."""
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(fd, view) :]
        except BlockingIOError:
            if not await writable(fd, timeout, clock):
                raise TimeoutError from None


def run_forever() -> None:
    while True:
        for task in list(_ready):
            del _ready[task]
            task.step()
        for fd, events in _poller.poll(_milliseconds_to_wait()):
            if events & ~select.POLLOUT and fd in _readers:
                _readers[fd]()
            if events & ~select.POLLIN and fd in _writers:
                _writers[fd]()
        for task, (clock, deadline) in _deadlines.items():
            if deadline <= clock.now():
                task.wake()


def _milliseconds_to_wait() -> float | None:
    if _ready:
        return 0
    waits = [deadline - clock.now() for clock, deadline in _deadlines.values() if not clock.is_stopped]
    if not waits:
        return None
    # poll takes a C int, which a timeout of a month would overflow.
    return min(max(0.0, min(waits)), 3600) * 1000
