"""The MCP tools that list and manage boxes."""

import json
from typing import Annotated, Literal

from ...base.errors import DeskboxError
from ...box import info
from ...state.spec import BoxSpec, Environment, Limits, Seconds
from .schemas import Connection, Variant
from .tool import AcceptJsonText, Caller, ToolModel, tool, validating_arguments


class ListArguments(ToolModel):
    box: str | None = None
    """Show this one in full, with its usage."""


def _describing_one(connection: Connection) -> Variant | None:
    return Variant(description="Describe the box, with its usage.") if connection.one_box else None


@tool("ListBoxes", read_only=True, variant=_describing_one)
async def list_boxes(caller: Caller, args: ListArguments) -> str:
    """List the boxes. Each is a separate computer; other tools use the default one unless given `box`."""
    if args.box or caller.principal.role == "box":
        return (await info.inspect(caller.box(args.box))).model_dump_json(exclude_none=True)
    boxes = map(info.describe, caller.boxes.list(caller.principal))
    lines = (
        f"{box.name} {box.state} {box.workspace} {box.image} {json.dumps(box.labels) if box.labels else ''}".strip()
        for box in boxes
    )
    return "\n".join([*lines, f"(templates: {', '.join(caller.boxes.templates.all)})"])


class ManageArguments(ToolModel):
    action: Literal["create", "start", "stop", "pause", "resume", "renew", "delete"]
    box: str | None = None
    """Its name or id. Optional for create."""
    image: str | None = None
    """Any OCI image, such as python:3.12. The first use may take minutes."""
    template: str | None = None
    """One that ListBoxes names."""
    lifetime_seconds: Seconds | None = None
    """For create and renew: delete it after this long."""
    idle_timeout_seconds: Seconds | None = None
    network: Literal["public", "none"] | None = None
    memory_mb: int | None = None
    cpus: float | None = None
    env: Annotated[Environment, AcceptJsonText] = {}
    labels: Annotated[dict[str, str], AcceptJsonText] = {}


def _managing_one(connection: Connection) -> Variant | None:
    if not connection.one_box:
        return None
    return Variant(
        without_arguments=["image", "template", "idleTimeoutSeconds", "network", "memoryMb", "cpus", "env", "labels"],
        without_actions=["create", "delete"],
        description="Change the box's state. Stop keeps its files.",
        argument_descriptions={"lifetimeSeconds": "For renew: delete it after this long."},
    )


@tool("ManageBox", read_only=False, variant=_managing_one)
async def manage_box(caller: Caller, args: ManageArguments) -> str:
    """Create an empty box, or change one's state. Stop keeps its files; delete does not."""
    if args.action == "create":
        box = await caller.boxes.create(caller.principal, _spec(args))
        return f"created box {box.name}; pass box={box.name!r} to other tools to work in it"
    if not args.box and caller.principal.role != "box":
        raise DeskboxError("invalid_request", f"Name the box to {args.action}.")
    used = {"action", "box", *(["lifetime_seconds"] if args.action == "renew" else [])}
    if unused := args.model_dump(exclude=used, exclude_defaults=True):
        raise DeskboxError("invalid_request", f"{', '.join(unused)} cannot be used with {args.action}. Leave that out.")
    box = caller.box(args.box)
    match args.action:
        case "start" | "stop" | "pause" | "resume":
            await caller.boxes.change_state(caller.principal, args.box, args.action)
        case "delete":
            await caller.boxes.delete(caller.principal, args.box, discard=False)
        case "renew":
            if args.lifetime_seconds is None:
                raise DeskboxError("invalid_request", "Give lifetimeSeconds to renew a box.")
            await caller.boxes.renew(caller.principal, args.box, args.lifetime_seconds)
            return f"box {box.name} will be deleted in {args.lifetime_seconds:g} s"
    return f"box {box.name} is {box.state}"


def _spec(args: ManageArguments) -> BoxSpec:
    with validating_arguments():
        return BoxSpec(
            name=args.box or None,
            image=args.image or None,
            template=args.template or None,
            network=args.network,
            env=args.env,
            labels=args.labels,
            limits=Limits(memory_mb=args.memory_mb, cpus=args.cpus),
            lifetime_seconds=args.lifetime_seconds,
            idle_timeout_seconds=args.idle_timeout_seconds,
        )
