"""Routes that apply or discard a box's pending changes."""

from fastapi import APIRouter, Request

from ...snapshots import review
from ...state.spec import StrictModel, SystemText
from ..routing.context import box_of, boxes_of, principal_of

per_box = APIRouter(tags=["snapshots"])


class DiscardBody(StrictModel):
    paths: list[SystemText] = []
    """Default: all. `.git` stands for the commits and branches."""
    seen: dict[SystemText, str] | None = None
    """Paths and their versions. No other change is touched."""


class ApplyBody(DiscardBody):
    overwrite: bool = False
    """Also apply files that have changed on the host."""
    trust: bool = False
    """Also apply files that the host would run automatically."""


@per_box.post("/review/apply")
async def apply(request: Request, body: ApplyBody | None = None) -> review.Applied:
    """Write pending changes to the folder on the host. Owner only."""
    principal, box, body = principal_of(request), box_of(request), body or ApplyBody()
    return await review.apply(principal, box, body.paths, body.seen, overwrite=body.overwrite, trust=body.trust)


@per_box.post("/review/discard")
async def discard(request: Request, body: DiscardBody | None = None) -> review.Discarded:
    """Discard pending changes, after taking a snapshot of them. The box keeps running."""
    principal, box, body = principal_of(request), box_of(request), body or DiscardBody()
    return await review.discard(boxes_of(request).snapshots, principal, box, body.paths, body.seen)
