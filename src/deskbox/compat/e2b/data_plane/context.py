"""What the door hands to the services of a sandbox."""

import dataclasses

from starlette.types import Scope

from ....auth.principal import Principal
from ....box.box import Box

VISIT = "deskbox.e2b.visit"


@dataclasses.dataclass(frozen=True, slots=True)
class Visit:
    box: Box
    """It is running, and counts as in use."""
    principal: Principal
    """Narrowed to that box."""
    user: str | None
    """The box's own, for a request that names none. None is the image's."""
    is_signed: bool
    """It came by a signed URL, which covers the query's `path` and `username` and nothing else."""


def visit_of(scope: Scope) -> Visit:
    visit: Visit = scope[VISIT]
    return visit
