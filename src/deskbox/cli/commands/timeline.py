"""`log`."""

import json
import sys
from argparse import Namespace
from typing import Any

from ...client.rest import box_path
from .. import output, project
from ..arguments import CommandSet, argument, flag, repeated
from ..connection import client_of

_PAGE_SIZE = 1000
_LONG_POLL_SECONDS = 50

commands = CommandSet()


@commands.command(
    "log",
    project.OPTIONAL_BOX,
    flag("-f", "--follow", help="Keep printing new events, until the box is deleted."),
    argument("-n", "--last", type=int, metavar="N", help="Start with the last N events, up to 1000. Default: all."),
    repeated("--kind", help="Only events of this kind, such as command, file or connection."),
    flag("--list", help="Instead, list the boxes that have a timeline."),
)
def log(args: Namespace) -> None:
    if args.list:
        _list_timelines(args)
        return
    box = project.box_name(args)
    client = client_of(args)
    has_reported_dropped = False
    query: dict[str, int] = {"after": 0, "limit": _PAGE_SIZE} if args.last is None else {"limit": args.last}
    while True:
        page = client.call("GET", box_path(box, "/timeline"), kind=args.kind, **query)
        if page["dropped"] and not has_reported_dropped:
            has_reported_dropped = True
            counts = ", ".join(f"{count} {kind}" for kind, count in page["dropped"].items())
            output.print_note(f"Events that are no longer kept: {counts}.")
        for event in page["events"]:
            print(json.dumps(event) if args.json else _format_event(event))
        sys.stdout.flush()
        if not (page["more"] and "after" in query) and (page["deleted"] or not args.follow):
            return
        box = page["box_id"]  # the name may pass to another box
        after = page["events"][-1]["seq"] if page["events"] else query.get("after", 0)
        query = {"after": after, "limit": _PAGE_SIZE, "wait": _LONG_POLL_SECONDS if args.follow else 0}


def _format_event(event: dict[str, Any]) -> str:
    text = event["text"].replace("\n", "\\n")
    actor = _format_actor(event["by"])
    return output.printable(f"{output.format_time(event['at'])}  {actor:16}  {event['kind']:10}  {text}")


def _format_actor(actor: dict[str, Any] | None) -> str:
    if not actor:
        return "-"
    name = actor["token"] if actor["token"] in ("owner", "agent") else actor["name"] or actor["token"]
    return "agent" if actor["type"] == "agent" and name in ("owner", "agent") else f"{actor['type']} {name}"


def _list_timelines(args: Namespace) -> None:
    listing = client_of(args).call("GET", "/v1/timelines")
    rows = []
    for timeline in listing["timelines"]:
        last = output.format_time(timeline["last_at"])
        state = "deleted" if timeline["deleted"] else ""
        rows.append([timeline["box"], timeline["box_id"], str(timeline["events"]), last, state])
    output.print_listing(args, listing, ["BOX", "ID", "EVENTS", "LAST", ""], rows)
