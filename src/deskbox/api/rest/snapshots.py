"""Routes for snapshots, rollback, fork and diffs."""

import asyncio
from collections.abc import AsyncGenerator
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import Field

from ...base.errors import DeskboxError
from ...box import info
from ...guest.shared import names
from ...manager import forks
from ...snapshots import diff as diffs
from ...snapshots import listing
from ...state.records import SnapshotInfo, SnapshotName
from ...state.spec import Label, Seconds, StrictModel, SystemText
from ..routing.context import Body, box_of, boxes_of, principal_of
from ..routing.streaming import TAR, Stream, download_headers

router = APIRouter(prefix="/v1", tags=["snapshots"])
per_box = APIRouter(tags=["snapshots"])

Paths = Annotated[list[SystemText] | None, Query(description="Only these paths, and what is below them.")]
Limit = Annotated[int, Query(ge=1, le=200_000)]
Cursor = Annotated[str | None, Query(description="The `cursor` of the previous page.")]
RelativeTo = Annotated[
    SystemText | None,
    Query(pattern="^/", description="A folder on the host, from which patches name the files of mounted folders."),
]
Since = Annotated[
    str | None,
    Query(
        pattern="^(last_run|[1-9][0-9]{0,15})$",
        description="A checkpoint's number, or `last_run`. Only the mounted folders are compared.",
    ),
]


class SnapshotBody(StrictModel):
    name: SnapshotName | None = None


class SnapshotList(Body):
    snapshots: list[SnapshotInfo]


class RollbackBody(StrictModel):
    snapshot: Label
    keep: bool = True
    """First take a snapshot of what is discarded. Only the owner can turn this off."""


class RolledBack(Body):
    snapshot: str
    previous: str | None
    """The snapshot of what was discarded."""
    left_out: list[str]


class ForkBody(StrictModel):
    count: int = Field(default=1, ge=1, le=forks.MAX_FORKS)
    snapshot: Label | None = None
    """Default: the box as it is now."""
    lifetime_seconds: Seconds | None = None
    lease_seconds: Seconds | None = None
    """The forks' lease. They do not inherit the box's."""


class Forks(Body):
    boxes: list[info.BoxInfo]
    left_out: list[str]


@per_box.post("/snapshots", status_code=201)
async def take_snapshot(request: Request, body: SnapshotBody | None = None) -> SnapshotInfo:
    """Take a snapshot of the box's files. Its processes are frozen meanwhile, and then continue."""
    name = body.name if body else None
    return (await boxes_of(request).snapshots.take(principal_of(request), box_of(request), name)).info


@per_box.get("/snapshots")
async def list_snapshots(request: Request, include_all: Annotated[bool, Query(alias="all")] = False) -> SnapshotList:
    """List the box's snapshots, oldest first. With `all`, also those of other boxes, deleted ones included."""
    box_id = box_of(request).record.id
    found = boxes_of(request).snapshots.visible(principal_of(request), None if include_all else box_id)
    return SnapshotList(snapshots=[each.info for each in found])


@per_box.post("/rollback")
async def roll_back(request: Request, body: RollbackBody) -> RolledBack:
    """Restore the box's files from a snapshot. It keeps its id, and its processes restart."""
    snapshots, box = boxes_of(request).snapshots, box_of(request)
    restored, previous = await snapshots.roll_back(principal_of(request), box, body.snapshot, keep=body.keep)
    return RolledBack(snapshot=restored.id, previous=previous.id if previous else None, left_out=restored.left_out)


@per_box.post("/fork", status_code=201)
async def fork(request: Request, body: ForkBody | None = None) -> Forks:
    """Create boxes with this one's files and settings. Either all of them are created, or none."""
    body = body or ForkBody()
    boxes, principal, box = boxes_of(request), principal_of(request), box_of(request)
    created, left_out = await forks.fork(
        boxes, principal, box, body.count, body.snapshot, body.lifetime_seconds, body.lease_seconds
    )
    return Forks(boxes=list(map(info.describe, created)), left_out=left_out)


async def _listing_query(
    request: Request,
    path: Paths = None,
    patch: bool = False,
    limit: Limit = 10_000,
    cursor: Cursor = None,
    relative_to: RelativeTo = None,
) -> listing.Query:
    under, base = listing.paths_in(box_of(request), path or []), relative_to and names.parse(relative_to)
    return listing.Query(under=under, limit=limit, with_patch=patch, cursor=cursor, relative_to=base)


ListingQuery = Annotated[listing.Query, Depends(_listing_query)]


@per_box.get("/diff")
async def diff(request: Request, query: ListingQuery, snapshot: Label | None = None, since: Since = None) -> diffs.Diff:
    """List what has changed since a snapshot or a checkpoint, or since the box was created."""
    if since is None:
        return await diffs.diff(boxes_of(request).snapshots, principal_of(request), box_of(request), snapshot, query)
    if snapshot:
        raise DeskboxError("invalid_request", "Pass either snapshot or since.")
    return await diffs.since_checkpoint(box_of(request), "last_run" if since == "last_run" else int(since), query)


@per_box.get("/review")
async def review(request: Request, query: ListingQuery) -> diffs.Review:
    """List the changes that wait to be applied."""
    return await diffs.pending(box_of(request), query)


@router.post("/snapshots/import", status_code=201)
async def import_snapshot(
    request: Request, name: SnapshotName | None = None, runtime: str | None = None
) -> SnapshotInfo:
    """Import the request's body, which is an exported snapshot. Owner only."""
    boxes = boxes_of(request)
    archive, _ = await boxes.images.receive_archive(principal_of(request), runtime, request.stream(), None)

    async def load() -> SnapshotInfo:
        try:
            return (await boxes.snapshots.import_archive(archive, name, runtime or boxes.settings.runtime)).info
        finally:
            archive.unlink(missing_ok=True)

    return await asyncio.shield(boxes.tasks.spawn(load(), quiet=True))


@router.get("/snapshots/{snapshot}")
async def show_snapshot(request: Request, snapshot: str) -> SnapshotInfo:
    """Get a snapshot by its id or name."""
    return boxes_of(request).snapshots.get(principal_of(request), snapshot).info


@router.delete("/snapshots/{snapshot}", status_code=204)
async def delete_snapshot(request: Request, snapshot: str) -> None:
    """Delete a snapshot. Boxes that were created from it keep their files."""
    await boxes_of(request).snapshots.delete(principal_of(request), snapshot)


@router.get("/snapshots/{snapshot}/export", response_class=Response, responses={200: {"content": {TAR: {}}}})
async def export_snapshot(request: Request, snapshot: str) -> Response:
    """Export all of a snapshot's files as an image archive. Owner only."""
    boxes = boxes_of(request)

    async def chunks() -> AsyncGenerator[bytes]:
        with boxes.images.spool() as archive:
            await boxes.snapshots.export(principal_of(request), snapshot, archive)
            with archive.open("rb") as file:
                while data := await asyncio.to_thread(file.read, 1 << 20):
                    yield data

    return await Stream.of(chunks(), TAR, download_headers(f"{snapshot}.tar"))
