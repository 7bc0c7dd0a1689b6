"""Routes through which programs use terminals and their recordings. People use the WebSocket in `attach`."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import Field
from starlette.responses import Response, StreamingResponse

from ....abilities.terminal import interaction
from ....abilities.terminal.emulator.asciicast import join_parts
from ....abilities.terminal.emulator.limits import SCROLLBACK_LINES
from ....abilities.terminal.interaction import ScreenView, WaitResult
from ....abilities.terminal.recordings import Recording, Recordings
from ....abilities.terminal.registry import Cols, Rows, Terminals, TerminalSpec
from ....abilities.terminal.session import Terminal
from ....abilities.terminal.wait import Origin, Until, Wait, wait_for
from ....manager import history
from ....state.spec import StrictModel, Text
from ...routing.context import Body, Offset, WaitSeconds, box_of, boxes_of, principal_of, while_connected
from ...routing.streaming import download_headers

_MAX_TEXT_CHARS = 256 << 10
_ASCIICAST = "application/x-asciicast"

per_box = APIRouter(prefix="/terminals", tags=["terminals"])
router = APIRouter(prefix="/v1/recordings", tags=["recordings"])


class TerminalInfo(Body):
    name: str
    command: str | None
    shared: bool
    """Whether agents can use it."""
    cols: int
    rows: int
    running: bool
    exit_code: int | None
    started_at: float
    viewers: list[str]

    @classmethod
    async def of(cls, terminal: Terminal) -> "TerminalInfo":
        if terminal.is_live:
            await terminal.caught_up()
        return cls(
            name=terminal.name,
            command=terminal.command,
            shared=terminal.is_shared,
            cols=terminal.size[0],
            rows=terminal.size[1],
            running=terminal.is_live,
            exit_code=terminal.exit_code if terminal.early_exit_code is None else terminal.early_exit_code,
            started_at=terminal.started_at,
            viewers=[viewer.name for viewer in terminal.viewers],
        )


class TerminalList(Body):
    terminals: list[TerminalInfo]


class WaitBody(StrictModel):
    wait_for: Until | None = None
    """Default: `pattern` if one is given, else `auto`."""
    pattern: Text | None = Field(None, max_length=2000)
    quiet_seconds: float = Field(0.5, gt=0, le=3600)
    timeout: float = Field(30, ge=0, le=3600)

    def wait(self) -> Wait:
        return Wait.of(self.wait_for, self.pattern, self.quiet_seconds, self.timeout)


class TerminalInput(WaitBody):
    text: Text = ""
    """Typed; a line break is Enter."""
    paste: Text = ""
    keys: list[Text] = Field([], max_length=1000)
    """Pressed last, such as Enter, Ctrl+C, Up or F5."""


class WaitFromBody(WaitBody):
    since: int | None = Field(None, ge=0, lt=1 << 60)
    """Look for the pattern from this offset on. Default: on the screen, and in what comes."""


class TerminalSize(StrictModel):
    cols: Cols
    rows: Rows


class Scrollback(Body):
    text: str


class TerminalOutput(Body):
    text: str
    next_offset: int
    skipped: int
    """Bytes before `text` that are no longer kept."""


class RecordingList(Body):
    recordings: list[Recording]


async def _terminal(request: Request, name: str) -> Terminal:
    terminal = (await Terminals.of(box_of(request))).get(name)
    await terminal.caught_up()
    return terminal


@per_box.post("", status_code=201)
async def open_terminal(request: Request, spec: TerminalSpec | None = None) -> TerminalInfo:
    """Open a terminal. It lasts until it is closed or its box stops."""
    terminals = await Terminals.of(box_of(request))
    terminal = await interaction.open_and_wait(terminals, principal_of(request), spec or TerminalSpec())
    return await TerminalInfo.of(terminal)


@per_box.get("")
async def list_terminals(request: Request) -> TerminalList:
    """List the box's terminals, including those that have ended."""
    return TerminalList(terminals=[await TerminalInfo.of(item) for item in (await Terminals.of(box_of(request))).all()])


