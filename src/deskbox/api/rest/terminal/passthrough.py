"""The WebSocket that connects a program to a person's own terminal. See docs/reference/websockets.md."""

import contextlib
from typing import Literal

from fastapi import WebSocket, WebSocketDisconnect

from ....abilities.terminal.emulator.limits import clamp_size
from ....abilities.terminal.passthrough import Passthrough
from ....abilities.terminal.registry import Program, Terminals
from ....base import json_limits
from ....base.errors import DeskboxError
from ....base.validation import validating
from ....state.records import Person
from ...http.errors import error_event
from ...routing.context import accept, box_of, first_completed, principal_of
from .viewer_input import ViewerCommand, ViewerInput


class _Opening(Program):
    """The client's first message."""

    type: Literal["start", "join"]
    cols: int
    rows: int
    person: Person = "someone"


async def serve(socket: WebSocket, name: str) -> None:
    box_of(socket)
    principal_of(socket).require_owner("pass a terminal through")
    await accept(socket)
    with contextlib.suppress(WebSocketDisconnect):
        if (first := await socket.receive())["type"] != "websocket.receive":
            return
        try:
            last_message = await _run(socket, name, _parse(first.get("text") or ""))
        except DeskboxError as error:
            last_message = error_event(error)
        if last_message:
            await socket.send_json(last_message)
            await socket.close()


def _parse(text: str) -> _Opening:
    with validating("The first message"):
        json_limits.check_request(text)
        return _Opening.model_validate_json(text)


async def _run(socket: WebSocket, name: str, opening: _Opening) -> dict[str, object] | None:
    principal, box = principal_of(socket), box_of(socket)
    size, is_new, denied_before = (
        clamp_size(opening.cols, opening.rows),
        opening.type == "start",
        box.traffic.denial_count,
    )
    terminals = await Terminals.of(box)
    terminal = await terminals.start(principal, name, size, opening) if is_new else terminals.get(name)
    viewer = Passthrough(terminal, principal, opening.person, size)

    async def send_output() -> dict[str, object]:
        async with contextlib.aclosing(viewer.output(is_new=is_new)) as output:
            async for data in output:
                await socket.send_bytes(data)
        notes = box.traffic.hint_since(denied_before), *box.folders.take_notices()
        return {"type": "ended", "exit_code": terminal.early_exit_code, "note": " ".join(filter(None, notes)) or None}

    async def until_replaced() -> dict[str, object]:
        await viewer.until_replaced()
        return {"type": "replaced"}

    async def resize(command: ViewerCommand) -> None:
        if command.type != "resize":
            raise DeskboxError("invalid_request", "Only keys and `resize` can be sent here.")
        await viewer.resize(command.cols, command.rows)

    async with viewer.attached(fits=is_new):
        await socket.send_json({"type": "attached"})
        keys = ViewerInput(socket, viewer, resize)
        return await first_completed(send_output(), until_replaced(), keys.receive(), keys.write())
