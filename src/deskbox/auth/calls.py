"""The call that a front door is answering. It travels with the task, so no ability can leave its caller out."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator
from typing import Literal

from ..state.records import BoxRecord
from .principal import Principal

Door = Literal["rest", "websocket", "mcp", "e2b"]


@dataclasses.dataclass(slots=True)
class Call:
    principal: Principal
    door: Door
    box: BoxRecord | None = None
    """The last one that it named."""
    is_noted: bool = False


CURRENT = contextvars.ContextVar[Call | None]("call", default=None)


def caller() -> Principal | None:
    call = CURRENT.get()
    return call.principal if call else None


def is_person(principal: Principal) -> bool:
    """Whatever its token, an MCP client is an agent."""
    call = CURRENT.get()
    return principal.role == "owner" and not (call and call.door == "mcp")


@contextlib.contextmanager
def unnoted() -> Iterator[None]:
    """For the server's own errands in a box, which are not the caller's deeds."""
    before = CURRENT.set(None)
    try:
        yield
    finally:
        CURRENT.reset(before)
