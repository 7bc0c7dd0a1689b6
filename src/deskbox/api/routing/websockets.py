"""What WebSocket routes share."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from fastapi import WebSocket

from ..http.guard import SUBPROTOCOL

_Result = TypeVar("_Result")


async def accept(socket: WebSocket, *other_protocols: str) -> None:
    offered = socket.scope["subprotocols"]
    await socket.accept(next((name for name in (SUBPROTOCOL, *other_protocols) if name in offered), None))


async def until_one_ends(*works: Coroutine[Any, Any, _Result]) -> _Result:
    tasks = [asyncio.create_task(work) for work in works]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return done.pop().result()
    finally:
        for task in tasks:
            task.cancel()
            task.add_done_callback(lambda task: task.cancelled() or task.exception())
