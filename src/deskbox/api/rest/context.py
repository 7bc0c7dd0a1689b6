"""What routes take from a request. These are plain functions, as each FastAPI dependency costs a tenth of a call."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Iterator, Mapping

import anyio
from fastapi import Request
from pydantic import BaseModel, ConfigDict
from starlette.requests import ClientDisconnect
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from ...abilities.files import paths
from ...accounts.accounts import Accounts
from ...auth.principal import Principal
from ...box.box import Box
from ...manager.manager import Boxes

# Most calls are over before this, and are spared the cost of a watcher.
_WATCH_AFTER = 0.05


class Body(BaseModel):
    """Unknown fields are ignored, as Agent Sandbox's clients expect."""

    model_config = ConfigDict(allow_inf_nan=False, use_attribute_docstrings=True)


def boxes_of(request: Request) -> Boxes:
    boxes: Boxes = request.app.state.boxes
    return boxes


def accounts_of(request: Request) -> Accounts:
    accounts: Accounts = request.app.state.accounts
    return accounts


def principal_of(request: Request) -> Principal:
    principal: Principal = request.scope["principal"]
    return principal


def box_of(request: Request) -> Box:
    return boxes_of(request).get(principal_of(request), request.path_params.get("box"))


async def scope_of(request: Request, user: str | None = None) -> paths.Scope:
    return await paths.Scope.of(box_of(request), user=user)


@contextlib.contextmanager
def while_connected(request: Request) -> Iterator[None]:
    """Cancels its block when the client hangs up. The body must have been read."""
    watchers: list[asyncio.Task[None]] = []

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        block.cancel()

    timer = asyncio.get_running_loop().call_later(_WATCH_AFTER, lambda: watchers.append(asyncio.create_task(watch())))
    try:
        with anyio.CancelScope() as block:
            yield
    finally:
        timer.cancel()
        for watcher in watchers:
            watcher.cancel()
    if block.cancelled_caught:
        raise ClientDisconnect


class Stream(StreamingResponse):
    """Closes its source however the response ends. Starlette leaves that to the garbage collector."""

    def __init__(
        self, first: bytes, rest: AsyncGenerator[bytes], media_type: str, headers: Mapping[str, str], status: int
    ) -> None:
        async def chunks() -> AsyncGenerator[bytes]:
            yield first
            async for chunk in rest:
                yield chunk

        super().__init__(chunks(), status, headers, media_type)
        self._source = rest

    @classmethod
    async def of(
        cls, source: AsyncGenerator[bytes], media_type: str, headers: Mapping[str, str], status: int = 200
    ) -> "Stream":
        """Waits for the first bytes, so that a refusal is still an error response."""
        return cls(await anext(source, b""), source, media_type, headers, status)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with contextlib.aclosing(self._source):
            await super().__call__(scope, receive, send)
