"""The WebSocket through which a person watches and uses the browser. See docs/reference/websockets.md."""

import asyncio
import contextlib
import json
from typing import Any

from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from ....abilities.browser.models import Action, Frame, ViewerInput
from ....abilities.browser.session import Browser
from ....base import json_limits
from ....base.errors import DeskboxError
from ...http.errors import error_event
from ...routing.context import accept, box_of, first_completed, principal_of

per_box = APIRouter()


@per_box.websocket("/browser/view")
async def view(socket: WebSocket) -> None:
    await accept(socket)
    with contextlib.suppress(WebSocketDisconnect):
        try:
            browser = await Browser.of(box_of(socket))
            await first_completed(_send_frames(socket, browser), _receive_input(socket, browser))
        except DeskboxError as error:
            await _send_error(socket, error)
            await socket.close()


async def _send_frames(socket: WebSocket, browser: Browser) -> None:
    frame: Frame | None = None
    sent_state: dict[str, Any] = {}
    while True:
        frame, image = await browser.next_frame(frame)
        fields = {"width", "height"} if frame.tabs is None else {"width", "height", "tabs", "dialog"}
        state = sent_state | frame.model_dump(include=fields)
        if state != sent_state:
            sent_state = state
            await socket.send_json({"type": "state", **state})
        if image:
            await socket.send_bytes(image)


async def _receive_input(socket: WebSocket, browser: Browser) -> None:
    principal = principal_of(socket)

    async def act(action: Action) -> None:
        try:
            await browser.act(principal, action)
        except DeskboxError as error:
            await _send_error(socket, error)

    async with asyncio.TaskGroup() as slow_actions:  # a page that is loading must not hold up the mouse
        pending: list[asyncio.Task[None]] = []
        while (message := await socket.receive())["type"] == "websocket.receive":
            try:
                command = _parse_message(message.get("text") or "")
                if isinstance(command, ViewerInput):
                    await browser.send_input(principal, command)
                elif len(pending := [task for task in pending if not task.done()]) < 10:
                    pending.append(slow_actions.create_task(act(command)))
            except DeskboxError as error:
                await _send_error(socket, error)
        for task in pending:
            task.cancel()


def _parse_message(text: str) -> Action | ViewerInput:
    json_limits.check_request(text)
    try:
        match fields := json.loads(text):
            case {"type": "navigate", "url": url}:
                return Action(action="navigate", url=url)
            case {"type": "history", "action": "back" | "forward" | "reload" as action}:
                return Action(action=action)
            case {"type": "tab", "action": "new" | "select" | "close" as action}:
                return Action.checked(action=f"{action}_tab", tab=fields.get("id"))
            case {"type": "dialog", "accept": accept}:
                return Action(action="accept" if accept else "dismiss", text=fields.get("text"))
        return ViewerInput.model_validate(fields)
    except (ValueError, RecursionError):
        raise DeskboxError("invalid_request", "That is not a valid message for the browser's live view.") from None


async def _send_error(socket: WebSocket, error: DeskboxError) -> None:
    with contextlib.suppress(WebSocketDisconnect, RuntimeError):
        await socket.send_json(error_event(error))
