"""Reading timelines, with access checks. No request can erase an event."""

import asyncio
import dataclasses
from collections import Counter
from typing import Any, Literal

from ..auth.calls import ApiName
from ..auth.principal import Principal
from ..base.errors import DeskboxError
from ..state.spec import Documented
from ..timeline.format import describe
from ..timeline.store import TimelineStore, Window
from .manager import BoxManager


class Actor(Documented):
    type: Literal["agent", "person"]
    """`person` is an owner's token, used by anything but an MCP client."""
    token: str
    """The token's id."""
    name: str
    door: ApiName | None = None


class Event(Documented):
    seq: int
    """The event's number, from 1 in each box. A gap means that events were dropped, or are not the reader's to see."""
    at: float
    kind: str
    by: Actor | None
    """Null for what the server or the box itself did."""
    text: str
    """A description for people. The wording may change between releases."""
    facts: dict[str, Any]


class Subject(Documented):
    box_id: str
    box: str
    deleted: bool


class Summary(Subject):
    events: int
    last_at: float


class Page(Subject):
    events: list[Event]
    """Oldest first."""
    more: bool
    """Whether more events exist: later ones if `after` was given, otherwise earlier ones."""
    kept: dict[str, int]
    """How many events of each kind the reader can see in the whole timeline."""
    dropped: dict[str, int]
    """How many events of each kind were dropped, because of size limits or a full disk."""


async def list_all(boxes: BoxManager, principal: Principal) -> list[Summary]:
    await boxes.timeline.flush()
    rows = await boxes.timeline.query(lambda store: store.boxes())
    usable = {box.record.id for box in boxes.list(principal)}
    summaries = (Summary(**row, deleted=row["box_id"] not in usable) for row in rows)
    if principal.is_person:
        return list(summaries)

    def counted(store: TimelineStore, summary: Summary) -> Summary:
        count = sum(row["kept"] for row in store.tallies(summary.box_id, principal.token_id))
        return summary.model_copy(update={"events": count})

    return await boxes.timeline.query(lambda store: [counted(store, each) for each in summaries if not each.deleted])


async def shared_recordings(boxes: BoxManager, principal: Principal) -> set[str]:
    """Returns the ids of the recordings that an agent may see: those of the terminals that it took part in."""
    await boxes.timeline.flush()
    usable, token_id = [box.record.id for box in boxes.list(principal)], principal.token_id
    return await boxes.timeline.query(
        lambda store: {recording for box_id in usable for recording in store.shared_recordings(box_id, token_id)}
    )


async def find_subject(boxes: BoxManager, principal: Principal, reference: str | None) -> Subject:
    """Finds the box that a reference names. The owner can also name a deleted box: the latest of that name."""
    timeline = boxes.timeline
    await timeline.flush()
    try:
        record = boxes.get(principal, reference).record
    except DeskboxError:
        found = await timeline.query(lambda store: store.find(reference or "")) if principal.role == "owner" else None
        if found is None:
            raise
        return Subject(box_id=found["id"], box=found["name"], deleted=True)
    return Subject(box_id=record.id, box=record.name, deleted=False)


async def read(boxes: BoxManager, principal: Principal, of: Subject, window: Window, wait: float = 0) -> Page:
    """Waits up to `wait` seconds for the window to have an event."""
    timeline, clock = boxes.timeline, asyncio.get_running_loop().time
    deadline, agent = clock() + wait, None if principal.is_person else principal.token_id
    while True:
        if is_deleted := of.box_id not in timeline.box_ids:
            await timeline.flush()  # a follower stops here, and must have the last events
        count = timeline.changes.count
        rows, more = await timeline.query(lambda store: store.read(of.box_id, window, agent))
        if rows or is_deleted or clock() >= deadline:
            break
        boxes.tasks.require_open()
        await timeline.changes.after(count, deadline - clock())
    tallies = await timeline.query(lambda store: store.tallies(of.box_id, agent))
    dropped = Counter({row["kind"]: row["dropped"] for row in tallies}) + timeline.unwritten(of.box_id)
    return Page(
        box_id=of.box_id,
        box=of.box,
        deleted=is_deleted,
        events=[Event(**row, by=row["actor"], text=describe(row["kind"], row["facts"])) for row in rows],
        more=more,
        kept={row["kind"]: row["kept"] for row in tallies if row["kept"]},
        dropped=dropped,
    )


def next_window(window: Window, page: Page) -> Window:
    return dataclasses.replace(window, after=page.events[-1].seq) if page.events else window
