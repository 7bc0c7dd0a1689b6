"""`apply` and `discard`."""

import sys
from argparse import Namespace
from typing import Any

from ...base.errors import DeskboxError
from .. import output, project, shown
from ..arguments import CommandSet, flag

_YES = flag("-y", "--yes", help="Do not ask, even if you have not run `deskbox diff`.")

commands = CommandSet()


@commands.command(
    "apply",
    flag("--overwrite", help="Also write files that changed on the host meanwhile."),
    flag("--trust", help="Also write secret files, and those that the host would run automatically."),
    _YES,
    project.PATHS,
    project.BOX,
)
def apply(args: Namespace) -> int:
    box = project.find(args)
    paths = box.paths_in_box(args.paths)
    seen = _seen(args, box, paths, "Apply") if args.overwrite or args.trust else _approved(args, box, paths)
    body = {"paths": paths, "seen": seen, "overwrite": args.overwrite, "trust": args.trust}
    result = box.call("POST", "/review/apply", body)
    if not args.json:
        for hazard in result["hazards"]:
            output.print_note(f"note: {hazard['path']}: {hazard['reason']}.")
    return _finish(args, box, result, f"{len(result['applied'])} applied, {len(result['refused'])} refused")


@commands.command("discard", _YES, project.PATHS, project.BOX)
def discard(args: Namespace) -> int:
    box = project.find(args)
    paths = box.paths_in_box(args.paths)
    result = box.call("POST", "/review/discard", {"paths": paths, "seen": _seen(args, box, paths, "Discard")})
    is_partial = result["refused"] or result["unseen"]
    if is_partial and result.get("discarded") == 0:
        return _finish(args, box, result, "nothing discarded")
    done = "discarded the rest" if is_partial else "discarded"
    return _finish(args, box, result, f"{done}; `deskbox rollback {box.name} {result['previous']}` brings it back")


def _seen(args: Namespace, box: project.ProjectBox, paths: list[str], verb: str) -> dict[str, str] | None:
    """Returns the versions that the person has been shown. If there are none, a terminal is shown them now."""
    versions = shown.versions(args, box)
    return _approved(args, box, paths, verb) if versions is None else versions


def _approved(args: Namespace, box: project.ProjectBox, paths: list[str], verb: str = "Apply") -> dict[str, str] | None:
    """Returns the versions that wait, after asking about those that `diff` has not shown. None means all, unasked.

    A script is not asked. It is refused if its `diff` may have been of the project's other box.
    """
    can_ask = sys.stdin.isatty() and sys.stderr.isatty()
    if args.yes or not (can_ask or (box.sibling and not args.box)):
        return None
    known = shown.versions(args, box) or {}
    changes = [change for page in box.pages("/review", path=paths) for change in page["changes"]]
    unseen = [change for change in changes if known.get(change["path"]) != change["version"]]
    see = f"`deskbox diff -b {box.name}`" if box.sibling or args.box else "`deskbox diff`"
    if unseen and not can_ask:
        problem = f"Nothing was changed, as the project has two boxes, and {box.name} has changes that were not shown."
        raise DeskboxError("invalid_request", f"{problem} See them with {see}, or add --yes.")
    if unseen and len(unseen) < len(changes):
        output.print_note(f"Besides what {see} showed:")
    for change in unseen:
        remarks = [change["changed_on_host"] and "it also changed on this machine", change["hazard"]]
        line = f"{change['change']:8} {box.path_to_show(change['path'])}{'/' * (change['kind'] == 'folder')}"
        output.print_note(line + "".join(f" ({remark})" for remark in remarks if remark))
    if unseen and not output.confirm(f"{verb} these changes?"):
        raise DeskboxError("invalid_request", f"Nothing was changed. {see} shows the changes in full.")
    return {change["path"]: change["version"] for change in changes}


def _finish(args: Namespace, box: project.ProjectBox, result: dict[str, Any], summary: str) -> int:
    if not args.json:
        for note in result.get("notes", ()):
            output.print_note(f"note: {note}")
        for refused in result["refused"]:
            reason = refused["reason"].replace(" use ", " use --")  # the server names a field, which here is a flag
            output.print_note(f"refused: {refused['path']}: {reason}.")
        if count := result["unseen"]:
            advice = "Run `deskbox diff` again, and name any protected tree that it folds."
            changes = "1 change" if count == 1 else f"{count:,} changes"
            output.print_note(f"left as they are: {changes} that you have not been shown. {advice}")
    output.print_result(args, result, summary)
    is_complete = not (result["refused"] or result["unseen"])
    if is_complete and not args.paths:
        shown.forget(args, box)
    return int(not is_complete)
