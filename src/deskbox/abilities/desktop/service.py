"""Starting the desktop, and connecting to it."""

import asyncio
import contextlib
import dataclasses
import re
import struct
import weakref
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from ...auth.principal import Principal
from ...base.errors import DeskboxError
from ...box.audit import AuditEntry
from ...box.box import Box
from ...runtimes import Instance
from ...transport import Stream
from .. import tunnels
from ..services import Service
from ..shell import processes
from . import x11

_FILES = Path(__file__).with_name("files")
_PANEL_TIMEOUT = 30

SERVICE = Service(
    name="desktop",
    title="The desktop",
    needs={
        "XVNC": ("Xtigervnc", "Xvnc"),
        "DBUS": ("dbus-daemon",),
        "XFWM": ("xfwm4",),
        "XFSETTINGS": ("xfsettingsd",),
        "PANEL": ("xfce4-panel",),
        "XFDESKTOP": ("xfdesktop",),
        "XCLIP": ("xclip",),
    },
    install="apt-get install tigervnc-standalone-server xfwm4 xfce4-panel xfdesktop4 xfce4-settings xfce4-terminal "
    "dbus-x11 xclip fonts-dejavu-core",
    script=(_FILES / "start.sh").read_text(encoding="utf-8"),
    ready=re.compile(
        r"desktop ready: display=(?P<display>[0-9]{1,5}) cookie=(?P<cookie>[0-9a-f]{32}) "
        r"folder=(?P<folder>[!-~]{1,90})\n"
    ),
)
_DEFAULTS = {
    "PANEL_XML": (_FILES / "xfce4-panel.xml").read_text(encoding="utf-8"),
    "DESKTOP_XML": (_FILES / "xfce4-desktop.xml").read_text(encoding="utf-8"),
    "MENU_XML": (_FILES / "applications.menu").read_text(encoding="utf-8"),
    "XFWM_XML": (_FILES / "xfwm4.xml").read_text(encoding="utf-8"),
}


@dataclasses.dataclass(frozen=True)
class DisplayInfo:
    display: str
    cookie: str
    folder: str

    @property
    def environment(self) -> dict[str, str]:
        return {
            "DISPLAY": f":{self.display}",
            "XAUTHORITY": f"{self.folder}/Xauthority",
            "DBUS_SESSION_BUS_ADDRESS": f"unix:path={self.folder}/bus",
            "XDG_CURRENT_DESKTOP": "XFCE",
            "XDG_SESSION_TYPE": "x11",
            "NO_AT_BRIDGE": "1",
        }


@dataclasses.dataclass
class Locks:
    """The locks that a box's desktop callers queue for."""

    starting: asyncio.Lock = dataclasses.field(default_factory=asyncio.Lock)
    acting: asyncio.Lock = dataclasses.field(default_factory=asyncio.Lock)
    capturing: asyncio.Lock = dataclasses.field(default_factory=asyncio.Lock)
    process_id: str | None = None
    """The process of the desktop that was last seen ready."""


_locks: weakref.WeakKeyDictionary[Instance, Locks] = weakref.WeakKeyDictionary()


async def locks(box: Box) -> Locks:
    return _locks.setdefault(await box.running(), Locks())


async def environment(box: Box) -> dict[str, str]:
    """Starts the desktop, and returns the environment variables that a program needs to appear on it."""
    async with display(box) as (_, info):
        return info.environment


@contextlib.asynccontextmanager
async def display(box: Box) -> AsyncIterator[tuple[x11.Connection, DisplayInfo]]:
    with box.in_use(), _translate_errors(box):
        async with (await locks(box)).starting:
            try:
                connection, info = await _connect(box)
            except (DeskboxError, ConnectionError, asyncio.IncompleteReadError) as error:
                if isinstance(error, DeskboxError) and error.code != "not_listening":
                    raise
                await SERVICE.stop(box)  # its server has died this moment
                connection, info = await _connect(box)
        with contextlib.closing(connection):
            yield connection, info


async def vnc(box: Box) -> Stream:
    async with display(box) as (_, info):
        return await tunnels.connect(box, f"{info.folder}/vnc")


async def stop(box: Box, principal: Principal) -> None:
    box.control.require(principal)
    if box.state != "stopped":
        async with AuditEntry(box, principal, "desktop", action="stop"):
            await SERVICE.stop(box)


async def _connect(box: Box) -> tuple[x11.Connection, DisplayInfo]:
    instance, runtime, known = await box.running(), await box.runtime(), await locks(box)
    size = "{}x{}".format(*box.settings.screen_size)
    args = size, "isolated" if runtime.capabilities.isolated else "shared"
    running = await SERVICE.ensure(box, args, {**_DEFAULTS, "WORKSPACE": instance.workspace})
    info = DisplayInfo(**running.facts)
    # The abstract socket outlasts a clean-up of /tmp.
    connection = x11.Connection(await tunnels.connect(box, f"\0/tmp/.X11-unix/X{info.display}"), box.run_clock)
    try:
        await connection.handshake(bytes.fromhex(info.cookie))
        if known.process_id != running.process_id:
            if known.process_id:  # a script that was killed outright has left its programs running
                with contextlib.suppress(DeskboxError):
                    await processes.send_signal(box, known.process_id, "KILL")
            await connection.until(lambda: _is_panel_up(connection), _PANEL_TIMEOUT)
            known.process_id = running.process_id
    except BaseException:
        connection.close()
        raise
    return connection, info


async def _is_panel_up(connection: x11.Connection) -> bool:
    """Returns whether the panel and the background are up. Until then, windows would move and lose the focus."""
    return len(await connection.numbers(connection.root, "_NET_CLIENT_LIST")) >= 2


@contextlib.contextmanager
def _translate_errors(box: Box) -> Iterator[None]:
    try:
        yield
    except (ConnectionError, asyncio.IncompleteReadError):
        if box.state != "running":
            raise box.unusable() from None
        message = "The desktop ended during this call, and its programs with it. The next call starts a new one."
        raise DeskboxError("desktop_failed", message) from None
    except TimeoutError:
        raise x11.failure(f"did not answer in {x11.TIMEOUT} s") if box.state == "running" else box.unusable() from None
    except (struct.error, x11.RequestError):
        raise x11.failure("refused a request, or sent an answer that makes no sense") from None
