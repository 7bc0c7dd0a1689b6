"""One cell's execution: waiting for its context, running, and being interrupted."""

import asyncio
from collections.abc import AsyncGenerator

from ...auth import calls
from ...auth.principal import Principal
from ...base.errors import DeskboxError
from ...base.run_clock import Timer
from ...box.audit import AuditEntry
from ...timeline.store import MAX_FACT_CHARS
from .. import HEARTBEAT
from .contexts import LiveContext
from .kernel import Kernel, KernelLostError, KernelProtocolError
from .models import Cell, CellSummary, CodeError, Execution, Result, StreamOutput
from .output import MAX_RESULTS_SIZE, OutputCollector

INTERRUPT_GRACE = 5
"""How long a cell has to end after its interrupt, before its kernel is killed."""

_STATE_LOST = "Its variables are gone, and the next cell starts a new one."


class Run:
    """One cell's execution. It has its own task, so that a caller who disconnects cannot leave a frame half read."""

    def __init__(self, context: LiveContext, principal: Principal, cell: Cell) -> None:
        self.summary = CellSummary(context=context.setup.id)
        self._context = context
        self._box = context.box
        self._principal = principal
        self._cell = cell
        self._collector = OutputCollector()
        self._notices: list[str] = []
        self._has_lock = self._is_abandoned = False
        self._running: tuple[Kernel, Timer] | None = None
        self._task = self._box.tasks.spawn(self._execute(), quiet=True, is_long=True)
        self._task.add_done_callback(lambda _: self._collector.changes.notify())

    @property
    def error(self) -> CodeError | None:
        return self._collector.error

    async def finished(self) -> Execution:
        """Waits for the cell to end, and returns all its output. Cancelling this interrupts the cell."""
        try:
            await asyncio.wait([self._task])
        finally:
            self.abandon()
        self._raise_failure()
        items = self._collector.take()
        stdout, stderr = (
            "".join(item.data for item in items if isinstance(item, StreamOutput) and item.stream == name)
            for name in ("stdout", "stderr")
        )
        results = [item for item in items if isinstance(item, Result)]
        return Execution(**vars(self.summary), stdout=stdout, stderr=stderr, results=results, error=self.error)

    async def follow(self) -> AsyncGenerator[list[StreamOutput | Result]]:
        """Yields output as it comes, and then sets `error` and `summary`. Closing this early interrupts the cell."""
        collector = self._collector
        try:
            while collector.has_pending or not self._task.done():
                await collector.changes.until(lambda: collector.has_pending or self._task.done(), HEARTBEAT)
                if collector.has_pending or not self._task.done():
                    yield collector.take()
        finally:
            self.abandon()
        self._raise_failure()

    def abandon(self) -> None:
        if not self._task.done():
            self._is_abandoned = True
            self._stop()
            if not self._has_lock:
                self._task.cancel()

    def _raise_failure(self) -> None:
        if self._task.cancelled():
            self._box.tasks.require_open()
        self._task.result()

    async def _execute(self) -> None:
        box, cell, mark = self._box, self._cell, self._box.traffic.denial_count
        fields = {"context": self._context.setup.id, "language": self._context.setup.language}
        caller = calls.caller() or self._principal
        code, variables = cell.code[: MAX_FACT_CHARS + 1], list(cell.env) or None
        with box.in_use():
            async with AuditEntry(box, caller, "code", action="run", code=code, variables=variables, **fields) as entry:
                entry.record()
                entry.facts = {"action": "end", **fields}
                await self._run_locked()
                self._collector.close()
                entry.facts["exception"] = self.error and self.error.name
                entry.facts["timed_out"] = self.summary.timed_out or None
        if left_out := self._collector.left_out:
            limit = f"A cell's results may take {MAX_RESULTS_SIZE >> 20} MiB in all. Write large ones to files."
            self._notices.append(f"Results left out: {left_out}. {limit}")
        self.summary.truncated = self._collector.truncated
        self._notices += box.folders.take_notices()
        self.summary.note = " ".join(filter(None, [*self._notices, box.traffic.hint_since(mark)])) or None

    async def _run_locked(self) -> None:
        context, clock, timeout = self._context, self._box.run_clock.now, self._cell.timeout
        requested_at = clock()
        try:
            async with self._box.run_clock.timeout(timeout):
                await context.cell_lock.acquire()
        except TimeoutError:
            self.summary.timed_out = True
            return self._fail("Timeout", f"The context was busy for all of {timeout:g} s, so the code did not run.")
        try:
            self._has_lock, waited = True, clock() - requested_at
            kernel = await context.ready()
            self._box.control.require(self._principal)  # a person may have taken over meanwhile
            if self._is_abandoned:
                raise asyncio.CancelledError
            if exit_reason := context.take_exit_reason():
                self.summary.state_lost = True
                notice = f"Before this cell, the kernel {exit_reason}. The cell ran in a new one, with no variables."
                self._notices.append(notice)
            await self._run(kernel, None if timeout is None else timeout - waited)
        finally:
            context.is_running_a_cell = False
            context.cell_lock.release()
            context.changes.notify()
        return None

    async def _run(self, kernel: Kernel, timeout: float | None) -> None:
        timer = self._box.run_clock.call_later(timeout, self._time_out)
        try:
            try:
                async with self._box.run_clock.timeout(None) as limit:
                    self._running, self._context.is_running_a_cell = (kernel, limit), True
                    self.summary.execution_count = await kernel.run(self._cell.code, self._cell.env, self._collector)
            finally:
                self._running = None
                timer.cancel()
        except TimeoutError:
            await kernel.end(f"did not stop within {INTERRUPT_GRACE} s of an interrupt, and was killed")
        except KernelProtocolError:
            await kernel.end("broke the protocol, and was killed")
        except KernelLostError:
            await self._context.require_box_running()
            if not await kernel.has_died(expected=True):
                kernel.disconnect()
                message = "The connection to the kernel broke, and the code may have run in part. Check before you"
                raise DeskboxError("outcome_unknown", f"{message} repeat it.") from None
        except asyncio.CancelledError:
            kernel.disconnect()
            raise
        timeout_message = f"The code ran out of its {self._cell.timeout:g} s." if self.summary.timed_out else ""
        if kernel.exit_reason:
            self._context.take_exit_reason()
            self.summary.state_lost = True
            message = f"{timeout_message} The kernel {kernel.exit_reason}. {_STATE_LOST}".strip()
            self._fail("Timeout" if timeout_message else "KernelDied", message)
        elif timeout_message:
            self._fail("Timeout", f"{timeout_message} It was interrupted, and the context keeps its variables.")

    def _fail(self, name: str, value: str) -> None:
        """Replaces the cell's error, keeping the traceback that shows where the code was."""
        self._collector.error = CodeError(name=name, value=value, traceback=self.error.traceback if self.error else "")

    def _time_out(self) -> None:
        self.summary.timed_out = True
        self._stop()

    def _stop(self) -> None:
        if self._running and self._running[1].due is None:
            self._running[1].restart(INTERRUPT_GRACE)
            self._interrupt()
            # An interrupt that meets a fork can go unheard.
            self._box.run_clock.call_later(INTERRUPT_GRACE / 2, self._interrupt)

    def _interrupt(self) -> None:
        if self._running:
            self._running[0].interrupt()
