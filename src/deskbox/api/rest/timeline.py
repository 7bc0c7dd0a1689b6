"""Routes for a box's timeline, the audit log of who did what in it."""

from collections.abc import AsyncGenerator
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from ...manager import history
from ...state.spec import Label
from ...timeline.store import Window
from ..routing.context import Body, WaitSeconds, boxes_of, principal_of, while_connected
from ..routing.streaming import NDJSON, Stream, download_headers, json_line

_MAX_PAGE_EVENTS = 1000

Kinds = Annotated[list[Label] | None, Query(max_length=50, description="Only events of these kinds.")]

router = APIRouter(prefix="/v1", tags=["timeline"])
per_box = APIRouter(tags=["timeline"])


class TimelineList(Body):
    timelines: list[history.Summary]


async def _subject(request: Request) -> history.Subject:
    return await history.find_subject(boxes_of(request), principal_of(request), request.path_params.get("box"))


@router.get("/timelines")
async def list_timelines(request: Request) -> TimelineList:
    """List the boxes that have a timeline, most recently used first. The owner also sees deleted ones."""
    return TimelineList(timelines=await history.list_all(boxes_of(request), principal_of(request)))


@per_box.get("/timeline")
async def read_timeline(
    request: Request,
    after: Annotated[int | None, Query(ge=0, lt=1 << 60)] = None,
    before: Annotated[int | None, Query(ge=1, lt=1 << 60)] = None,
    kind: Kinds = None,
    limit: Annotated[int, Query(ge=1, le=_MAX_PAGE_EVENTS)] = 100,
    wait: WaitSeconds = 0,
) -> history.Page:
    """Get the newest events, or those `after` or `before` a `seq`. To follow, pass the last as `after`, and `wait`.

    The owner can also name a deleted box. An agent does not get the commands, edits and input of others.
    """
    window = Window(after=after, before=before, kinds=kind or (), limit=limit)
    with while_connected(request):
        return await history.read(boxes_of(request), principal_of(request), await _subject(request), window, wait)


@per_box.get("/timeline/export", response_class=Response, responses={200: {"content": {NDJSON: {}}}})
async def export_timeline(request: Request, kind: Kinds = None) -> Response:
    """Export every event as JSON Lines. If any were dropped, a last line of the kind `dropped` counts them."""
    subject = await _subject(request)

    async def lines() -> AsyncGenerator[bytes]:
        window, more = Window(after=0, kinds=kind or (), limit=_MAX_PAGE_EVENTS), True
        while more:
            page = await history.read(boxes_of(request), principal_of(request), subject, window)
            window, more = history.next_window(window, page), page.more
            yield b"".join(json_line(event.model_dump()) for event in page.events)
        if page.dropped:
            yield json_line({"kind": "dropped", "facts": page.dropped})

    return await Stream.of(lines(), NDJSON, download_headers(f"{subject.box}-timeline.jsonl"))
