"""Snapshots, rollback, fork, diff and review."""

import asyncio
from collections.abc import AsyncGenerator
from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import Field
from starlette.responses import Response

from ...box import info
from ...manager import forks
from ...snapshots import diff as diffs
from ...snapshots import review as reviews
from ...state.snapshot import SnapshotInfo, SnapshotName
from ...state.spec import Label, Seconds, Strict, SystemText
from ..routing.context import Body, box_of, boxes_of, principal_of
from ..routing.file_bodies import TAR, as_download
from ..routing.streaming import Stream

router = APIRouter(prefix="/v1", tags=["snapshots"])
per_box = APIRouter(tags=["snapshots"])

Paths = Annotated[list[SystemText] | None, Query(description="Only these, and what is below them.")]
Limit = Annotated[int, Query(ge=1, le=200_000)]


class SnapshotBody(Strict):
    name: SnapshotName | None = None


class SnapshotList(Body):
    snapshots: list[SnapshotInfo]


class RollbackBody(Strict):
    snapshot: Label
    keep: bool = True
    """First take a snapshot of what is discarded. Only the owner can do without."""


class RolledBack(Body):
    snapshot: str
    previous: str | None
    """The snapshot of what was discarded."""
    left_out: list[str]


class ForkBody(Strict):
    count: int = Field(default=1, ge=1, le=forks.MOST_AT_ONCE)
    snapshot: Label | None = None
    """Default: the box as it is now."""
    lifetime_seconds: Seconds | None = None
    lease_seconds: Seconds | None = None
    """They do not inherit the box's."""


class Forks(Body):
    boxes: list[info.BoxInfo]
    left_out: list[str]


class DiscardBody(Strict):
    paths: list[SystemText] = []
    """Default: all."""


class ApplyBody(DiscardBody):
    seen: dict[str, str] | None = None
    """Paths and their versions. Nothing else is applied."""
    overwrite: bool = False
    """Also files that changed on the machine."""
    trust: bool = False
    """Also files that the machine would run unasked."""


class Discarded(Body):
    previous: str
    """The snapshot of what was discarded."""


@per_box.post("/snapshots", status_code=201)
async def take_snapshot(request: Request, body: SnapshotBody | None = None) -> SnapshotInfo:
    """Keep the box's files as they are. Its processes are frozen meanwhile, and live on."""
    return (
        await boxes_of(request).snapshots.take(principal_of(request), box_of(request), body.name if body else None)
    ).info


@per_box.get("/snapshots")
async def list_snapshots(request: Request, every: Annotated[bool, Query(alias="all")] = False) -> SnapshotList:
    """The box's, oldest first. With `all`, also those of other boxes, deleted ones too."""
    box_id = box_of(request).record.id
    found = boxes_of(request).snapshots.visible(principal_of(request), None if every else box_id)
    return SnapshotList(snapshots=[each.info for each in found])


@per_box.post("/rollback")
async def roll_back(request: Request, body: RollbackBody) -> RolledBack:
    """Give the box a snapshot's files. It keeps its id, and its processes restart."""
    snapshots = boxes_of(request).snapshots
    now, previous = await snapshots.roll_back(principal_of(request), box_of(request), body.snapshot, keep=body.keep)
    return RolledBack(snapshot=now.id, previous=previous.id if previous else None, left_out=now.left_out)


@per_box.post("/fork", status_code=201)
async def fork(request: Request, body: ForkBody | None = None) -> Forks:
    """Make boxes with this one's files and settings: all of them, or none."""
    body = body or ForkBody()
    made, left_out = await forks.fork(
        boxes_of(request),
        principal_of(request),
        box_of(request),
        body.count,
        body.snapshot,
        body.lifetime_seconds,
        body.lease_seconds,
    )
    return Forks(boxes=list(map(info.describe, made)), left_out=left_out)


@per_box.get("/diff")
async def diff(
    request: Request, snapshot: Label | None = None, path: Paths = None, patch: bool = False, limit: Limit = 10_000
) -> diffs.Diff:
    """What has changed since a snapshot, or since the box was made."""
    box = box_of(request)
    asked = diffs.question(box, path or [], limit, patch)
    return await diffs.diff(boxes_of(request).snapshots, principal_of(request), box, snapshot, asked)


@per_box.get("/review")
async def review(request: Request, path: Paths = None, patch: bool = False, limit: Limit = 10_000) -> reviews.Review:
    """The changes that wait in folders under review."""
    box = box_of(request)
    return await reviews.pending(box, diffs.question(box, path or [], limit, patch))


@per_box.post("/review/apply")
async def apply(request: Request, body: ApplyBody | None = None) -> reviews.Applied:
    """Write waiting changes to the machine's folder. For the owner."""
    box, body = box_of(request), body or ApplyBody()
    return await reviews.apply(
        principal_of(request), box, body.paths, body.seen, overwrite=body.overwrite, trust=body.trust
    )


@per_box.post("/review/discard")
async def discard(request: Request, body: DiscardBody | None = None) -> Discarded:
    """Drop waiting changes, after a snapshot of them. The box's processes restart."""
    paths = body.paths if body else []
    kept = await reviews.discard(boxes_of(request).snapshots, principal_of(request), box_of(request), paths)
    return Discarded(previous=kept.id)


@router.post("/snapshots/import", status_code=201)
async def import_snapshot(
    request: Request, name: SnapshotName | None = None, runtime: str | None = None
) -> SnapshotInfo:
    """The body is an export. For the owner."""
    boxes = boxes_of(request)
    archive, _ = await boxes.library.take_archive(principal_of(request), runtime, request.stream(), None)

    async def load() -> SnapshotInfo:
        try:
            return (await boxes.snapshots.take_archive(archive, name, runtime or boxes.settings.runtime)).info
        finally:
            archive.unlink(missing_ok=True)

    return await asyncio.shield(boxes.tasks.spawn(load(), quiet=True))


@router.get("/snapshots/{snapshot}")
async def show_snapshot(request: Request, snapshot: str) -> SnapshotInfo:
    """One snapshot, by id or name."""
    return boxes_of(request).snapshots.get(principal_of(request), snapshot).info


@router.delete("/snapshots/{snapshot}", status_code=204)
async def delete_snapshot(request: Request, snapshot: str) -> None:
    """Boxes that were made from it keep their files."""
    await boxes_of(request).snapshots.delete(principal_of(request), snapshot)


@router.get("/snapshots/{snapshot}/export", response_class=Response, responses={200: {"content": {TAR: {}}}})
async def export_snapshot(request: Request, snapshot: str) -> Response:
    """All its files, as an image archive. For the owner."""
    boxes = boxes_of(request)

    async def pieces() -> AsyncGenerator[bytes]:
        with boxes.library.spool() as archive:
            await boxes.snapshots.export(principal_of(request), snapshot, archive)
            with archive.open("rb") as file:
                while data := await asyncio.to_thread(file.read, 1 << 20):
                    yield data

    return await Stream.of(pieces(), TAR, as_download(f"{snapshot}.tar"))
