"""One cell's execution: waiting for its context, running, and being interrupted."""

import asyncio
from collections.abc import AsyncGenerator

from ...auth import calls
from ...auth.principal import Principal
from ...base.errors import DeskboxError
from ...box.audit import Deed
from ...timeline.store import LONGEST_TEXT
from .. import HEARTBEAT
from .contexts import LiveContext
from .kernel import Kernel, KernelLostError, NonsenseError
from .models import Cell, CodeError, Ending, Execution, Printed, Result
from .output import LARGEST_RESULTS, Gathering

GRACE = 5
"""How long a cell has to end after its interrupt, before its kernel is killed."""

_AFRESH = "Its variables are gone, and the next cell starts a new one."


class Run:
    """One cell's execution.

    It has a task of its own, so that a caller who disconnects cannot leave a frame half read.
    """

    def __init__(self, context: LiveContext, principal: Principal, cell: Cell) -> None:
        self.ending = Ending(context=context.setup.id)
        self._context = context
        self._box = context.box
        self._principal = principal
        self._cell = cell
        self._gathering = Gathering()
        self._notes: list[str] = []
        self._has_turn = self._is_abandoned = False
        self._running: tuple[Kernel, asyncio.Timeout] | None = None
        self._task = self._box.tasks.spawn(self._carry_out(), quiet=True, is_long=True)
        self._task.add_done_callback(lambda _: self._gathering.changes.notify())

    @property
    def error(self) -> CodeError | None:
        return self._gathering.error

    async def finished(self) -> Execution:
        """Waits for the cell to end, and returns all its output. Cancelling this interrupts the cell."""
        try:
            await asyncio.wait([self._task])
        finally:
            self.abandon()
        self._raise_failure()
        items = self._gathering.take()
        stdout, stderr = (
            "".join(item.data for item in items if isinstance(item, Printed) and item.stream == name)
            for name in ("stdout", "stderr")
        )
        results = [item for item in items if isinstance(item, Result)]
        return Execution(**vars(self.ending), stdout=stdout, stderr=stderr, results=results, error=self.error)

    async def follow(self) -> AsyncGenerator[list[Printed | Result]]:
        """Yields output as it comes.

        Afterwards `error` and `ending` are set. Closing this early interrupts the cell.
        """
        gathering = self._gathering
        try:
            while gathering.has_news or not self._task.done():
                await gathering.changes.until(lambda: gathering.has_news or self._task.done(), HEARTBEAT)
                if gathering.has_news or not self._task.done():
                    yield gathering.take()
        finally:
            self.abandon()
        self._raise_failure()

    def abandon(self) -> None:
        if not self._task.done():
            self._is_abandoned = True
            self._stop()
            if not self._has_turn:
                self._task.cancel()

    def _raise_failure(self) -> None:
        if self._task.cancelled():
            self._box.tasks.require_open()
        self._task.result()

    async def _carry_out(self) -> None:
        box, cell, mark = self._box, self._cell, self._box.traffic.denied
        facts = {"context": self._context.setup.id, "language": self._context.setup.language}
        by = calls.caller() or self._principal
        code, variables = cell.code[: LONGEST_TEXT + 1], list(cell.env) or None
        with box.in_use():
            async with Deed(box, by, "code", action="run", code=code, variables=variables, **facts) as deed:
                deed.note()
                deed.facts = {"action": "end", **facts}
                await self._in_turn()
                self._gathering.close()
                deed.facts |= {"exception": self.error and self.error.name, "timed_out": self.ending.timed_out or None}
        if left_out := self._gathering.left_out:
            limit = f"A cell's results may take {LARGEST_RESULTS >> 20} MiB in all. Write large ones to files."
            self._notes.append(f"Results left out: {left_out}. {limit}")
        self.ending.truncated = self._gathering.truncated
        self.ending.note = " ".join(filter(None, [*self._notes, box.traffic.note_since(mark)])) or None

    async def _in_turn(self) -> None:
        context, clock, timeout = self._context, asyncio.get_running_loop().time, self._cell.timeout
        asked_at = clock()
        try:
            async with asyncio.timeout(timeout):
                await context.turn.acquire()
        except TimeoutError:
            self.ending.timed_out = True
            return self._fail("Timeout", f"The context was busy for all of {timeout:g} s, so the code did not run.")
        try:
            self._has_turn, waited = True, clock() - asked_at
            kernel = await context.ready()
            self._box.control.require(self._principal)  # a person may have taken over meanwhile
            if self._is_abandoned:
                raise asyncio.CancelledError
            if fate := context.take_loss():
                self.ending.state_lost = True
                self._notes.append(
                    f"Before this cell, the kernel {fate}. The cell ran in a new one, with no variables."
                )
            await self._run(kernel, None if timeout is None else timeout - waited)
        finally:
            context.is_running_a_cell = False
            context.turn.release()
            context.changes.notify()
        return None

    async def _run(self, kernel: Kernel, timeout: float | None) -> None:
        timer = None if timeout is None else asyncio.get_running_loop().call_later(timeout, self._time_out)
        try:
            try:
                async with asyncio.timeout(None) as limit:
                    self._running, self._context.is_running_a_cell = (kernel, limit), True
                    self.ending.execution_count = await kernel.run(self._cell.code, self._cell.env, self._gathering)
            finally:
                self._running = None
                if timer:
                    timer.cancel()
        except TimeoutError:
            await kernel.end(f"did not stop within {GRACE} s of an interrupt, and was killed")
        except NonsenseError:
            await kernel.end("broke the protocol, and was killed")
        except KernelLostError:
            await self._context.require_its_box()
            if not await kernel.has_died(expected=True):
                kernel.disconnect()
                message = "The connection to the kernel broke, and the code may have run in part. Check before you"
                raise DeskboxError("outcome_unknown", f"{message} repeat it.") from None
        except asyncio.CancelledError:
            kernel.disconnect()
            raise
        late = f"The code ran out of its {self._cell.timeout:g} s." if self.ending.timed_out else ""
        if kernel.fate:
            self._context.take_loss()
            self.ending.state_lost = True
            self._fail("Timeout" if late else "KernelDied", f"{late} The kernel {kernel.fate}. {_AFRESH}".strip())
        elif late:
            self._fail("Timeout", f"{late} It was interrupted, and the context keeps its variables.")

    def _fail(self, name: str, value: str) -> None:
        """Replaces the cell's error, keeping the traceback that shows where the code was."""
        self._gathering.error = CodeError(name=name, value=value, traceback=self.error.traceback if self.error else "")

    def _time_out(self) -> None:
        self.ending.timed_out = True
        self._stop()

    def _stop(self) -> None:
        if self._running and self._running[1].when() is None:
            loop = asyncio.get_running_loop()
            self._running[1].reschedule(loop.time() + GRACE)
            self._interrupt()
            loop.call_later(GRACE / 2, self._interrupt)  # one that meets a fork can go unheard

    def _interrupt(self) -> None:
        if self._running:
            self._running[0].interrupt()
