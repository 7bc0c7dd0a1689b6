"""What routes get from a request or WebSocket, by plain functions: a FastAPI dependency costs a tenth of a call."""

import asyncio
import contextlib
from collections.abc import Coroutine, Iterator
from typing import Annotated, Any, TypeVar, cast

import anyio
from fastapi import Query, Request, WebSocket
from pydantic import BaseModel, ConfigDict
from starlette.requests import ClientDisconnect, HTTPConnection

from ...abilities.files import paths
from ...accounts.accounts import Accounts
from ...auth.principal import Principal
from ...base.validation import validating
from ...box.box import Box
from ...manager.manager import BoxManager
from ..http.asgi import WATCH_DELAY, DelayedTask, cancel_on_disconnect
from ..http.forwarded import external_url
from ..http.guard import SUBPROTOCOL

_Model = TypeVar("_Model", bound=BaseModel)

WaitSeconds = Annotated[float, Query(ge=0, le=3600)]
Offset = Annotated[int, Query(ge=0, lt=1 << 60)]

_Result = TypeVar("_Result")


class Body(BaseModel):
    """The base of request and response models. Unknown fields are ignored."""

    model_config = ConfigDict(allow_inf_nan=False, use_attribute_docstrings=True)


def boxes_of(request: HTTPConnection) -> BoxManager:
    return cast(BoxManager, request.app.state.boxes)


def accounts_of(request: HTTPConnection) -> Accounts:
    return cast(Accounts, request.app.state.accounts)


def principal_of(request: HTTPConnection) -> Principal:
    return cast(Principal, request.scope["principal"])


def base_url_of(request: HTTPConnection) -> str:
    return external_url(request.scope, boxes_of(request).settings)


def parse_json(model: type[_Model], data: bytes, subject: str = "The body") -> _Model:
    """Parses JSON that FastAPI does not. An error that is in no single field names `subject`."""
    with validating(subject):
        return model.model_validate_json(data)


def box_of(request: HTTPConnection) -> Box:
    """Returns the box that the path names, or else the caller's default box."""
    return boxes_of(request).get(principal_of(request), request.path_params.get("box"))


async def scope_of(request: Request, user: str | None = None) -> paths.Scope:
    return await paths.Scope.of(box_of(request), user=user)


@contextlib.contextmanager
def while_connected(request: Request) -> Iterator[None]:
    """Cancels its block when the client disconnects. The request's body must have been read already."""
    watcher = DelayedTask(WATCH_DELAY, lambda: cancel_on_disconnect(request.receive, cancel_scope.cancel))
    with contextlib.closing(watcher), anyio.CancelScope() as cancel_scope:
        yield
    if cancel_scope.cancelled_caught:
        raise ClientDisconnect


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
