"""Helpers for WebSocket routes."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from fastapi import WebSocket

from ..http.guard import SUBPROTOCOL

_Result = TypeVar("_Result")


async def accept(socket: WebSocket, *other_protocols: str) -> None:
    """Accepts a WebSocket, with Deskbox's subprotocol or one of the others if the client offers it."""
    offered = socket.scope["subprotocols"]
    await socket.accept(next((name for name in (SUBPROTOCOL, *other_protocols) if name in offered), None))


async def first_completed(*coroutines: Coroutine[Any, Any, _Result]) -> _Result:
    """Runs coroutines concurrently, returns the result of the first to finish, and cancels the rest."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return done.pop().result()
    finally:
        for task in tasks:
            task.cancel()
            task.add_done_callback(lambda task: task.cancelled() or task.exception())
