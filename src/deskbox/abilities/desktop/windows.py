"""Windows, as the window manager publishes them (the EWMH standard)."""

import contextlib
import secrets
import struct

from ...base.errors import DeskboxError
from ...state.spec import Documented
from ..text import printable
from .coordinates import Space
from .x11 import CLIENT_MESSAGE, CONFIGURE_NOTIFY, Connection, RequestError

_MAX_WINDOWS, _MAX_TEXT_LENGTH = 100, 200
_TIMEOUT = 5
_FROM_A_PAGER = 2  # which the window manager obeys, as it would a person


class Window(Documented):
    id: int
    title: str
    program: str
    x: int
    y: int
    width: int
    height: int
    """The position and size are those of the window's contents, without the title bar."""
    active: bool
    minimized: bool


async def ids(connection: Connection) -> list[int]:
    """Returns the ids of all windows, the frontmost first."""
    return (await connection.numbers(connection.root, "_NET_CLIENT_LIST_STACKING"))[::-1]


async def framed(connection: Connection) -> list[tuple[int, int]]:
    """Returns each window with its frame, whose id is not reused at once, as a closed window's is."""
    found = []
    for window in await ids(connection):
        with contextlib.suppress(RequestError):
            if (frame := await connection.parent(window)) != connection.root:
                found.append((window, frame))
    return found


async def active(connection: Connection) -> int:
    return next(iter(await connection.numbers(connection.root, "_NET_ACTIVE_WINDOW")), 0)


async def list_all(connection: Connection, space: Space) -> list[Window]:
    found = [await describe(connection, space, each) for each in (await ids(connection))[:_MAX_WINDOWS]]
    return [window for window in found if window]


async def describe(connection: Connection, space: Space, window: int) -> Window | None:
    """Returns a window's description, or None for the panel, the background, or a window that has gone."""
    shell_types = {await connection.atom(f"_NET_WM_WINDOW_TYPE_{kind}") for kind in ("DOCK", "DESKTOP")}
    try:
        if shell_types.intersection(await connection.numbers(window, "_NET_WM_WINDOW_TYPE")):
            return None
        title = (await connection.get_property(window, "_NET_WM_NAME")).decode(errors="replace")
        title = title or (await connection.get_property(window, "WM_NAME")).decode("latin-1")
        program = (await connection.get_property(window, "WM_CLASS")).rstrip(b"\0").rpartition(b"\0")[2]
        state, place = await connection.numbers(window, "_NET_WM_STATE"), await connection.place(window)
    except RequestError:
        return None
    (x, y), (width, height) = space.from_screen(place.x, place.y), space.from_screen(place.width, place.height)
    return Window(
        id=window,
        title=_one_line(title),
        program=_one_line(program.decode("latin-1")),
        x=x,
        y=y,
        width=width,
        height=height,
        active=window == await active(connection),
        minimized=await connection.atom("_NET_WM_STATE_HIDDEN") in state,
    )


async def focus(connection: Connection, window: int) -> bool:
    async def is_active() -> bool:
        return await active(connection) == window

    await _require(connection, window)
    await connection.send_client_message(window, "_NET_ACTIVE_WINDOW", _FROM_A_PAGER)
    return await connection.until(is_active, _TIMEOUT)


async def close(connection: Connection, window: int) -> bool:
    """Asks a window to close. Returns False if it stays open, as one does that asks whether to save."""

    async def is_decided() -> bool:
        now = await ids(connection)
        return window not in now or not before.issuperset(now)

    before = await _require(connection, window)
    await connection.send_client_message(window, "_NET_CLOSE_WINDOW", 0, _FROM_A_PAGER)
    await connection.until(is_decided, _TIMEOUT)
    return window not in await ids(connection)


async def sync_window_manager(connection: Connection) -> None:
    """Waits for the window manager to process all input.

    It moves the focus some time after a click, and earlier keys would go to the wrong window.
    """

    async def has_moved() -> bool:
        return any(struct.unpack_from("<B7xI", event) == moved for event in connection.events)

    moved = CONFIGURE_NOTIFY, connection.own_window
    await connection.sync()
    connection.events.clear()
    connection.move_own_window()
    await connection.until(has_moved, 2)


async def sync_active_program(connection: Connection, seconds: float) -> bool | None:
    """Returns whether the active window's program has read all input so far. None if it has no way to tell."""

    async def has_answered() -> bool:
        answers = (struct.unpack_from("<B11xII", event) for event in connection.events)
        if any((kind & 0x7F, *rest) == (CLIENT_MESSAGE, ping, mark) for kind, *rest in answers):
            return True
        return window not in await ids(connection)

    window, ping, mark = await active(connection), await connection.atom("_NET_WM_PING"), 1 + secrets.randbits(30)
    with contextlib.suppress(RequestError):
        if window and ping in await connection.numbers(window, "WM_PROTOCOLS"):
            await connection.send_client_message(window, "WM_PROTOCOLS", ping, mark, window, directly=True)
            return await connection.until(has_answered, seconds)
    return None


async def _require(connection: Connection, window: int) -> set[int]:
    existing = set(await ids(connection))
    if window not in existing:
        raise DeskboxError("window_not_found", f"There is no window {window}. List the windows for their ids.")
    return existing


def _one_line(text: str) -> str:
    return printable(text[:_MAX_TEXT_LENGTH], " ")
