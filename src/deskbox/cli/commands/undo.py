"""`undo`."""

import sys
from argparse import Namespace
from typing import Any

from ...base.errors import DeskboxError
from .. import output, project
from ..arguments import CommandSet, argument, flag, positive_integer

commands = CommandSet()

_AUTHORS = {"box": "the box", "other_box": "another box", "person": "you"}
_VERBS = {"lose": "cannot restore"}
_RECENT = 1000
_WHOSE = "note: what you changed while the box was busy may be listed as its work. A second undo brings it back."


@commands.command(
    "undo",
    project.PATHS,
    argument("--to", type=positive_integer, metavar="N", help="Go back to checkpoint N, not just by the last run."),
    flag("--all", help="Also take back your own changes, and other boxes'."),
    flag("--list", help="List the latest checkpoints."),
    flag("--dry-run", help="Only show what would be done."),
    flag("-y", "--yes", help="Do not ask."),
    argument("--limit", type=positive_integer, default=40, metavar="LINES", help="Fold or cut a list to this length."),
    project.BOX,
)
def undo(args: Namespace) -> int:
    box = project.find(args, _has_been_applied_to)
    paths = box.paths_in_box(args.paths)
    folder = paths[0] if paths else box.here.target if box.here else None
    if args.list:
        _list(args, box, folder)
        return 0
    body = {"folder": folder, "paths": paths, "to": args.to, "everything": args.all, "limit": args.limit}
    result = box.call("POST", "/undo", body | {"dry_run": args.dry_run or not args.yes})
    shown = _lines(box, result)
    if args.dry_run or not (result["changes"] or result["git"]):
        ending = "nothing was changed" if result["changes"] or result["git"] else "nothing to undo"
        output.print_result(args, result, "\n".join([*shown, ending]))
        _warn(args, box, result)
        if result["to"] is not None and ending == "nothing to undo":
            output.print_note("To go further back, choose a checkpoint from `deskbox undo --list`, and give --to.")
        return int(bool(result["lost"]) and not args.dry_run)
    if args.yes:
        lines = shown
    else:
        print("\n".join(shown), file=sys.stderr if args.json else sys.stdout, flush=True)
        _warn(args, box, result)
        if not _is_confirmed(f"Undo this, back to checkpoint {result['to']}?" if result["to"] else "Undo this?"):
            output.print_note("nothing was changed")
            return 1
        result = box.call("POST", "/undo", body | {"seen": result["checkpoint"]})
        lines = [line for line in _lines(box, result) if line not in shown]
    again = f"deskbox undo --to {result['checkpoint']}" + (f" -b {box.name}" if args.box or box.sibling else "")
    was_recorded = result["to"] is not None
    ending = "undone, except for what cannot be restored" if result["lost"] else "undone"
    output.print_result(args, result, "\n".join([*lines, f"{ending}; `{again}` redoes it" if was_recorded else ending]))
    return int(bool(result["lost"]))


def _has_been_applied_to(box: project.ProjectBox) -> bool:
    """Returns whether the review box's apply, or an undo of that, is newer than all that this live box has done."""
    if box.is_review or not (box.sibling and box.here):
        return False
    try:
        applied = box.sibling.call("GET", "/checkpoints", folder=box.here.target, limit=1)["last_run"]
    except DeskboxError:  # there are no checkpoints, which the undo itself reports
        return False
    if applied is None:
        return False
    listed = box.call("GET", "/checkpoints", folder=box.here.target, limit=_RECENT)["checkpoints"]
    own = (each["number"] for each in listed if each["by"] == "box" and (each["changed_paths"] or each["git_changes"]))
    return bool(max(own, default=listed[0]["number"] - 1) <= applied)


def _warn(args: Namespace, box: project.ProjectBox, result: dict[str, Any]) -> None:
    """Nothing tells who wrote a path beside a busy box, and the person may have left no other sign."""
    folder = box.folder_at(result["folder"])
    is_live = folder and not folder.review and box.kind != "side"
    if is_live and result["changes"] and not (args.all or args.json or any("was busy" in x for x in result["notes"])):
        output.print_note(_WHOSE)


def _is_confirmed(question: str) -> bool:
    if not sys.stdin.isatty():
        raise DeskboxError("invalid_request", "Nothing was changed, as there is no terminal to ask at. Add --yes.")
    return output.confirm(question)


def _lines(box: project.ProjectBox, result: dict[str, Any]) -> list[str]:
    lines = []
    for entry in (*result["changes"], *result["kept"], *result["lost"]):
        name = box.path_to_show(entry["path"]) + "/" * entry["is_folder"]
        count = f"{entry['paths']:,} paths in " if entry["paths"] > 1 else ""
        reason = f": {entry['reason']}" if entry["reason"] else ""
        lines.append(f"{_VERBS.get(entry['action'], entry['action']):7} {count}{name}{reason}")
    lines += [f"in git: {phrase}" for phrase in result["git"]]
    lines += [f"in git: keep {phrase}" for phrase in result["git_kept"]]
    return [output.printable(line) for line in (*lines, *(f"note: {note}" for note in result["notes"]))]


def _list(args: Namespace, box: project.ProjectBox, folder: str | None) -> None:
    result = box.call("GET", "/checkpoints", folder=folder, limit=args.limit)
    rows = [
        (
            str(each["number"]) + "*" * (each["number"] == result["last_run"]),
            output.format_time(each["created_at"]),
            _AUTHORS.get(each["by"], each["by"]),
            str(each["changed_paths"]),
            str(each["git_changes"]),
            each["label"][:60],
        )
        for each in result["checkpoints"]
    ]
    output.print_listing(args, result, ("CHECKPOINT", "TIME", "CHANGES BY", "PATHS", "GIT", "AFTER"), rows)
    if not args.json:
        if result["last_run"] is not None:
            output.print_note(f"`deskbox undo` goes back to checkpoint {result['last_run']}.")
        if len(rows) == args.limit:
            output.print_note("There may be earlier ones. Raise --limit to see them.")
        output.print_left_out(result["left_out"])
