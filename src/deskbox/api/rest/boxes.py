"""Routes that create, list, start, stop and delete boxes, and renew their leases."""

import contextlib
from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import Field

from ...abilities.inside_mcp import InsideMcp
from ...base.errors import DeskboxError
from ...box import info
from ...box.info import BoxInfo
from ...manager import containers, mounts, paths
from ...manager.capacity import MAX_QUEUE_SECONDS
from ...manager.manager import Action
from ...state.spec import BoxSpec, Label, Seconds, StrictModel
from ..routing.context import Body, box_of, boxes_of, principal_of, while_connected

router = APIRouter(prefix="/v1/boxes", tags=["boxes"])
per_box = APIRouter(tags=["boxes"])
leases = APIRouter(tags=["boxes"])


class ContainersBody(StrictModel):
    enabled: bool


class InsideMcpInfo(Body):
    command: str
    """The path, in the box, of an MCP server that speaks on stdio and takes no arguments."""


class BoxList(Body):
    boxes: list[BoxInfo]


class RenewBody(StrictModel):
    lifetime_seconds: Seconds
    """Counted from now."""


class BoxChange(StrictModel):
    shared: bool
    """Whether every agent token can use the box."""


class LeaseList(StrictModel):
    boxes: list[Label] = Field(max_length=10_000)
    """The boxes' ids."""


@router.post("", status_code=201)
async def create_box(
    request: Request, spec: BoxSpec | None = None, wait: Annotated[float, Query(ge=0, le=MAX_QUEUE_SECONDS)] = 0
) -> BoxInfo:
    """Create a box, ready for commands. If the server is at capacity, queue for up to `wait` seconds."""
    with while_connected(request) if wait else contextlib.nullcontext():
        box = await boxes_of(request).create(principal_of(request), spec or BoxSpec(), wait=wait)
    return info.describe(box)


@router.get("")
async def list_boxes(
    request: Request, label: Annotated[list[str] | None, Query(description="key=value")] = None
) -> BoxList:
    """List the boxes that have all of these labels."""
    pairs = [item.partition("=") for item in label or ()]
    if not all(equals for _, equals, _ in pairs):
        raise DeskboxError("invalid_request", "Write each label as key=value.")
    found = boxes_of(request).list(principal_of(request), {key: value for key, _, value in pairs})
    return BoxList(boxes=[info.describe(box) for box in found])


@router.get("/{box}")
async def inspect_box(request: Request) -> BoxInfo:
    """Get a box, with its current resource usage."""
    return await info.inspect(box_of(request))


@router.patch("/{box}")
async def update_box(request: Request, change: BoxChange) -> BoxInfo:
    """Share a box with agent tokens, or stop sharing it, which ends their open requests to it. Owner only."""
    box = await boxes_of(request).set_shared(principal_of(request), request.path_params["box"], shared=change.shared)
    return info.describe(box)


@router.delete("/{box}", status_code=204)
async def delete_box(
    request: Request, discard: Annotated[bool, Query(description="Delete it even with unapplied changes.")] = False
) -> None:
    """Stop a box and delete its files. Mounted folders are untouched."""
    await boxes_of(request).delete(principal_of(request), request.path_params["box"], discard=discard)


async def _change_state(request: Request, action: Action) -> BoxInfo:
    box = await boxes_of(request).change_state(principal_of(request), request.path_params.get("box"), action)
    return info.describe(box)


@per_box.post("/start")
async def start_box(request: Request) -> BoxInfo:
    """Start a stopped box, with the files that it had."""
    return await _change_state(request, "start")


@per_box.post("/stop")
async def stop_box(request: Request) -> BoxInfo:
    """Stop a box's processes, with SIGTERM first, and keep its files."""
    return await _change_state(request, "stop")


@per_box.post("/pause")
async def pause_box(request: Request) -> BoxInfo:
    """Freeze a box's processes."""
    return await _change_state(request, "pause")


@per_box.post("/resume")
async def resume_box(request: Request) -> BoxInfo:
    """Resume a paused box."""
    return await _change_state(request, "resume")


@per_box.post("/renew")
async def renew_box(request: Request, body: RenewBody) -> BoxInfo:
    """Set when the box is deleted."""
    box = await boxes_of(request).renew(principal_of(request), request.path_params.get("box"), body.lifetime_seconds)
    return info.describe(box)


@per_box.patch("/mounts")
async def change_mounts(request: Request, change: mounts.MountChange) -> mounts.MountsChanged:
    """Add and remove mounts. The box keeps its files, and restarts if it is running. Owner only."""
    return await mounts.change_mounts(boxes_of(request), principal_of(request), box_of(request), change)


@per_box.get("/paths")
async def list_protected_paths(request: Request) -> paths.ProtectedPaths:
    """List the paths of the mounted folders that the box does not get as they are. Owner only."""
    return await paths.protected_paths(principal_of(request), box_of(request))


@per_box.patch("/paths")
async def change_protected_paths(request: Request, change: paths.PathChange) -> paths.PathsChanged:
    """Hide and share paths. The box keeps its files, and restarts if it is running. Owner only."""
    return await paths.change_paths(principal_of(request), box_of(request), change)


@per_box.put("/containers")
async def set_containers(request: Request, body: ContainersBody) -> BoxInfo:
    """Turn the option `containers` on or off. The box keeps its files, and restarts if it is running. Owner only."""
    await containers.set_containers(principal_of(request), box_of(request), body.enabled)
    return info.describe(box_of(request))


@per_box.put("/inside-mcp")
async def enable_inside_mcp(request: Request) -> InsideMcpInfo:
    """Give an agent that runs in the box its browser, desktop, previews and AskPerson as MCP tools. Owner only."""
    return InsideMcpInfo(command=await InsideMcp.of(boxes_of(request)).enable(principal_of(request), box_of(request)))


@per_box.delete("/inside-mcp", status_code=204)
async def disable_inside_mcp(request: Request) -> None:
    """Take those tools away again, and end the preview links that they made. Owner only."""
    await InsideMcp.of(boxes_of(request)).disable(principal_of(request), box_of(request))


@per_box.delete("/lease")
async def keep_box(request: Request) -> BoxInfo:
    """Remove a box's lease, so that it outlives its client."""
    box = box_of(request)
    await boxes_of(request).leases.drop(principal_of(request), box)
    return info.describe(box)


@leases.post("/v1/leases")
async def renew_leases(request: Request, body: LeaseList) -> LeaseList:
    """Renew these boxes' leases. The response leaves out boxes that are gone or have no lease."""
    boxes, principal, box_ids = boxes_of(request), principal_of(request), set(body.boxes)
    named = [box for box in boxes.list(principal) if box.record.id in box_ids]
    return LeaseList(boxes=[box.record.id for box in named if boxes.leases.renew(principal, box)])
