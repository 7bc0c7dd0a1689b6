"""The authenticated context that the gateway passes to a sandbox's services."""

import dataclasses

from starlette.types import Scope

from ....auth.principal import Principal
from ....box.box import Box

CONTEXT = "deskbox.e2b.visit"


@dataclasses.dataclass(frozen=True, slots=True)
class SandboxContext:
    box: Box
    """The sandbox, which is running and counts as in use."""
    principal: Principal
    """Narrowed to that box."""
    user: str | None
    """The user for a request that names none. None means the image's user."""
    is_signed: bool
    """Whether the request used a signed URL, which covers only the query's `path` and `username`."""


def sandbox_context(scope: Scope) -> SandboxContext:
    context: SandboxContext = scope[CONTEXT]
    return context
