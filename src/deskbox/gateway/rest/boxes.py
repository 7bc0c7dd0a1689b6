"""Making, finding and ending boxes."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from ...boxes import view
from ...boxes.manager import Action
from ...boxes.spec import BoxSpec, Seconds, Strict
from ...boxes.view import BoxInfo
from ...errors import DeskboxError
from .context import Body, box_of, boxes_of, principal_of

router = APIRouter(prefix="/v1/boxes", tags=["boxes"])
per_box = APIRouter(tags=["boxes"])


class BoxList(Body):
    boxes: list[BoxInfo]


class RenewBody(Strict):
    lifetime_seconds: Seconds
    """From now."""


@router.post("", status_code=201)
async def create_box(request: Request, spec: BoxSpec | None = None) -> BoxInfo:
    """Make a box, ready for a command."""
    return view.describe(await boxes_of(request).create(principal_of(request), spec or BoxSpec()))


@router.get("")
async def list_boxes(
    request: Request, label: Annotated[list[str] | None, Query(description="key=value")] = None
) -> BoxList:
    """The boxes that have all of these labels."""
    pairs = [item.partition("=") for item in label or ()]
    if not all(equals for _, equals, _ in pairs):
        raise DeskboxError("invalid_request", "Write each label as key=value.")
    found = boxes_of(request).list(principal_of(request), {key: value for key, _, value in pairs})
    return BoxList(boxes=[view.describe(box) for box in found])


@router.get("/{box}")
async def inspect_box(request: Request) -> BoxInfo:
    """The box, with its live usage."""
    return await view.inspect(box_of(request))


@router.delete("/{box}", status_code=204)
async def delete_box(request: Request) -> None:
    """End the box and delete its files. Mounted folders are untouched."""
    await boxes_of(request).delete(principal_of(request), request.path_params["box"])


async def _change(request: Request, action: Action) -> BoxInfo:
    box = await boxes_of(request).change_state(principal_of(request), request.path_params.get("box"), action)
    return view.describe(box)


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
    return view.describe(
        await boxes_of(request).renew(principal_of(request), request.path_params.get("box"), body.lifetime_seconds)
    )
