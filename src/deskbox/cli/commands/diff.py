"""`diff`."""

import os
import sys
from argparse import Namespace

from .. import output, project
from ..arguments import CommandSet, argument, flag

# SGR codes, by the first character of a patch's line.
_COLOURS = {"+": 32, "-": 31, "@": 36, "d": 1}

commands = CommandSet()


@commands.command(
    "diff",
    argument("--snapshot", help="Show the changes since this snapshot."),
    flag("--all", help="Show the changes since the box was created, even with a folder under review."),
    flag("--name-only", help="Leave out the patches."),
    project.PATHS,
    project.BOX,
)
def diff(args: Namespace) -> None:
    box = project.find(args)
    route = "/review" if any(folder.review for folder in box.folders) and not (args.snapshot or args.all) else "/diff"
    query = {"snapshot": args.snapshot, "path": box.paths_in_box(args.paths), "patch": not args.name_only}
    result = box.call("GET", route, **query)
    if args.json:
        output.print_json(result)
        return
    for change in result["changes"]:
        is_folder = change["kind"] == "folder"
        if change["patch"]:
            _print_patch(change["patch"])
        elif args.name_only or not is_folder or change["change"] == "modified":
            print(output.printable(f"{change['change']:8} {change['path']}{'/' if is_folder else ''}"))
    sys.stdout.flush()
    for change in result["changes"]:
        if change.get("changed_on_host"):
            output.print_note(f"note: {change['host_path']}: it also changed on this machine.")
        if change.get("hazard"):
            output.print_note(f"note: {change['host_path']}: {change['hazard']}.")
    if result["truncated"]:
        output.print_note("There are more changes. Name some paths to see them.")
    output.print_left_out(result.get("left_out", []))


def _print_patch(patch: str) -> None:
    """Prints a patch: exactly to a pipe, and without control characters to a terminal, where they could hide a line."""
    if not sys.stdout.isatty():
        sys.stdout.flush()
        sys.stdout.buffer.write(patch.encode())
        return
    for line in patch.removesuffix("\n").split("\n"):
        text = "\t".join(map(output.printable, line.replace("\r", "^M").split("\t")))
        colour = None if os.environ.get("NO_COLOR") else _COLOURS.get(line[:1])
        print(f"\033[{colour}m{text}\033[m" if colour else text)
