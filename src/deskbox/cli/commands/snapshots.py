"""`snapshot`, `rollback` and `fork`."""

import json
import sys
from argparse import Namespace
from pathlib import Path

from ...client.rest import box_path, quote_segment
from .. import output, project, transfer
from ..arguments import RUNTIME, CommandSet, argument, flag, names
from ..connection import client_of

commands = CommandSet()
actions = commands.group("snapshot")


@actions.action(
    "take", "Save a box's files as they are, and print the snapshot's id.", project.OPTIONAL_BOX, argument("--name")
)
def take(args: Namespace) -> None:
    snapshot = client_of(args).call("POST", box_path(project.box_name(args), "/snapshots"), {"name": args.name})
    output.print_left_out(snapshot["left_out"])
    output.print_result(args, snapshot, snapshot["id"])


@actions.action(
    "ls",
    "List a box's snapshots. Outside a project, the default is every box's.",
    project.OPTIONAL_BOX,
    flag("--all", help="List every box's, also in a project."),
)
def list_snapshots(args: Namespace) -> None:
    if not (args.box or args.all):
        args.box = project.project_box_name(args)
    path = box_path(args.box, "/snapshots") if args.box else "/v1/snapshots"
    listing = client_of(args).call("GET", path, all=not args.box)
    rows = []
    for snapshot in listing["snapshots"]:
        age = output.format_age(snapshot["created_at"])
        size = f"{snapshot['size_bytes'] / 1e6:.1f} MB"
        rows.append([snapshot["id"], snapshot["name"] or "", snapshot["box"] or "", age, size, snapshot["reason"]])
    output.print_listing(args, listing, ["ID", "NAME", "BOX", "AGE", "ADDED", "REASON"], rows)


@actions.action("rm", "Delete snapshots. Boxes created from them keep their files.", names("SNAPSHOT"))
def remove(args: Namespace) -> int:
    return output.remove_each(args, lambda name: client_of(args).call("DELETE", _snapshot_path(name)))


@actions.action("export", "Write a snapshot to a file; - is stdout.", "snapshot", "file")
def export(args: Namespace) -> None:
    client = client_of(args)
    with (
        client.open("GET", f"{_snapshot_path(args.snapshot)}/export") as response,
        transfer.download(client, response, "exporting", None) as body,
    ):
        if args.file == "-":
            sys.stdout.buffer.writelines(transfer.chunks(body))
        else:
            transfer.save(body, Path(args.file), 0o600)


@actions.action("import", "Import an exported snapshot; - is stdin.", "file", argument("--name"), RUNTIME)
def import_snapshot(args: Namespace) -> None:
    client = client_of(args)
    query = {"name": args.name, "runtime": args.runtime}
    with (
        transfer.upload_archive(args.file) as chunks,
        client.open("POST", "/v1/snapshots/import", query=query, stream=chunks) as response,
    ):
        snapshot = json.loads(client.read(response))
    output.print_result(args, snapshot, snapshot["id"])


@actions.action("template", "Define a template whose boxes start from a snapshot.", "snapshot", "name")
def define_template(args: Namespace) -> None:
    template = client_of(args).call("PUT", f"/v1/templates/{quote_segment(args.name)}", {"snapshot": args.snapshot})
    output.print_result(args, template, template["name"])


@commands.command(
    "rollback", project.OPTIONAL_BOX, "snapshot", flag("--no-keep", help="Take no snapshot of what is discarded.")
)
def roll_back(args: Namespace) -> None:
    args.box = project.box_name(args)
    body = {"snapshot": args.snapshot, "keep": not args.no_keep}
    result = client_of(args).call("POST", box_path(args.box, "/rollback"), body)
    output.print_left_out(result["left_out"])
    undo_hint = f"; what it had is in snapshot {result['previous']}" if result["previous"] else ""
    output.print_result(args, result, f"{args.box} is back at {result['snapshot']}{undo_hint}")


@commands.command(
    "fork",
    project.OPTIONAL_BOX,
    argument("-n", "--count", type=int, default=1, metavar="N"),
    argument("--snapshot", help="Fork from this snapshot. Default: the box as it is now."),
    argument("--lifetime", type=float, metavar="SECONDS", help="Delete the forks after this long."),
)
def fork(args: Namespace) -> None:
    args.box = project.box_name(args)
    body = {"count": args.count, "snapshot": args.snapshot, "lifetime_seconds": args.lifetime}
    result = client_of(args).call("POST", box_path(args.box, "/fork"), body)
    output.print_left_out(result["left_out"])
    output.print_result(args, result, "\n".join(box["name"] for box in result["boxes"]))


def _snapshot_path(snapshot: str) -> str:
    return f"/v1/snapshots/{quote_segment(snapshot)}"
