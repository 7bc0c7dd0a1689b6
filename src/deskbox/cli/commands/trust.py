"""`trust`: showing what a project's settings loosen, and putting that in force."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from .. import output, project
from ..arguments import CommandSet, argument, flag

commands = CommandSet()


@commands.command(
    "trust",
    argument("--root", type=Path, metavar="FOLDER", help="The project folder, if not the current one."),
    flag("--show", help="Only show what waits for trust."),
    flag("-y", "--yes", help="Do not ask. With no terminal, nothing is asked either."),
)
def trust(args: Namespace) -> int:
    client, place = project.reach_project(args, args.root)
    listing = client.call("POST", "/v1/projects/changes", place)
    if args.json:
        output.print_json(listing)
    else:
        print("\n".join(map(output.printable, _lines(listing))), flush=True)
    if args.show:
        return 0
    if listing["changes"]:
        if not args.yes and sys.stdin.isatty() and not output.confirm("Trust these settings?"):
            output.print_note("Nothing was trusted.")
            return 1
        client.call("POST", "/v1/projects/trust", place | {"digest": listing["digest"]})
        output.print_note("The settings are trusted.")
    for review in listing["review_modes"]:
        project.open_project(args, root=args.root, review=review).print_notes()
    return 0


def _lines(listing: dict[str, Any]) -> list[str]:
    source = f"{listing['folder']}/{listing['file']}" if listing["file"] else None
    if not listing["changes"]:
        lines = [f"Nothing in {source} waits for trust." if source else f"{listing['folder']} has no deskbox.toml."]
    elif source:
        lines = [f"{source} changes these settings. A box may have written it, so read them first."]
    else:
        lines = [f"{listing['folder']} has no deskbox.toml, which changes these settings."]
    for change in listing["changes"]:
        lines += ["", f"{change['key']}: {change['meaning']}"]
        lines += [*(f"  - {item}" for item in change["removed"]), *(f"  + {item}" for item in change["added"])]
    if listing["left_out"]:
        lines += ["", "Deskbox does not use:", *(f"  {item}" for item in listing["left_out"])]
    return lines