@per_box.get("/{name}")
async def get_terminal(request: Request, name: str) -> TerminalInfo:
    """Get a terminal, and who is attached to it."""
    terminal = (await Terminals.of(box_of(request))).get(name)
    terminal.require_present()
    return await TerminalInfo.of(terminal)


@per_box.delete("/{name}", status_code=204)
async def close_terminal(request: Request, name: str) -> None:
    """Close a terminal, and terminate everything that was started in it."""
    await (await Terminals.of(box_of(request))).close(principal_of(request), name)


@per_box.post("/{name}/input")
async def send_input(request: Request, name: str, body: TerminalInput) -> WaitResult:
    """Send text, a paste and keys, then wait."""
    terminal = await _terminal(request, name)
    typed = interaction.Input(text=body.text, paste=body.paste, keys=body.keys)
    with while_connected(request):
        origin, outcome = await interaction.send(terminal, principal_of(request), typed, body.wait())
        return await interaction.result_of(terminal, origin, outcome, _MAX_TEXT_CHARS)


@per_box.post("/{name}/wait")
async def wait(request: Request, name: str, body: WaitFromBody) -> WaitResult:
    """Wait without sending anything."""
    terminal = await _terminal(request, name)
    origin = Origin.at(terminal, body.since)
    with while_connected(request):
        outcome = await wait_for(terminal, body.wait(), origin)
        return await interaction.result_of(terminal, origin, outcome, _MAX_TEXT_CHARS)


@per_box.get("/{name}/screen")
async def read_screen(request: Request, name: str) -> ScreenView:
    """Get the screen as a person would see it now."""
    return await interaction.read_screen(await _terminal(request, name))


@per_box.get("/{name}/scrollback")
async def read_scrollback(
    request: Request, name: str, lines: Annotated[int, Query(ge=1, le=1 << 30)] = SCROLLBACK_LINES
) -> Scrollback:
    """Get the last lines of the screen and the scrollback."""
    return Scrollback(**await (await _terminal(request, name)).ask("history", lines=lines))


@per_box.get("/{name}/output")
async def read_output(request: Request, name: str, since: Offset = 0, wait: WaitSeconds = 0) -> TerminalOutput:
    """Read plain-text output from an offset, after waiting up to `wait` seconds for there to be any."""
    terminal = await _terminal(request, name)
    with while_connected(request):
        await terminal.changes.until(lambda: terminal.offset > since or not terminal.is_running, wait)
    return TerminalOutput(**await terminal.ask("page", since=since, limit=_MAX_TEXT_CHARS))


@per_box.post("/{name}/resize")
async def resize(request: Request, name: str, size: TerminalSize) -> TerminalInfo:
    """Resize a terminal. A person who attaches resizes it too."""
    terminal = await _terminal(request, name)
    terminal.box.control.require(principal_of(request))
    await terminal.resize(size.cols, size.rows)
    return await TerminalInfo.of(terminal)


@router.get("")
async def list_recordings(request: Request) -> RecordingList:
    """List the recordings, oldest first. An agent sees only those of terminals that it opened or typed in."""
    return RecordingList(recordings=await (await _recordings(request)).list_all())


@router.get("/{recording_id}", response_class=Response, responses={200: {"content": {_ASCIICAST: {}}}})
async def download(request: Request, recording_id: str) -> Response:
    """Download a recording in asciicast v2 format."""
    folder = (await _recordings(request)).folder_of(recording_id)
    return StreamingResponse(join_parts(folder), 200, download_headers(f"{recording_id}.cast"), _ASCIICAST)


@router.delete("/{recording_id}", status_code=204)
async def delete(request: Request, recording_id: str) -> None:
    """Delete a recording. Owner only."""
    await asyncio.to_thread((await _recordings(request)).delete, recording_id)


async def _recordings(request: Request) -> Recordings:
    boxes, principal = boxes_of(request), principal_of(request)
    shared = () if principal.is_person else await history.shared_recordings(boxes, principal)
    return Recordings(boxes.settings, principal, shared)
