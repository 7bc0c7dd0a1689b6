"""The data that the dashboard displays. Reading it never starts a box, reads its disk or counts as using it."""

import asyncio
import contextlib
import time

from fastapi import APIRouter, Request, WebSocket, WebSocketDisconnect

from ...abilities.shell.processes import Process
from ...abilities.status import SERVICES
from ...abilities.terminal.registry import Terminals
from ...accounts.outbox import Send
from ...base.errors import DeskboxError
from ...box import info
from ...box.box import Box
from ...box.requests import Reply, call
from ...guest.shared.requests import PROCESS_LIST
from ..routing.context import Body, accept, accounts_of, box_of, boxes_of, principal_of

_POLL_INTERVAL = 0.25
_USAGE_TIMEOUT = 2

router = APIRouter(prefix="/v1", tags=["dashboard"])


class UsageSample(Body):
    id: str
    at: float
    memory_bytes: int
    cpu_seconds: float
    """Since the box started."""
    processes: int


class UsageSamples(Body):
    boxes: list[UsageSample]


class Activity(Body):
    services: list[str] = []
    terminals: list[str] = []


class _Processes(Reply):
    processes: list[Process]


@router.get("/boxes/{box}/activity", include_in_schema=False)
async def activity(request: Request) -> Activity:
    """Lists a box's running services and terminals. Polling `status` or `terminals` would restart a stopping box."""
    box = box_of(request)
    await box.settled(timeout=0)
    if box.state != "running":
        return Activity()
    terminals = [terminal.name for terminal in (await Terminals.of(box)).all() if terminal.is_running]
    listing = await call(box, PROCESS_LIST(), _Processes, background=True)
    running = {process.id.rpartition("-")[0] for process in listing.processes if process.running}
    services = [name for name, service in SERVICES.items() if f"service-{service.name}" in running]
    return Activity(services=services, terminals=terminals)


@router.get("/usage")
async def usage(request: Request) -> UsageSamples:
    """Get the CPU time and memory of each box that is not stopped. This is cheap, and keeps no box from being idle."""
    samples = await asyncio.gather(*(_sample(box) for box in boxes_of(request).list(principal_of(request))))
    return UsageSamples(boxes=[sample for sample in samples if sample])


async def _sample(box: Box) -> UsageSample | None:
    # One box that is ending, or whose runtime is out of order, must not cost the others their graphs.
    with contextlib.suppress(DeskboxError, OSError):
        if box.instance:
            live = await asyncio.wait_for(box.instance.usage(), _USAGE_TIMEOUT)
            return UsageSample(id=box.record.id, at=time.time(), **vars(live))
    return None


@router.websocket("/overview")
async def overview(socket: WebSocket) -> None:
    """Pushes the boxes and held sends as they change. A hidden page's timers are throttled, so polling would lag."""
    boxes, outbox, principal = boxes_of(socket), accounts_of(socket).outbox, principal_of(socket)
    is_owner, sent_outbox_version = principal.role == "owner", None
    await accept(socket)
    disconnect, sent_state = asyncio.create_task(socket.receive()), None
    try:
        with contextlib.suppress(WebSocketDisconnect):
            while not disconnect.done():
                visible = boxes.list(principal)
                updates: dict[str, object] = {}
                if is_owner and sent_outbox_version != (sent_outbox_version := outbox.changes.count):
                    updates["held"] = [_without_image(send) for send in outbox.held]
                # Records are replaced, never changed, so this is a few comparisons of identity.
                if sent_state != (sent_state := [(box.record, box.state, box.instance) for box in visible]) or updates:
                    await socket.send_json({"boxes": [_describe(box) for box in visible], **updates})
                await asyncio.wait([disconnect], timeout=_POLL_INTERVAL)
    finally:
        disconnect.cancel()


def _without_image(send: Send) -> dict[str, object]:
    return send.model_dump(exclude={"draft": {"image"}}) | {"has_picture": bool(send.draft.image)}


def _describe(box: Box) -> dict[str, object]:
    return info.describe(box).model_dump(mode="json") | {"control": box.control.handover.model_dump()}
