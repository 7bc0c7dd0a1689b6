"""`apply` and `discard`."""

from argparse import Namespace

from .. import output, project
from ..arguments import CommandSet, flag

commands = CommandSet()


@commands.command(
    "apply",
    flag("--overwrite", help="Also write files that changed on the host meanwhile."),
    flag("--trust", help="Also write files that the host would run automatically."),
    project.PATHS,
    project.BOX,
)
def apply(args: Namespace) -> int:
    box = project.find(args)
    body = {"paths": box.paths_in_box(args.paths), "overwrite": args.overwrite, "trust": args.trust}
    result = box.call("POST", "/review/apply", body)
    if not args.json:
        for hazard in result["hazards"]:
            output.print_note(f"note: {hazard['path']}: {hazard['reason']}.")
        for refused in result["refused"]:
            reason = refused["reason"].replace("use ", "use --")  # the server names a field, which here is a flag
            output.print_note(f"refused: {refused['path']}: {reason}.")
    output.print_result(args, result, f"{len(result['applied'])} applied, {len(result['refused'])} refused")
    return 1 if result["refused"] else 0


@commands.command("discard", project.PATHS, project.BOX)
def discard(args: Namespace) -> None:
    box = project.find(args)
    body = {"paths": box.paths_in_box(args.paths)}
    result = box.call("POST", "/review/discard", body)
    output.print_result(args, result, f"discarded; `deskbox rollback {box.name} {result['previous']}` brings it back")
