"""A person's own terminal, connected to a program: it gets the program's bytes, all of them, and answers its queries.

The bytes are read from the guest's log beside the emulator's reading, so that typing never waits for the emulator.
"""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator

from ...auth.principal import Principal
from ...base.errors import DeskboxError
from .session import Terminal
from .viewer import Viewer

# As in a terminal of the machine's, a paste waits for a program that is busy.
_WRITE_TIMEOUT = 3600


class Passthrough(Viewer):
    """The one viewer that sets the terminal's size. Another of its kind takes its place."""

    def __init__(self, terminal: Terminal, principal: Principal, name: str, size: tuple[int, int]) -> None:
        super().__init__(terminal, principal, name, False, size)

    @contextlib.asynccontextmanager
    async def attached(self, *, fits: bool = False) -> AsyncIterator[None]:
        terminal = self.terminal
        terminal.passthrough = self
        terminal.queries.hold()
        try:
            with terminal.box.folders.in_foreground():
                async with super().attached(fits=fits):
                    yield
        finally:
            if terminal.passthrough is self:
                terminal.end_passthrough()

    async def until_replaced(self) -> None:
        await self.terminal.changes.until(lambda: self.terminal.passthrough is not self)

    async def output(self, *, is_new: bool) -> AsyncGenerator[bytes]:
        """Yields the output until the program ends. For a terminal that is not new, it begins by drawing the screen."""
        terminal, offset = self.terminal, 0
        if is_in_step := is_new:
            terminal.queries.pass_from(0)
        while True:
            if not is_in_step:
                drawn = await terminal.ask("redraw")
                offset = drawn["offset"]
                terminal.answer_soon(terminal.queries.pass_from(offset))
                yield drawn["blob"]
            try:
                start, data, exit_code = await terminal.read_through(offset)
            except DeskboxError as error:
                if error.code != "outcome_unknown" or terminal.box.tasks.closing:
                    raise
                is_in_step = True
                continue
            # The log has moved on only if the program was flooding it while nobody was attached.
            if not (is_in_step := start == offset):
                continue
            offset += len(data)
            terminal.queries.pass_until(offset)
            if data:
                yield data
            if exit_code is not None:
                await terminal.box.folders.settle(has_input_ended=True)
                return

    async def type(self, data: bytes) -> None:
        """Unlike a viewer's keys, these never take control, since no status bar says how to give it back."""
        await self._write(data, _WRITE_TIMEOUT)
