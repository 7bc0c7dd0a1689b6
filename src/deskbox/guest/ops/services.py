"""The `service.*` requests."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os

from ..core import children, users
from ..core.login import find_program
from ..core.paths import printable, read_small
from ..shared.locations import SOCKETS
from ..shared.protocol import SERVICE_STOP_TIMEOUT, GuestError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..core.connection import Call, Fields
    from ..core.process import Process
    from ..shared import requests
    from .commands import Commands

_STUB_BYTES = 8192


class Services:
    def __init__(self, commands: Commands, is_isolated: bool) -> None:
        self._commands = commands
        # On the host runtime, the box's own directory may be too long a path for a socket's address.
        self._folder = f"{SOCKETS}/services" if is_isolated else f"/tmp/deskbox-{os.urandom(6).hex()}"

    async def find_programs(self, call: Call, args: requests.FindPrograms) -> Fields:
        login, user, found = self._commands.login, users.current(), {}
        await login.refresh_if_possible()
        for name in args["programs"]:
            try:
                if not _is_snap(path := find_program(name, login.env, "/")):
                    found[name] = printable(path)
            except GuestError:
                pass
        if not os.path.isdir(self._folder):
            with users.ActingAs(users.ROOT):
                os.makedirs(os.path.dirname(self._folder), 0o755, exist_ok=True)
                os.mkdir(self._folder, 0o700)
                if user.uid:
                    os.chown(self._folder, user.uid, user.gid)
        return {"folder": self._folder, "programs": found}

    async def stop(self, call: Call, args: requests.ById) -> Fields:
        process = self._commands.get(args)
        await _send_stop_signal(process)
        await process.end("cancel")
        await process.tree.end(0)
        return process.describe()

    async def stop_all(self) -> None:
        """Stops the newest service first, because it may depend on an older one, such as the display."""
        for process in reversed(self._commands.running):
            await _send_stop_signal(process)
        if not self._folder.startswith(SOCKETS):
            import shutil

            shutil.rmtree(self._folder, ignore_errors=True)


def _is_snap(path: str) -> bool:
    """Returns whether a program is a snap, or one of the scripts by which Ubuntu starts one. No box can run those."""
    start = read_small(path, _STUB_BYTES)
    return path.startswith("/snap/") or (start.startswith(b"#!") and b"/snap/bin/" in start)


async def _send_stop_signal(process: Process) -> None:
    if process.stop_signal and not process.finished:
        children.send([process.tree.pid], getattr(_signal, process.stop_signal))
        await process.changed.until(lambda: process.finished, SERVICE_STOP_TIMEOUT)
