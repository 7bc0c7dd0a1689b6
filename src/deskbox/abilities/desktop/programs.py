"""Desktop actions that run a program in the box: launching an application, and the clipboard."""

import dataclasses

from ...auth.calls import unaudited
from ...auth.principal import Principal
from ...base.errors import DeskboxError
from ...box.audit import AuditEntry
from ...box.box import Box
from ...transport import sanitize
from ..files.paths import Scope
from ..shell import commands, output, processes
from . import service, windows
from .coordinates import Space

LAUNCH_TIMEOUT = 30

# A command that succeeds at once may have asked a running program for the window.
_WINDOW_GRACE = 5
_CLIPBOARD_TIMEOUT = 10
_MAX_CLIPBOARD_SIZE = 1 << 20
_XCLIP = ("xclip", "-selection", "clipboard")


@dataclasses.dataclass(frozen=True)
class LaunchedProgram:
    process_id: str
    exit_code: int | None
    window: windows.Window | None
    output: str
    """The end of the program's output, if no window appeared."""


async def launch(box: Box, principal: Principal, script: str, seconds: float, *, scaled: bool) -> LaunchedProgram:
    """Runs a script in the background, and waits for a new window."""
    box.control.require(principal)
    async with service.display(box) as (connection, display):
        clock, space = box.run_clock.now, await Space.of(connection, scaled)
        before, deadline = set(await windows.framed(connection)), clock() + seconds
        box.control.require(principal)
        process = await commands.start(await Scope.of(box), commands.Command(script=script, env=display.environment))

        async def new_window() -> windows.Window | None:
            for window, frame in await windows.framed(connection):
                if (window, frame) not in before and await windows.describe(connection, space, window):
                    await windows.sync_window_manager(connection)
                    await windows.sync_active_program(connection, _WINDOW_GRACE)
                    return await windows.describe(connection, space, window)  # a splash screen may have gone
            return None

        while not (found := await connection.until(new_window, min(0.25, seconds))) and clock() < deadline:
            if process.running:
                process = (await processes.read(box, process.id, (0, 0), 0)).process
            else:
                deadline = min(deadline, clock() + (0 if process.exit_code else _WINDOW_GRACE))
        if found:
            return LaunchedProgram(process.id, process.exit_code, found, "")
    tails = max(0, process.stdout_bytes - 1000), max(0, process.stderr_bytes - 1000)
    reading = await processes.read(box, process.id, tails, 1000)
    printed = "".join(output.decode(piece.data) for piece in reading.chunks)
    return LaunchedProgram(process.id, reading.process.exit_code, None, printed)


async def read_clipboard(box: Box, budget: int = _MAX_CLIPBOARD_SIZE) -> str:
    """Returns the clipboard's text, which is empty if it holds none."""
    result = await _xclip(box, await service.environment(box), "-out", None, budget)
    if result.process.timed_out:
        message = "The program that holds the clipboard does not answer. Close it, or copy something else."
        raise DeskboxError("desktop_failed", message)
    return result.streams[0].text(f"All of it is in process {result.process.id}.")


async def write_clipboard(box: Box, principal: Principal, text: str) -> None:
    box.control.require(principal)
    entry = AuditEntry(box, principal, "desktop", action="clipboard")
    async with entry, (await service.locks(box)).acting, service.display(box) as (connection, display):

        async def has_new_owner() -> bool:
            return await connection.selection_owner("CLIPBOARD") not in (0, before)

        box.control.require(principal)
        before = await connection.selection_owner("CLIPBOARD")
        result = await _xclip(box, display.environment, "-in", text.encode(), 1000)
        if result.process.exit_code or not await connection.until(has_new_owner, _CLIPBOARD_TIMEOUT):
            printed = sanitize(output.decode(result.streams[1].head))
            raise DeskboxError("desktop_failed", f"The clipboard did not take the text. Try again. {printed}".strip())


async def _xclip(box: Box, env: dict[str, str], direction: str, stdin: bytes | None, budget: int) -> commands.Result:
    command = commands.Command(argv=(*_XCLIP, direction), cwd="/", env=env, stdin=stdin, timeout=_CLIPBOARD_TIMEOUT)
    with unaudited():
        return await commands.run(await Scope.of(box), command, budget)
