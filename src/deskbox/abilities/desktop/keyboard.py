"""Pressing keys. A character that the layout lacks borrows an unused key for a while.

A program looks a key up when it gets round to it, not when it was pressed. So a borrowed key keeps its character until
the program has caught up: changing it sooner is how xdotool loses text.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Self

from ...base.errors import DeskboxError
from . import windows
from .keys import CAPS_LOCK, SHIFT, Chord
from .x11 import KEY_DOWN, KEY_UP, TIMEOUT, Connection

_BATCH_SIZE = 64
_LOCK_BIT = 2
_FINAL_SYNC_TIMEOUT, _FALLBACK_DELAY = 2, 0.5
# On the root window, so that it outlasts the server.
_BORROWED = "_DESKBOX_BORROWED_KEYS"


class Keyboard:
    def __init__(self, connection: Connection, keymap: dict[int, tuple[int, ...]], borrowed: bytes) -> None:
        self._connection = connection
        # Many programs ignore the first code.
        self._unused = [code for code, row in list(keymap.items())[1:] if code in borrowed or not any(row)]
        self._borrowed = set(borrowed).intersection(self._unused)
        self._layout: dict[int, tuple[int, ...]] = {}
        shift = next((code for code, row in keymap.items() if row[:1] == (SHIFT,)), None)
        for code, row in keymap.items():
            for symbol, codes in zip(row, [(code,), (shift, code)] if shift else [(code,)], strict=False):
                if code not in self._unused:
                    self._layout.setdefault(symbol, codes)

    @classmethod
    async def of(cls, connection: Connection) -> Self:
        # The keymap is that of the device last used, which may be a viewer's. Releasing a key makes it ours.
        connection.fake(KEY_UP, connection.keycodes.start)
        await connection.sync()
        return cls(connection, await connection.keymap(), await connection.get_property(connection.root, _BORROWED))

    @contextlib.contextmanager
    def holding(self, chord: Chord) -> Iterator[None]:
        if not self._layout.keys() >= set(chord):
            raise DeskboxError("invalid_request", "Only keys of the keyboard can be held, such as Shift and Ctrl.")
        with self._down(chord, {}):
            yield

    async def press(self, chords: Sequence[Chord], check: Callable[[], None], *, is_text: bool) -> None:
        """Presses each chord in turn. `check` may raise to stop between batches, when no key is down."""
        done, has_caps = 0, is_text and bool((await self._connection.pointer()).state & _LOCK_BIT)
        caps = [(CAPS_LOCK,)] if has_caps and CAPS_LOCK in self._layout else []
        try:
            for batch, missing in self._batches(chords):
                if done or (missing and self._borrowed):
                    await self._catch_up(must=bool(missing and self._borrowed))
                check()
                remapped = dict(zip(missing, self._unused, strict=False))
                await self._remap(remapped)
                for chord in (*caps, *batch, *caps):
                    with self._down(chord, remapped):
                        pass
                await self._connection.sync()
                done += len(batch)
        except DeskboxError as error:
            raise DeskboxError(error.code, f"{error} {done} of the {len(chords)} keys were pressed.") from None
        if await windows.sync_active_program(self._connection, _FINAL_SYNC_TIMEOUT):
            await self._unmap()

    def _batches(self, chords: Sequence[Chord]) -> Iterator[tuple[list[Chord], set[int]]]:
        batch: list[Chord] = []
        missing: set[int] = set()
        for chord in chords:
            needs = {symbol for symbol in chord if symbol not in self._layout}
            if len(needs) > len(self._unused):
                message = "The keyboard layout has no unused key for this. Set the clipboard, and paste."
                raise DeskboxError("desktop_failed", message)
            if len(batch) == _BATCH_SIZE or len(missing | needs) > len(self._unused):
                yield batch, missing
                batch, missing = [], set()
            batch.append(chord)
            missing |= needs
        yield batch, missing

    async def _catch_up(self, must: bool) -> None:
        match await windows.sync_active_program(self._connection, TIMEOUT):
            case False:
                message = f"The active window has read no input for {TIMEOUT} s. Wait for it, or close it."
                raise DeskboxError("desktop_failed", message)
            case None if must:
                await asyncio.sleep(_FALLBACK_DELAY)

    async def _remap(self, remapped: dict[int, int]) -> None:
        if remapped:
            self._borrowed.update(remapped.values())
            await self._connection.set_property(self._connection.root, _BORROWED, bytes(self._borrowed))
        for symbol, code in remapped.items():
            self._connection.map_key(code, symbol)

    async def _unmap(self) -> None:
        """Unmaps the borrowed keys, since the VNC server also needs unused keys for what a person types."""
        if self._borrowed:
            for code in self._borrowed:
                self._connection.map_key(code, 0)
            await self._connection.set_property(self._connection.root, _BORROWED, b"")

    @contextlib.contextmanager
    def _down(self, chord: Chord, remapped: dict[int, int]) -> Iterator[None]:
        codes = dict.fromkeys(code for symbol in chord for code in self._layout.get(symbol) or (remapped[symbol],))
        for code in codes:
            self._connection.fake(KEY_DOWN, code)
        try:
            yield
        finally:
            for code in reversed(codes):
                self._connection.fake(KEY_UP, code)
