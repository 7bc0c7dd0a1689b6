"""What is kept of ended terminals, which have no emulator of their own."""

import asyncio
import dataclasses
import zlib
from collections.abc import Awaitable, Callable
from typing import Any, Self

from ...base.rpc import Fields
from .emulator.limits import MAX_ROWS, SCROLLBACK_LINES
from .emulator_client import Emulator

# Long enough for the calls that follow a terminal's end, and for a reader's next page.
_LINGER = 5


@dataclasses.dataclass(frozen=True)
class LastScreen:
    look: Fields
    _history: bytes

    @classmethod
    async def of(cls, emulator: Emulator) -> Self:
        history = (await emulator.ask("history", lines=SCROLLBACK_LINES + MAX_ROWS))["text"]
        return cls(await emulator.ask("look"), zlib.compress(history.encode(), 1))

    def without_scrollback(self) -> Self:
        return type(self)(self.look, zlib.compress(self.look["text"].encode()))

    def history(self, lines: int) -> Fields:
        return {"text": "\n".join(zlib.decompress(self._history).decode().split("\n")[-lines:])}


class SpareEmulator:
    """The one emulator that a box's ended terminals take turns at, for what only their raw output can answer."""

    def __init__(self) -> None:
        self.turn = asyncio.Lock()
        self._kept: tuple[str, Emulator, asyncio.TimerHandle] | None = None

    def keep(self, terminal_id: str, emulator: Emulator) -> None:
        """Keeps an emulator that shows this terminal for a moment, in place of any other."""
        self.release()
        self._kept = terminal_id, emulator, asyncio.get_running_loop().call_later(_LINGER, self.release)

    def release(self) -> None:
        if emulator := self._take():
            emulator.close()

    async def ask(self, terminal_id: str, replay: Callable[[], Awaitable[Emulator]], op: str, **args: Any) -> Fields:
        async with self.turn:
            if self._kept and self._kept[0] != terminal_id:
                self.release()
            emulator = self._take() or await replay()
            try:
                return await emulator.ask(op, **args)
            finally:
                if not emulator.closed:
                    self.keep(terminal_id, emulator)

    def _take(self) -> Emulator | None:
        if self._kept is None:
            return None
        (_, emulator, timer), self._kept = self._kept, None
        timer.cancel()
        return emulator
