"""The MCP tool that reads a box's timeline."""

import datetime
from typing import Annotated

from pydantic import Field

from ...manager import history
from ...state.spec import Label
from ...timeline.store import Window
from .tool import AcceptSingleItem, Caller, InBox, tool

_MAX_LINE_CHARS = 500


class TimelineArguments(InBox):
    kinds: Annotated[list[Label], AcceptSingleItem, Field(max_length=50)] = []
    """Such as command, file, terminal, browser, desktop, connection, snapshot. Default: all."""
    after: int | None = Field(None, ge=0, lt=1 << 60)
    """An event's number. Default: the newest events."""
    before: int | None = Field(None, ge=1, lt=1 << 60)
    limit: int = Field(50, ge=1, le=1000)


@tool("ReadTimeline", read_only=True)
async def read_timeline(caller: Caller, args: TimelineArguments) -> str:
    """List who did what in a box, in order: commands, file changes, input, connections and snapshots."""
    subject = await history.find_subject(caller.boxes, caller.principal, args.box)
    window = Window(after=args.after, before=args.before, kinds=args.kinds, limit=args.limit)
    page = await history.read(caller.boxes, caller.principal, subject, window)
    budget, chosen = caller.max_output_chars, list[history.Event]()
    for event in page.events if args.after is not None else page.events[::-1]:
        budget -= len(_format_event(event)) + 1
        if budget < 0 and chosen:
            break
        chosen.append(event)
    lines = [_format_event(event) for event in sorted(chosen, key=lambda event: event.seq)] or ["no events"]
    if page.more or len(chosen) < len(page.events):
        lines.append(f"(there are more: pass {'before' if args.after is None else 'after'}={chosen[-1].seq})")
    if page.dropped:
        lines.append(f"(no longer kept: {', '.join(f'{count} {kind}' for kind, count in page.dropped.items())})")
    return "\n".join(lines)


def _format_event(event: history.Event) -> str:
    when = datetime.datetime.fromtimestamp(event.at, datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    who = f"{event.by.type}({event.by.token})" if event.by else "-"
    text = "\\n".join(event.text[:_MAX_LINE_CHARS].splitlines()) + ("…" if len(event.text) > _MAX_LINE_CHARS else "")
    return f"{event.seq} {when} {who} {event.kind}: {text}"
