"""replay. A recording is a box's own bytes, so it goes through the emulator and never straight to the terminal."""

import datetime
import io
import json
import math
import os
import select
import signal
import sys
import time
from argparse import Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from ..abilities.terminal.emulator.renderer import Painter
from ..abilities.terminal.emulator.screen import Screen
from ..base.errors import DeskboxError
from . import console, show
from .session import client_of

_FRAME = 1 / 60

Event = tuple[float, str, str]


def run(args: Namespace) -> None:
    if args.list:
        _list(args)
        return
    with _open(args) as cast:
        if args.save:
            Path(args.save).write_bytes(cast.read())  # read first, as it may be the same file
            return
        lines = (line for line in io.TextIOWrapper(cast, "utf-8-sig", "replace") if line.strip())
        screen, events = _screen(next(lines, "")), _events(lines)
        if os.isatty(0) and os.isatty(1):
            _play(screen, events, args.speed, args.idle)
        else:
            for event in events:
                _apply(screen, event)
            print("\n".join(map(show.printable, screen.history())))


def _recordings(args: Namespace) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = client_of(args).call("GET", "/v1/recordings")["recordings"]
    return [
        item
        for item in found
        if args.what in (None, item["id"], item["box"], item["box_id"], f"{item['box']}/{item['terminal']}")
    ]


def _list(args: Namespace) -> None:
    if args.json:
        return show.as_json({"recordings": _recordings(args)})
    rows = [
        [
            item["id"],
            f"{item['box']}/{item['terminal']}",
            f"{datetime.datetime.fromtimestamp(item['started_at']):%F %T}",
            str(item["bytes"]),
        ]
        for item in _recordings(args)
    ]
    return show.table([["ID", "TERMINAL", "STARTED", "BYTES"], *rows])


def _open(args: Namespace) -> IO[bytes]:
    if args.what and (args.what.endswith(".cast") or args.what.startswith((".", "/"))):
        return open(args.what, "rb")
    if not (found := _recordings(args)):
        raise DeskboxError(
            "not_found", f"There is no recording{f' of {args.what!r}' if args.what else ''}. Try --list."
        )
    client = client_of(args)
    with client.open("GET", f"/v1/recordings/{found[-1]['id']}") as response:
        return io.BytesIO(client.read(response))


def _screen(header_line: str) -> Screen:
    try:
        header = json.loads(header_line)
        if header["version"] == 2:
            return Screen(int(header["width"]), int(header["height"]))
    except (ValueError, KeyError, TypeError, OverflowError):
        pass
    raise DeskboxError(
        "invalid_request", "That is not an asciicast v2 recording, or nothing has been recorded in it yet."
    )


def _events(lines: Iterable[str]) -> Iterator[Event]:
    for number, line in enumerate(lines, 1):
        try:
            when, kind, text = json.loads(line)
            if not (math.isfinite(when) and isinstance(text, str)):
                raise ValueError
        except (ValueError, TypeError):
            raise DeskboxError(
                "invalid_request", f"The recording is damaged at event {number}. Remove that line."
            ) from None
        yield when, kind, text


def _apply(screen: Screen, event: Event) -> None:
    _, kind, text = event
    cols, _, rows = text.partition("x")
    if kind == "o":
        screen.feed(text.encode(errors="replace"))
    elif kind == "r" and cols.isdecimal() and rows.isdecimal():
        screen.resize(int(cols), int(rows))


def _play(screen: Screen, events: Iterator[Event], speed: float, longest_pause: float) -> None:
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    painter, last, due, drawn_at = Painter(*console.size()), 0.0, time.monotonic(), 0.0

    def draw() -> None:
        painter.note_changes(screen.changed_rows)
        screen.changed_rows.clear()
        screen.modes.clear()  # nobody is typing to this program
        console.write(painter.frame(screen))

    with console.taken_over():
        for event in events:
            due, last = due + min(max(0.0, event[0] - last), longest_pause) / speed, event[0]
            if due - time.monotonic() > _FRAME or time.monotonic() - drawn_at > _FRAME:
                draw()
                drawn_at = time.monotonic()
                if (late := _wait_until(due)) is None:
                    return
                due += late
            _apply(screen, event)
        draw()


def _wait_until(due: float) -> float | None:
    """How long the person paused it for, or None if they quit."""
    paused = 0.0
    while select.select([0], [], [], max(0.0, due + paused - time.monotonic()))[0]:
        key, pressed_at = os.read(0, 1), time.monotonic()
        if key == b" ":
            key = os.read(0, 1)
            paused += time.monotonic() - pressed_at
        if key in (b"q", b"\x03", b""):
            return None
    return paused
