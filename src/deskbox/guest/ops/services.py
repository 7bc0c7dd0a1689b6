"""The `service.*` requests."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os

from ..core import children, users
from ..core.login import find_program
from ..core.paths import printable
from ..shared.locations import SOCKETS
from ..shared.protocol import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..core.connection import Call, Fields
    from ..core.process import Process
    from .commands import Commands

# Chromium can take this long to write out its profile.
STOP_TIMEOUT = 15


class Services:
    def __init__(self, commands: Commands, is_isolated: bool) -> None:
        self._commands = commands
        # On the machine itself, the box's own folder may lie too deep for a socket's address.
        self._folder = f"{SOCKETS}/services" if is_isolated else f"/tmp/deskbox-{os.urandom(6).hex()}"

    async def survey(self, call: Call) -> Fields:
        login, user, found = self._commands.login, users.current(), {}
        try:
            await login.refresh()
        except Refusal:  # it has no shell
            pass
        for name in call.args["programs"]:
            try:
                found[name] = printable(find_program(name, login.env, "/"))
            except Refusal:
                pass
        if not os.path.isdir(self._folder):
            with users.ActingAs(users.ROOT):
                os.makedirs(os.path.dirname(self._folder), 0o755, exist_ok=True)
                os.mkdir(self._folder, 0o700)
                if user.uid:
                    os.chown(self._folder, user.uid, user.gid)
        return {"folder": self._folder, "programs": found}

    async def stop(self, call: Call) -> Fields:
        process = self._commands.get(call)
        await _ask_to_end(process)
        await process.end("cancel")
        await process.family.end(0)
        return process.describe()

    async def leave(self) -> None:
        """The newest first, as it may be showing itself on an older one."""
        for process in reversed(self._commands.running):
            await _ask_to_end(process)
        if not self._folder.startswith(SOCKETS):
            import shutil

            shutil.rmtree(self._folder, ignore_errors=True)


async def _ask_to_end(process: Process) -> None:
    if process.stop_signal and not process.finished:
        children.send([process.family.pid], getattr(_signal, process.stop_signal))
        await process.changed.until(lambda: process.finished, STOP_TIMEOUT)
