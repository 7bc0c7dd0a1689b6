"""A person's view of a terminal. It is sent the screen as it is now, so one that falls behind costs nothing."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncGenerator, AsyncIterator

from ...auth.principal import Principal
from ...base.errors import DeskboxError
from ...transport import Fields
from .audit import record_input
from .emulator.limits import clamp_size
from .session import Terminal

MAX_VIEWERS = 64

_MIN_FRAME_INTERVAL = 1 / 60
# Drawing may take this share of the emulator's time, and in a flood frames come less often.
_DRAWING_SHARE = 0.2
_MAX_AUDITED_INPUT = 4000
_WRITE_TIMEOUT = 5
_numbers = itertools.count()


class Viewer:
    def __init__(
        self, terminal: Terminal, principal: Principal, name: str, read_only: bool, size: tuple[int, int] | None
    ) -> None:
        self.terminal = terminal
        self.principal = principal
        self.is_person = principal.role == "owner"
        self.name = name
        self.read_only = read_only
        self.size = size and clamp_size(*size)
        self._number = next(_numbers)

    @contextlib.asynccontextmanager
    async def attached(self, *, fits: bool = False) -> AsyncIterator[None]:
        """`fits` says that the terminal was just opened at this viewer's size."""
        terminal, box = self.terminal, self.terminal.box
        # Counted apart, so that agents cannot crowd a person out.
        if sum(viewer.is_person == self.is_person for viewer in terminal.viewers) >= MAX_VIEWERS:
            raise DeskboxError("too_many_terminals", f"The terminal has {MAX_VIEWERS} viewers. Detach one.")
        terminal.viewers.append(self)
        box.control.changes.add_follower(terminal.changes)
        try:
            with box.in_use():
                if not fits:
                    await self._fit_terminal()
                yield
        finally:
            terminal.viewers.remove(self)
            box.tasks.spawn(self._leave(), quiet=True)

    async def frames(self) -> AsyncGenerator[bytes | Fields]:
        """Yields what to draw, and the status whenever it changes, until the terminal ends."""
        terminal, clock, status = self.terminal, asyncio.get_running_loop().time, None
        holder = terminal.box.control.handover.state
        while True:
            if holder != (holder := terminal.box.control.handover.state):
                await self._fit_terminal()
            count, began, is_last = terminal.changes.count, clock(), not terminal.is_running
            await terminal.caught_up()
            if drawing := (await terminal.ask("draw", viewer=self._number, size=self.size or terminal.size))["blob"]:
                spent = clock() - began
                yield drawing
                has_changed = terminal.changes.count != count
                await asyncio.sleep(min(1, max(_MIN_FRAME_INTERVAL, spent / _DRAWING_SHARE)) if has_changed else 0)
            if status != (status := self._status()):
                yield status
            if is_last:
                return
            await terminal.changes.after(count)

    def _status(self) -> Fields:
        terminal = self.terminal
        return {
            "box": terminal.box.name,
            "terminal": terminal.name,
            "shared": terminal.is_shared,
            "cols": terminal.size[0],
            "rows": terminal.size[1],
            "fixed_size": terminal.passthrough is not None,
            "viewers": [{"name": viewer.name, "read_only": viewer.read_only} for viewer in terminal.viewers],
            "agent_input": terminal.agent_input,
            "control": terminal.box.control.handover.model_dump(),
        }

    def require_keyboard(self) -> None:
        if self.read_only:
            raise DeskboxError("forbidden", "You are attached read-only. Attach again without that to type.")
        self.terminal.box.control.require(self.principal)

    async def type(self, data: bytes) -> None:
        self.require_keyboard()
        terminal, box, handover = self.terminal, self.terminal.box, self.terminal.box.control.handover
        # Whoever answers the agent's call has the keyboard from their first key, before it reaches the program.
        if self.is_person and handover.state == "asked" and handover.terminal in (None, terminal.name):
            await box.control.take(self.principal, self.name)
        await self._write(data, _WRITE_TIMEOUT)

    async def _write(self, data: bytes, timeout: float) -> None:
        terminal, box = self.terminal, self.terminal.box
        await terminal.before_input(data)
        if self.is_person:
            fields = {"action": "input", **terminal.audit_fields}
            box.timeline.record_throttled(box.record, self.principal, "terminal", **fields)
        before = await terminal.write(data, timeout=timeout)
        if not self.is_person:
            record_input(terminal, self.principal, data[:_MAX_AUDITED_INPUT].decode(errors="replace"), (), before)

    async def resize(self, cols: int, rows: int) -> None:
        self.size = clamp_size(cols, rows)
        await self._fit_terminal()

    async def _fit_terminal(self) -> None:
        """Resizes the terminal to its passthrough, or else to the smallest viewer that may type.

        Any smaller viewer sees a part of it.
        """
        terminal = self.terminal
        terminal.changes.notify()
        is_held = terminal.box.control.handover.state == "person"
        typists = (viewer for viewer in terminal.viewers if not viewer.read_only and (viewer.is_person or not is_held))
        deciding = [viewer for viewer in terminal.viewers if viewer is terminal.passthrough] or typists
        if sizes := [viewer.size for viewer in deciding if viewer.size]:
            with contextlib.suppress(DeskboxError):  # an ended terminal keeps its size
                await terminal.resize(min(cols for cols, _ in sizes), min(rows for _, rows in sizes))

    async def _leave(self) -> None:
        await self._fit_terminal()
        if self.terminal.is_live:
            await self.terminal.ask("forget_viewer", viewer=self._number)
