"""The WebSocket by which a person sees the browser and uses it. docs/browser.md has its messages."""

import asyncio
import contextlib
import json
from typing import Any

from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from ....abilities.browser.models import Action, Frame, Touch
from ....abilities.browser.session import Browser
from ....base.errors import DeskboxError
from ...http.errors import error_event
from ...routing.context import box_of, principal_of
from ...routing.websockets import accept, until_one_ends

per_box = APIRouter()


@per_box.websocket("/browser/view")
async def view(socket: WebSocket) -> None:
    await accept(socket)
    with contextlib.suppress(WebSocketDisconnect):
        try:
            browser = await Browser.of(box_of(socket))
            await until_one_ends(_show(socket, browser), _listen(socket, browser))
        except DeskboxError as error:
            await _complain(socket, error)
            await socket.close()


async def _show(socket: WebSocket, browser: Browser) -> None:
    frame: Frame | None = None
    shown: dict[str, Any] = {}
    while True:
        frame, image = await browser.next_frame(frame)
        state = shown | frame.model_dump(
            include={"width", "height", *(() if frame.tabs is None else ("tabs", "dialog"))}
        )
        if state != shown:
            shown = state
            await socket.send_json({"type": "state", **state})
        if image:
            await socket.send_bytes(image)


async def _listen(socket: WebSocket, browser: Browser) -> None:
    principal = principal_of(socket)

    async def act(action: Action) -> None:
        try:
            await browser.act(principal, action)
        except DeskboxError as error:
            await _complain(socket, error)

    async with asyncio.TaskGroup() as slow:  # a page that is loading must not hold up the mouse
        pending: list[asyncio.Task[None]] = []
        while (message := await socket.receive())["type"] == "websocket.receive":
            try:
                order = _order(message.get("text") or "")
                if isinstance(order, Touch):
                    await browser.touch(principal, order)
                elif len(pending := [task for task in pending if not task.done()]) < 10:
                    pending.append(slow.create_task(act(order)))
            except DeskboxError as error:
                await _complain(socket, error)
        for task in pending:
            task.cancel()


def _order(text: str) -> Action | Touch:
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
        return Touch.model_validate(fields)
    except (ValueError, RecursionError):
        raise DeskboxError("invalid_request", "That is not a message of the browser's view.") from None


async def _complain(socket: WebSocket, error: DeskboxError) -> None:
    with contextlib.suppress(WebSocketDisconnect, RuntimeError):
        await socket.send_json(error_event(error))
