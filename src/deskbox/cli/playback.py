"""Playing a recording. It is a box's own bytes, so it goes through the emulator and never straight to the terminal."""

import io
import json
import math
import os
import select
import signal
import sys
import time
from collections.abc import Iterable, Iterator
from typing import IO

from ..abilities.terminal.emulator.renderer import Renderer
from ..abilities.terminal.emulator.screen import Screen
from ..base.errors import DeskboxError
from . import console, output

_FRAME_SECONDS = 1 / 60

Event = tuple[float, str, str]
"""The time, the kind and the data of an asciicast event."""


def play(cast: IO[bytes], speed: float, max_pause: float) -> None:
    """Plays a recording on the terminal. With no terminal, prints its last lines."""
    lines = (line for line in io.TextIOWrapper(cast, "utf-8-sig", "replace") if line.strip())
    screen = _screen_from_header(next(lines, ""))
    events = _parse_events(lines)
    if os.isatty(0) and os.isatty(1):
        _animate(screen, events, speed, max_pause)
    else:
        for event in events:
            _apply(screen, event)
        print("\n".join(map(output.printable, screen.history())))


def _screen_from_header(header_line: str) -> Screen:
    try:
        header = json.loads(header_line)
        if header["version"] == 2:
            return Screen(int(header["width"]), int(header["height"]))
    except (ValueError, KeyError, TypeError, OverflowError):
        pass
    message = "That is not an asciicast v2 recording, or nothing has been recorded in it yet."
    raise DeskboxError("invalid_request", message)


def _parse_events(lines: Iterable[str]) -> Iterator[Event]:
    for number, line in enumerate(lines, 1):
        try:
            when, kind, text = json.loads(line)
            if not (math.isfinite(when) and isinstance(text, str)):
                raise ValueError
        except (ValueError, TypeError):
            message = f"The recording is damaged at event {number}. Remove that line."
            raise DeskboxError("invalid_request", message) from None
        yield when, kind, text


def _apply(screen: Screen, event: Event) -> None:
    _, kind, text = event
    cols, _, rows = text.partition("x")
    if kind == "o":
        screen.feed(text.encode(errors="replace"))
    elif kind == "r" and cols.isdecimal() and rows.isdecimal():
        screen.resize(int(cols), int(rows))


def _animate(screen: Screen, events: Iterator[Event], speed: float, max_pause: float) -> None:
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    renderer = Renderer(*console.size())
    due = time.monotonic()
    previous_time = drawn_at = 0.0

    def draw() -> None:
        renderer.mark_stale(screen.changed_rows)
        screen.changed_rows.clear()
        screen.modes.on.clear()  # nobody is typing to this program
        console.write(renderer.frame(screen))

    with console.raw_screen():
        for event in events:
            due += min(max(0.0, event[0] - previous_time), max_pause) / speed
            previous_time = event[0]
            if due - time.monotonic() > _FRAME_SECONDS or time.monotonic() - drawn_at > _FRAME_SECONDS:
                draw()
                drawn_at = time.monotonic()
                if (paused := _wait_until(due)) is None:
                    return
                due += paused
            _apply(screen, event)
        draw()


def _wait_until(due: float) -> float | None:
    """Waits for an event's time while reading keys. Returns how long the user paused, or None if they quit."""
    paused = 0.0
    while select.select([0], [], [], max(0.0, due + paused - time.monotonic()))[0]:
        key, pressed_at = os.read(0, 1), time.monotonic()
        if key == b" ":
            key = os.read(0, 1)
            paused += time.monotonic() - pressed_at
        if key in (b"q", b"\x03", b""):
            return None
    return paused
