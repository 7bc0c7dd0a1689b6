"""Routes for a mounted folder's checkpoints, and for undo."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from ...snapshots import undo as undos
from ...state.spec import SystemText
from ..http.audit import mark_read_only
from ..routing.context import Offset, box_of, principal_of

per_box = APIRouter(tags=["snapshots"])


@per_box.get("/checkpoints")
async def list_checkpoints(
    request: Request,
    folder: Annotated[SystemText | None, Query(description="A path in the box. Default: the workspace.")] = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
    before: Offset | None = None,
) -> undos.Checkpoints:
    """List a mounted folder's latest checkpoints, or the latest before a given one, oldest first."""
    return await undos.checkpoints(principal_of(request), box_of(request), folder, limit, before)


@per_box.post("/undo")
async def undo(request: Request, body: undos.UndoRequest | None = None) -> undos.Undo:
    """Take back the box's changes in a mounted folder, and keep everyone else's. The box is frozen meanwhile."""
    if body and body.dry_run:
        mark_read_only()
    return await undos.undo(principal_of(request), box_of(request), body or undos.UndoRequest())
