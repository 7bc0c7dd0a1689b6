"""`diff`, `apply` and `discard`."""

import os
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from ...base.errors import DeskboxError
from ...client.rest import box_path
from ...guest.shared import names
from .. import output
from ..arguments import CommandSet, argument, flag
from ..connection import client_of

# SGR codes, by the first character of a patch's line.
_COLOURS = {"+": 32, "-": 31, "@": 36, "d": 1}
_PATHS_AND_BOX = (
    argument("paths", nargs="*", metavar="PATH"),
    argument("-b", "--box", help="Default: the box that has the current folder under review, or default."),
)

commands = CommandSet()


@commands.command(
    "diff",
    argument("--snapshot", help="Show the changes since this snapshot."),
    flag("--all", help="Show the changes since the box was created, even with a folder under review."),
    flag("--name-only", help="Leave out the patches."),
    *_PATHS_AND_BOX,
)
def diff(args: Namespace) -> None:
    box, mounts = _box_and_review_mounts(args)
    route = "/review" if mounts and not (args.snapshot or args.all) else "/diff"
    query = {"snapshot": args.snapshot, "path": _paths_in_box(args.paths, mounts), "patch": not args.name_only}
    result = client_of(args).call("GET", box_path(box, route), **query)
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


@commands.command(
    "apply",
    flag("--overwrite", help="Also write files that changed on the host meanwhile."),
    flag("--trust", help="Also write files that the host would run automatically."),
    *_PATHS_AND_BOX,
)
def apply(args: Namespace) -> int:
    box, mounts = _box_and_review_mounts(args)
    body = {"paths": _paths_in_box(args.paths, mounts), "overwrite": args.overwrite, "trust": args.trust}
    result = client_of(args).call("POST", box_path(box, "/review/apply"), body)
    if not args.json:
        for hazard in result["hazards"]:
            output.print_note(f"note: {hazard['path']}: {hazard['reason']}.")
        for refused in result["refused"]:
            reason = refused["reason"].replace("use ", "use --")  # the server names a field, which here is a flag
            output.print_note(f"refused: {refused['path']}: {reason}.")
    output.print_result(args, result, f"{len(result['applied'])} applied, {len(result['refused'])} refused")
    return 1 if result["refused"] else 0


@commands.command("discard", *_PATHS_AND_BOX)
def discard(args: Namespace) -> None:
    box, mounts = _box_and_review_mounts(args)
    body = {"paths": _paths_in_box(args.paths, mounts)}
    result = client_of(args).call("POST", box_path(box, "/review/discard"), body)
    output.print_result(args, result, f"discarded; `deskbox rollback {box} {result['previous']}` brings it back")


def _box_and_review_mounts(args: Namespace) -> tuple[str, list[dict[str, Any]]]:
    boxes = client_of(args).call("GET", "/v1/boxes")["boxes"]
    mounts_of = {box["name"]: [mount for mount in box["mounts"] if mount["review"]] for box in boxes}
    candidates = [
        name for name, mounts in mounts_of.items() if any(Path.cwd().is_relative_to(m["source"]) for m in mounts)
    ]
    if args.box is None and len(candidates) > 1:
        message = f"Several boxes review this folder: {', '.join(candidates)}. Name one with -b."
        raise DeskboxError("invalid_request", message)
    if args.box is None and (name := next((p for p in args.paths if p in mounts_of and not os.path.lexists(p)), None)):
        raise DeskboxError("invalid_request", f"{name!r} is a box, not a path. Name it with -b {name}.")
    chosen = args.box or next(iter(candidates), "default")
    return chosen, next((mounts_of[box["name"]] for box in boxes if chosen in (box["id"], box["name"])), [])


def _paths_in_box(paths: list[str], mounts: list[dict[str, Any]]) -> list[str]:
    """Translates host paths inside a folder under review to the box's. Any other path is the box's already."""

    def translate(path: str) -> str:
        folder, name = os.path.split(path)
        host_path = Path(os.path.normpath(Path(os.path.realpath(folder or "."), name)))
        for mount in mounts:
            if host_path.is_relative_to(mount["source"]):
                return str(Path(mount["target"], host_path.relative_to(mount["source"])))
        return path

    return [names.spell_typed(translate(path)) for path in paths]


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
