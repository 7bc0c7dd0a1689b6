"""The API call that is being answered. It is a context variable, so that no ability can lose track of its caller."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator
from typing import Literal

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


CURRENT = contextvars.ContextVar[Call | None]("call", default=None)


def caller() -> Principal | None:
    call = CURRENT.get()
    return call.principal if call else None


def is_person(principal: Principal) -> bool:
    """Whether a person is calling. An MCP client counts as an agent, whatever its token."""
    call = CURRENT.get()
    return principal.role == "owner" and not (call and call.api == "mcp")


@contextlib.contextmanager
def unaudited() -> Iterator[None]:
    """Hides the caller during the block, so that the server's own requests to a box are not audited as theirs."""
    before = CURRENT.set(None)
    try:
        yield
    finally:
        CURRENT.reset(before)
