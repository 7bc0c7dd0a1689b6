"""What a viewer sends over its WebSocket: keys, and commands such as a resize."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Literal

from fastapi import WebSocket

from ....abilities.terminal.viewer import Viewer
from ....base import json_limits
from ....base.errors import DeskboxError
from ....base.validation import validating
from ....state.records import Message
from ...routing.context import Body

_MAX_PENDING_BYTES = 16 << 20
_INTERRUPT = b"\x03"


class ViewerCommand(Body):
    type: Literal["resize", "take", "release", "clear", "stop", "describe"]
    cols: int = 0
    rows: int = 0
    note: Message | None = None


class ViewerInput:
    """Run `receive` and `write` as separate tasks, so that Ctrl+C gets past a paste that is stuck."""

    def __init__(
        self, socket: WebSocket, viewer: Viewer, handle_command: Callable[[ViewerCommand], Awaitable[None]]
    ) -> None:
        self._socket = socket
        self._viewer = viewer
        self._handle_command = handle_command
        self._pending_keys = bytearray()
        self._has_keys = asyncio.Event()

    async def receive(self) -> None:
        while (message := await self._socket.receive())["type"] == "websocket.receive":
            try:
                with validating("The message"):
                    if message.get("bytes") is not None:
                        await self._queue_keys(message["bytes"])
                    else:
                        json_limits.check_request(message["text"])
                        await self._handle_command(ViewerCommand.model_validate_json(message["text"]))
            except DeskboxError as error:
                await self.send_notice(error.message)

    async def _queue_keys(self, keys: bytes) -> None:
        self._viewer.require_keyboard()
        if keys == _INTERRUPT and self._has_keys.is_set():
            self._pending_keys.clear()
            await self._viewer.type(keys)
        elif len(self._pending_keys) + len(keys) > _MAX_PENDING_BYTES:
            raise DeskboxError("too_large", "The program is not keeping up with your input, so some was dropped.")
        else:
            self._pending_keys += keys
            self._has_keys.set()

    async def write(self) -> None:
        while await self._has_keys.wait():
            keys = bytes(self._pending_keys)
            self._pending_keys.clear()
            try:
                await self._viewer.type(keys)
            except DeskboxError as error:
                self._pending_keys.clear()
                await self.send_notice(error.message)
            if not self._pending_keys:
                self._has_keys.clear()

    async def send_notice(self, text: str) -> None:
        await self._socket.send_json({"type": "notice", "text": text})
