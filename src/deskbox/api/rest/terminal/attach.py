"""The WebSocket through which a person watches and types in a terminal. See docs/reference/websockets.md."""

import contextlib
import dataclasses
from collections.abc import Awaitable, Callable

from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from ....abilities.terminal.emulator.limits import clamp_size
from ....abilities.terminal.registry import Terminals, TerminalSpec
from ....abilities.terminal.session import Terminal
from ....abilities.terminal.viewer import Viewer
from ....base.errors import DeskboxError
from ....base.validation import validating
from ....box.box import Box
from ....state.records import Person
from ...http.errors import error_event
from ...routing.context import Body, accept, box_of, boxes_of, first_completed, principal_of
from . import passthrough
from .viewer_input import ViewerCommand, ViewerInput

per_box = APIRouter()
per_box.add_api_websocket_route("/terminals/{name}/passthrough", passthrough.serve)


@dataclasses.dataclass(frozen=True)
class AttachHooks:
    """What the attach route needs to know about boxes and terminals that another API manages."""

    is_disposable: Callable[[Box], bool]
    """Whether a viewer's `stop` deletes the box instead of stopping it."""
    read_agent_buffer: Callable[[Terminal], Awaitable[str]]


class AttachQuery(Body):
    cols: int = 0
    rows: int = 0
    """With no size, the screen is drawn at the terminal's own size."""
    read_only: bool = False
    shared: bool = False
    existing: bool = False
    """Shows the terminal as it is, even if it has ended, and never opens one."""
    person: Person = "someone"


@per_box.websocket("/terminals/{name}/attach")
async def attach(socket: WebSocket, name: str) -> None:
    # A browser cannot read a refused handshake, so errors are reported on the open socket.
    await accept(socket)
    with contextlib.suppress(WebSocketDisconnect):
        try:
            viewer = await _open_viewer(socket, name)
            async with viewer.attached():
                last_message = await _Attachment(socket, viewer).run()
        except DeskboxError as error:
            last_message = error_event(error)
        if last_message:
            await socket.send_json(last_message)
            await socket.close()


async def _open_viewer(socket: WebSocket, name: str) -> Viewer:
    principal = principal_of(socket)
    with validating("The message"):
        query = AttachQuery.model_validate(dict(socket.query_params))
        size = clamp_size(query.cols, query.rows) if query.cols > 0 and query.rows > 0 else None
        spec = TerminalSpec(name=name, shared=query.shared)
        spec = spec.model_copy(update={"cols": size[0], "rows": size[1]}) if size else spec
    terminals = await Terminals.of(box_of(socket))
    opens = not (query.read_only or query.existing)
    terminal = await terminals.open(principal, spec, or_existing=True) if opens else terminals.get(name)
    person = query.person if principal.role == "owner" else f"{query.person} (agent)"
    return Viewer(terminal, principal, person, query.read_only, size)


class _Attachment:
    """One viewer's connection. Output, messages and typing are separate tasks, so a stuck one blocks no other."""

    def __init__(self, socket: WebSocket, viewer: Viewer) -> None:
        self._socket = socket
        self._viewer = viewer
        self._hooks: AttachHooks = socket.app.state.attach_hooks
        self._input = ViewerInput(socket, viewer, self._handle_command)

    async def run(self) -> dict[str, object] | None:
        """Serves the viewer, and returns the last message to send them, or None if they have disconnected."""
        return await first_completed(self._send_output(), self._input.receive(), self._input.write())

    async def _send_output(self) -> dict[str, object] | None:
        terminal = self._viewer.terminal
        try:
            async with contextlib.aclosing(self._viewer.frames()) as frames:
                async for frame in frames:
                    if isinstance(frame, bytes):
                        await self._socket.send_bytes(frame)
                    else:
                        is_disposable = self._hooks.is_disposable(terminal.box)
                        await self._socket.send_json({"type": "status", **frame, "disposable": is_disposable})
        except DeskboxError:
            # A box that stops ends its terminals first, and may be gone before their last screen is drawn.
            if terminal.is_running or terminal.box.tasks.closing:
                raise
        await terminal.box.settled(timeout=0)
        detail = f"Terminal {terminal.name!r} ended with exit code {terminal.exit_code}."
        if terminal.box.state in ("stopped", "gone"):
            detail = f"Box {terminal.box.name!r} was {'deleted' if terminal.box.state == 'gone' else 'stopped'}."
        elif terminal.gone:
            detail = f"Terminal {terminal.name!r} was closed."
        return {"type": "ended", "exit_code": terminal.exit_code, "detail": detail}

    async def _handle_command(self, command: ViewerCommand) -> None:
        viewer, terminal = self._viewer, self._viewer.terminal
        box, boxes = terminal.box, boxes_of(self._socket)
        if command.type not in ("resize", "describe"):
            viewer.require_keyboard()
        match command.type:
            case "resize":
                await viewer.resize(command.cols, command.rows)
            case "take":
                await box.control.take(viewer.principal, viewer.name)
            case "release":
                await box.control.release(viewer.principal, viewer.name, command.note)
            case "clear":
                await terminal.clear()
                box.timeline.record(box.record, viewer.principal, "terminal", action="clear", **terminal.audit_fields)
                await self._input.send_notice("The agent's buffer and the scrollback are empty.")
            case "describe":
                foreground = (await terminal.activity()).foreground
                buffered = len(await self._hooks.read_agent_buffer(terminal))
                size = "{}x{}".format(*terminal.size)
                state = f"Box is {box.state}: {foreground} at {size}."
                await self._input.send_notice(f"{state} The agent's buffer has {buffered} characters.")
            case "stop" if self._hooks.is_disposable(box):
                await boxes.delete(viewer.principal, box.record.id)
            case "stop":
                await boxes.change_state(viewer.principal, box.record.id, "stop")
