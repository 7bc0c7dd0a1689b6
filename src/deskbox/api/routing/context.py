"""What routes get from a request. These are plain functions, since a FastAPI dependency costs a tenth of a call."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Annotated, TypeVar

import anyio
from fastapi import Query, Request
from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.requests import ClientDisconnect, HTTPConnection

from ...abilities.files import paths
from ...accounts.accounts import Accounts
from ...auth.principal import Principal
from ...base.errors import DeskboxError
from ...base.validation import first_problem
from ...box.box import Box
from ...manager.manager import BoxManager
from ..http.forwarded import external_url

# Most calls finish sooner than this, and so never pay for a task that watches the connection.
_WATCH_DELAY = 0.05
_Model = TypeVar("_Model", bound=BaseModel)

WaitSeconds = Annotated[float, Query(ge=0, le=3600)]
Offset = Annotated[int, Query(ge=0, lt=1 << 60)]


class Body(BaseModel):
    """The base of request and response models. Unknown fields are ignored."""

    model_config = ConfigDict(allow_inf_nan=False, use_attribute_docstrings=True)


def boxes_of(request: HTTPConnection) -> BoxManager:
    boxes: BoxManager = request.app.state.boxes
    return boxes


def accounts_of(request: HTTPConnection) -> Accounts:
    accounts: Accounts = request.app.state.accounts
    return accounts


def principal_of(request: HTTPConnection) -> Principal:
    principal: Principal = request.scope["principal"]
    return principal


def base_url_of(request: HTTPConnection) -> str:
    return external_url(request.scope, boxes_of(request).settings)


def parse_json(model: type[_Model], data: bytes, whole: str = "The body") -> _Model:
    """Parses JSON that FastAPI does not. An error that is in no single field names `whole`."""
    try:
        return model.model_validate_json(data)
    except ValidationError as error:
        raise DeskboxError("invalid_request", first_problem(error, whole)) from None


def box_of(request: HTTPConnection) -> Box:
    """Returns the box that the path names, or else the caller's default box."""
    return boxes_of(request).get(principal_of(request), request.path_params.get("box"))


async def scope_of(request: Request, user: str | None = None) -> paths.Scope:
    return await paths.Scope.of(box_of(request), user=user)


@contextlib.contextmanager
def while_connected(request: Request) -> Iterator[None]:
    """Cancels its block when the client disconnects. The request's body must have been read already."""
    watchers: list[asyncio.Task[None]] = []

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        cancel_scope.cancel()

    timer = asyncio.get_running_loop().call_later(_WATCH_DELAY, lambda: watchers.append(asyncio.create_task(watch())))
    try:
        with anyio.CancelScope() as cancel_scope:
            yield
    finally:
        timer.cancel()
        for watcher in watchers:
            watcher.cancel()
    if cancel_scope.cancelled_caught:
        raise ClientDisconnect
