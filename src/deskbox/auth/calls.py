"""The API call that is being answered. It is a context variable, so that no ability can lose track of its caller."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator
from typing import Literal

import anyio

from ..base.errors import DeskboxError
from ..state.records import BoxRecord
from .principal import Principal

ApiName = Literal["rest", "websocket", "mcp", "e2b"]


@dataclasses.dataclass(slots=True)
class Call:
    principal: Principal
    api: ApiName
    box: BoxRecord | None = None
    """The last box that the call looked up."""
    is_audited: bool = False
    client: str | None = None
    """The process that sent it, if that is an SDK program on this machine."""


CURRENT = contextvars.ContextVar[Call | None]("call", default=None)


def caller() -> Principal | None:
    call = CURRENT.get()
    return call.principal if call else None


@contextlib.contextmanager
def unaudited() -> Iterator[None]:
    """Hides the caller during the block, so that the server's own requests to a box are not audited as theirs."""
    before = CURRENT.set(None)
    try:
        yield
    finally:
        CURRENT.reset(before)


class OpenCalls:
    """The calls in progress, so that a stream or a connection ends when its caller loses access to the box."""

    def __init__(self) -> None:
        self._calls: dict[anyio.CancelScope, Call] = {}

    @contextlib.contextmanager
    def tracking(self, call: Call) -> Iterator[None]:
        with anyio.CancelScope() as cancel_scope:
            self._calls[cancel_scope] = call
            try:
                yield
            finally:
                del self._calls[cancel_scope]
        if cancel_scope.cancelled_caught:
            raise DeskboxError("box_not_found", "The owner has stopped sharing this box. Use another.")

    def end_unauthorized(self, box: BoxRecord) -> None:
        for cancel_scope, call in list(self._calls.items()):
            if call.box and call.box.id == box.id and not call.principal.may_use(box):
                cancel_scope.cancel()
