"""Supervising one run of a box, from its start until it stops."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

from ..base.errors import DeskboxError
from ..base.run_clock import RunClock
from ..base.tasks import BackgroundTasks
from ..guest.shared.protocol import SERVICE_STOP_TIMEOUT
from ..guest.shared.requests import ACTIVITY, CLOCK_STOP, PROCESS_START, SHUTDOWN, WRITERS, Hello
from ..runtimes import Instance
from ..state.records import BoxRecord
from .guest_client import FAILURES, PROBE_TIMEOUT, Guest

# How long a box's programs get to save their work after SIGTERM.
_STOP_GRACE = 5
# A guest that does not answer must not put off a pause for long.
_CLOCK_STOP_TIMEOUT = 3


class Supervisor:
    """Owns a running instance and the connection to its guest.

    It calls `on_failure` with the reason when the instance exits by itself, or when its guest breaks the protocol.
    """

    def __init__(
        self,
        instance: Instance,
        guest_settings: Hello,
        clock: RunClock,
        tasks: BackgroundTasks,
        on_failure: Callable[[Instance, str], Awaitable[None]],
    ) -> None:
        self.instance = instance
        self.guest = Guest(instance, guest_settings, clock, self._on_violation)
        self._clock = clock
        self._pause = contextlib.AsyncExitStack()
        """Keeps the clocks stopped while the box is paused."""
        self._is_paused, self._has_ended, self._holds = False, False, 0
        self._freezer_lock = asyncio.Lock()
        self._tasks, self._on_failure = tasks, on_failure
        self._watcher = tasks.spawn(self._watch_for_exit(), quiet=True)

    async def run_start_commands(self, record: BoxRecord) -> None:
        """Runs the template's start commands. Their ids are fixed, so a second call starts none of them again."""
        link, cwd = await self.guest.link(), self.instance.workspace
        for number, command in enumerate(record.template.start, 1):
            name = f"start-{number}"
            request = PROCESS_START(id=name, command=command, cwd=cwd, env={}, stdin="none", timeout=None, service=True)
            await link.ask(request)

    async def is_busy(self, *, counts_leftovers: bool) -> bool:
        """With `counts_leftovers`, a process that a command has left in the background is work too."""
        request, answer = (WRITERS(), "running") if counts_leftovers else (ACTIVITY(), "working")
        try:
            link = await self.guest.link()
            return (await link.ask(request, PROBE_TIMEOUT)).get(answer) is True
        except FAILURES:
            return False

    @contextlib.asynccontextmanager
    async def clocks_stopped(self) -> AsyncIterator[None]:
        """Stops the box's clock in the server and in the guest. Enter it before freezing the guest."""
        with contextlib.ExitStack() as stack:
            if not self._clock.is_stopped:
                with contextlib.suppress(*FAILURES):  # an older release's guest has no such clock
                    async with asyncio.timeout(_CLOCK_STOP_TIMEOUT):
                        link = await self.guest.link()
                        await stack.enter_context(link.open(CLOCK_STOP(), None)).receive()
            with self._clock.stopped():
                yield

    @contextlib.asynccontextmanager
    async def frozen(self) -> AsyncIterator[None]:
        async with self.clocks_stopped(), self.held():
            yield

    @contextlib.asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """Freezes the box at once, and leaves its clocks running. It needs no lock, as holds and a pause add up."""
        self._holds += 1
        try:
            await self._set_freezer()
            yield
        finally:
            self._holds -= 1
            await self._set_freezer()

    async def _set_freezer(self) -> None:
        async with self._freezer_lock:
            if not self._has_ended:
                await self.instance.set_paused(self._is_paused or self._holds > 0)

    async def _set_paused(self, paused: bool) -> None:
        before, self._is_paused = self._is_paused, paused
        try:
            await self._set_freezer()
        except BaseException:
            self._is_paused = before
            raise

    async def set_paused(self, paused: bool) -> None:
        async with contextlib.AsyncExitStack() as stack:
            if paused:
                await stack.enter_async_context(self.clocks_stopped())
            await self._set_paused(paused)
            await self._pause.aclose()
            self._pause = stack.pop_all()

    async def restore_pause(self, paused: bool) -> None:
        """Like `set_paused`, for a box that an earlier server left, whose guest may be frozen already."""
        await self._set_paused(paused)
        if paused:
            self._pause.enter_context(self._clock.stopped())

    async def wait_for_exit(self, timeout: float) -> None:
        await asyncio.wait([self._watcher], timeout=timeout)

    async def terminate(self, *, graceful: bool, is_paused: bool) -> None:
        """Kills the instance. If `graceful`, its programs first get time to save their work."""
        self._watcher.cancel()
        await asyncio.wait([self._watcher])
        if graceful:
            await self._shut_down(is_paused)
        try:
            async with self._freezer_lock:
                await self.instance.kill()
                self._has_ended = True
        except DeskboxError:  # the runtime is unreachable, so the box counts as running until it is seen to exit
            self._watcher = self._tasks.spawn(self._watch_for_exit(), quiet=True)
            raise
        self.guest.close()
        await self._pause.aclose()

    def detach(self) -> None:
        """Stops supervising, and leaves the instance running."""
        self._watcher.cancel()
        self.guest.close()

    async def _shut_down(self, is_paused: bool) -> None:
        """Asks the guest to exit, and returns once it has done so or its grace period is over."""
        with contextlib.suppress(*FAILURES):
            async with asyncio.timeout(_STOP_GRACE + 2):
                if is_paused:
                    await self.set_paused(False)
                await (await self.guest.link()).ask(SHUTDOWN(grace=_STOP_GRACE), None)
            await asyncio.wait_for(self.instance.wait(), SERVICE_STOP_TIMEOUT + _STOP_GRACE + 2)

    async def _watch_for_exit(self) -> None:
        await self.instance.wait()
        await self._on_failure(self.instance, self.instance.explain_end())

    def _on_violation(self, violation: str) -> None:
        self._tasks.spawn(self._on_failure(self.instance, f"its guest broke the protocol ({violation})"))
