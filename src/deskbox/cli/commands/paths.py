"""`hide` and `unhide`."""

import os
import re
from argparse import Namespace
from pathlib import Path
from typing import Any

from ...base.errors import DeskboxError
from .. import output, project
from ..arguments import CommandSet, argument

_HELP = "A file or folder of the project, or a pattern as in .gitignore."
_SEEN_AS = {
    "run_unasked": "a private copy",
    "secret": "a private copy, with placeholders for credentials",
    "hidden": "nothing",
}

commands = CommandSet()


@commands.command("hide", argument("paths", nargs="*", metavar="PATH", help=_HELP), project.BOX)
def hide(args: Namespace) -> None:
    if args.paths:
        _change(args)
    else:
        box = project.find(args)
        _print_listing(args, box, box.call("GET", "/paths"))


@commands.command("unhide", argument("paths", nargs="+", metavar="PATH", help=_HELP), project.BOX)
def unhide(args: Namespace) -> None:
    _change(args)


def _change(args: Namespace) -> None:
    box = project.find(args)
    result = box.call("PATCH", "/paths", {args.command: [_pattern(box, path) for path in args.paths]})
    _print_listing(args, box, result)
    if not args.json:
        for note in [*result["notes"], *([f"{box.name} was restarted."] if result["restarted"] else [])]:
            output.print_note(note)


def _print_listing(args: Namespace, box: project.ProjectBox, result: dict[str, Any]) -> None:
    rows = [[box.path_to_show(each["path"]), _SEEN_AS[each["protection"]]] for each in result["paths"]]
    rows += [[pattern, "the real content"] for pattern in result["share_paths"]]
    output.print_listing(args, result, ["PATH", "THE BOX SEES"], rows)


def _pattern(box: project.ProjectBox, text: str) -> str:
    """Returns the pattern for just the path that `text` names from the current folder, unless it is one already."""
    if re.search(r"[*?[]", text) and not os.path.lexists(text):
        return text
    parent, name = os.path.split(os.path.abspath(text))
    path = Path(parent).resolve() / name
    if (folder := box.folder_of(path)) is None:
        if os.path.lexists(text) and box.folders:
            raise DeskboxError("invalid_request", f"{text} is in no folder that box {box.name!r} can write.")
        return text
    if path == folder.source:
        raise DeskboxError("invalid_request", f"{text} is the whole project. Name a path in it.")
    return pattern_for(path, folder.source)


def pattern_for(path: Path, folder: Path) -> str:
    return "/" + re.sub(r"[*?[\\]| $", r"\\\g<0>", str(path.relative_to(folder)))
