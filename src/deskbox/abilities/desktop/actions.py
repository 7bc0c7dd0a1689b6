"""Acting on the desktop: one action at a time, each of which ends with every key and button up."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Annotated, Literal, TypeVar

from pydantic import Field

from ...auth.principal import Principal
from ...base.errors import DeskboxError
from ...box.audit import AuditEntry
from ...box.box import Box
from ...state.spec import StrictModel, Text
from . import keys, service, windows
from .coordinates import Space
from .keyboard import Keyboard
from .x11 import BUTTON_DOWN, BUTTON_UP, KEY_UP, MOTION, Connection

Button = Literal["left", "middle", "right"]
Direction = Literal["up", "down", "left", "right"]
KeyNames = Annotated[list[Annotated[Text, Field(max_length=100)]], Field(max_length=1000)]

MAX_TEXT_LENGTH = 20_000

_BUTTONS = {"left": 1, "middle": 2, "right": 3}
_WHEEL = {"up": 4, "down": 5, "left": 6, "right": 7}
# Toolkits begin a drag only after some motion, and drop only on a target that has had time to accept.
_DRAG_STEPS, _STEP_MS, _REST_MS = 12, 15, 100

_Result = TypeVar("_Result")


class Move(StrictModel):
    x: int
    y: int
    scaled: bool = False
    """Coordinates are those of a scaled screenshot."""
    keys: KeyNames = []
    """Keys to hold during the action, such as Shift."""

    def play(self, connection: Connection, space: Space) -> None:
        connection.fake(MOTION, at=space.to_screen(self.x, self.y))


class Click(Move):
    button: Button = "left"
    count: int = Field(1, ge=1, le=3)

    def play(self, connection: Connection, space: Space) -> None:
        super().play(connection, space)
        _tap(connection, _BUTTONS[self.button], self.count)


class Scroll(Move):
    direction: Direction = "down"
    count: int = Field(3, ge=1, le=100)
    """Notches of the wheel."""

    def play(self, connection: Connection, space: Space) -> None:
        super().play(connection, space)
        _tap(connection, _WHEEL[self.direction], self.count)


class Drag(Move):
    to_x: int
    to_y: int
    button: Button = "left"

    def play(self, connection: Connection, space: Space) -> None:
        (x, y), (to_x, to_y) = space.to_screen(self.x, self.y), space.to_screen(self.to_x, self.to_y)
        super().play(connection, space)
        connection.fake(BUTTON_DOWN, _BUTTONS[self.button], after_ms=_STEP_MS)
        for step in range(1, _DRAG_STEPS + 1):
            at = x + (to_x - x) * step // _DRAG_STEPS, y + (to_y - y) * step // _DRAG_STEPS
            connection.fake(MOTION, at=at, after_ms=_REST_MS if step == 1 else _STEP_MS)
        connection.fake(BUTTON_UP, _BUTTONS[self.button], after_ms=_REST_MS)


def _tap(connection: Connection, button: int, count: int) -> None:
    for _ in range(count):
        connection.fake(BUTTON_DOWN, button, after_ms=_STEP_MS)
        connection.fake(BUTTON_UP, button)


@dataclasses.dataclass
class Actor:
    """Performs desktop actions for one call. A method that returns a window returns the one active afterwards."""

    box: Box
    principal: Principal
    _is_cancelled: bool = False

    async def point(self, gesture: Move) -> windows.Window | None:
        held = tuple(symbol for name in gesture.keys for symbol in keys.of_chord(name))

        async def point(connection: Connection) -> windows.Window | None:
            space = await Space.of(connection, gesture.scaled)
            space.to_screen(gesture.x, gesture.y)
            with (await Keyboard.of(connection)).holding(held):
                gesture.play(connection, space)
                # The manager holds each click up in turn, and the release of a key would overtake them.
                for _ in range(gesture.count if isinstance(gesture, Click | Scroll) else 1):
                    await windows.sync_window_manager(connection)
            await windows.sync_active_program(connection, 2)
            return await windows.describe(connection, space, await windows.active(connection))

        targets = gesture.model_dump(include={"x", "y", "to_x", "to_y", "button", "direction"})
        return await self._run_locked(point, action=type(gesture).__name__.lower(), **targets)

    async def type_text(self, text: str) -> windows.Window | None:
        if len(text) > MAX_TEXT_LENGTH:
            message = f"That is over {MAX_TEXT_LENGTH} characters. Set the clipboard, and paste."
            raise DeskboxError("too_large", message)
        return await self._press(keys.of_text(text), True, action="type")

    async def press(self, names: Sequence[str]) -> windows.Window | None:
        shown = None if self.principal.is_person else keys.without_characters(names)
        return await self._press([keys.of_chord(name) for name in names], False, action="press", keys=shown)

    async def focus(self, window: int) -> None:
        if not await self._run_locked(partial(windows.focus, window=window), action="focus", window=window):
            message = f"Window {window} did not take the focus. It may have a dialog open: take a screenshot."
            raise DeskboxError("desktop_failed", message)

    async def close(self, window: int) -> bool:
        """Asks a window to close, and returns whether it did."""
        return await self._run_locked(partial(windows.close, window=window), action="close", window=window)

    async def _press(self, chords: Sequence[keys.Chord], is_text: bool, **fields: object) -> windows.Window | None:
        async def press(connection: Connection) -> windows.Window | None:
            await (await Keyboard.of(connection)).press(chords, self._check, is_text=is_text)
            await windows.sync_window_manager(connection)
            space = await Space.of(connection, scaled=False)
            return await windows.describe(connection, space, await windows.active(connection))

        return await self._run_locked(press, **fields)

    def _check(self) -> None:
        self.box.control.require(self.principal)
        if self._is_cancelled:
            raise DeskboxError("desktop_failed", "The call was cancelled.")

    async def _run_locked(self, act: Callable[[Connection], Awaitable[_Result]], **fields: object) -> _Result:
        async def run_locked() -> _Result:
            async with (await service.locks(self.box)).acting, service.display(self.box) as (connection, _):
                self._check()
                await _release_all(connection)
                try:
                    return await act(connection)
                except DeskboxError:
                    await connection.sync()  # the releases may still be on their way
                    raise

        self._check()
        try:
            async with AuditEntry(self.box, self.principal, "desktop", **fields) as entry:
                # Cut off just anywhere, it could leave a key down. It stops at its next check instead.
                result = await self.box.tasks.run_shielded(run_locked())
                if isinstance(result, windows.Window):  # not its title, which may show what was typed
                    entry.facts["window"] = result.program
                return result
        except asyncio.CancelledError:
            self._is_cancelled = True
            raise


async def _release_all(connection: Connection) -> None:
    """Releases any key or button that a server which crashed in mid-action left down."""
    for code in await connection.keys_down():
        connection.fake(KEY_UP, code)
    state = (await connection.pointer()).state
    for button in _BUTTONS.values():
        if state & 0x80 << button:
            connection.fake(BUTTON_UP, button)
