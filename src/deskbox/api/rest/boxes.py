"""Making, finding and ending boxes."""

import contextlib
from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import Field

from ...base.errors import DeskboxError
from ...box import info
from ...box.info import BoxInfo
from ...manager.capacity import LONGEST_WAIT
from ...manager.manager import Action
from ...state.spec import BoxSpec, Label, Seconds, Strict
from ..routing.context import Body, box_of, boxes_of, principal_of, while_connected

router = APIRouter(prefix="/v1/boxes", tags=["boxes"])
per_box = APIRouter(tags=["boxes"])
leases = APIRouter(tags=["boxes"])


class BoxList(Body):
    boxes: list[BoxInfo]


class RenewBody(Strict):
    lifetime_seconds: Seconds
    """From now."""


class LeaseList(Strict):
    boxes: list[Label] = Field(max_length=10_000)
    """Their ids."""


@router.post("", status_code=201)
async def create_box(
    request: Request, spec: BoxSpec | None = None, wait: Annotated[float, Query(ge=0, le=LONGEST_WAIT)] = 0
) -> BoxInfo:
    """Make a box, ready for a command. If there is no room, wait in turn for up to `wait` seconds."""
    with while_connected(request) if wait else contextlib.nullcontext():
        box = await boxes_of(request).create(principal_of(request), spec or BoxSpec(), wait=wait)
    return info.describe(box)


@router.get("")
async def list_boxes(
    request: Request, label: Annotated[list[str] | None, Query(description="key=value")] = None
) -> BoxList:
    """The boxes that have all of these labels."""
    pairs = [item.partition("=") for item in label or ()]
    if not all(equals for _, equals, _ in pairs):
        raise DeskboxError("invalid_request", "Write each label as key=value.")
    found = boxes_of(request).list(principal_of(request), {key: value for key, _, value in pairs})
    return BoxList(boxes=[info.describe(box) for box in found])


@router.get("/{box}")
async def inspect_box(request: Request) -> BoxInfo:
    """The box, with its live usage."""
    return await info.inspect(box_of(request))


@router.delete("/{box}", status_code=204)
async def delete_box(request: Request) -> None:
    """End the box and delete its files. Mounted folders are untouched."""
    await boxes_of(request).delete(principal_of(request), request.path_params["box"])


async def _change(request: Request, action: Action) -> BoxInfo:
    box = await boxes_of(request).change_state(principal_of(request), request.path_params.get("box"), action)
    return info.describe(box)


@per_box.post("/start")
async def start_box(request: Request) -> BoxInfo:
    """Start a stopped box, with the files that it had."""
    return await _change(request, "start")


@per_box.post("/stop")
async def stop_box(request: Request) -> BoxInfo:
    """End its processes, with SIGTERM first, and keep its files."""
    return await _change(request, "stop")


@per_box.post("/pause")
async def pause_box(request: Request) -> BoxInfo:
    """Freeze its processes."""
    return await _change(request, "pause")


@per_box.post("/resume")
async def resume_box(request: Request) -> BoxInfo:
    """Let a paused box go on."""
    return await _change(request, "resume")


@per_box.post("/renew")
async def renew_box(request: Request, body: RenewBody) -> BoxInfo:
    """Set when the box is deleted."""
    return info.describe(
        await boxes_of(request).renew(principal_of(request), request.path_params.get("box"), body.lifetime_seconds)
    )


@per_box.delete("/lease")
async def keep_box(request: Request) -> BoxInfo:
    """Take its lease away, so that it outlives its client."""
    box = box_of(request)
    await boxes_of(request).leases.drop(principal_of(request), box)
    return info.describe(box)


@leases.post("/v1/leases")
async def renew_leases(request: Request, body: LeaseList) -> LeaseList:
    """Renew these boxes' leases. The answer leaves out those that are gone, or have none."""
    boxes, principal, wanted = boxes_of(request), principal_of(request), set(body.boxes)
    named = [box for box in boxes.list(principal) if box.record.id in wanted]
    return LeaseList(boxes=[box.record.id for box in named if boxes.leases.renew(principal, box)])
