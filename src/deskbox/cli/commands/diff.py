"""`diff`."""

import os
import re
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any, TextIO

from ...base.errors import DeskboxError
from ...guest.shared import names
from .. import output, project, shown
from ..arguments import CommandSet, argument, flag, positive_integer

# SGR codes, by the first character of a patch's line.
_COLOURS = {"+": 32, "-": 31, "@": 36, "d": 1}
# No line of a hunk starts with a letter, so a file's text cannot pass for this.
_BINARY = re.compile(
    r"^index \S+\nGIT binary patch\nliteral (\d+)\n(?:.+\n)+\nliteral (\d+)\n(?:.+\n)+\n", re.MULTILINE
)
_HUNKS = re.compile(r"^@@ .*\n(?:[-+ @\\].*\n)*", re.MULTILINE)

_MAX_REPEATS = 3
_READ_IT = "before you trust it, read the box's version with `deskbox exec`"

_Json = dict[str, Any]

commands = CommandSet()


@commands.command(
    "diff",
    argument("--snapshot", help="Show the changes since this snapshot."),
    flag("--all", help="Show the changes since the box was created, to its own files too."),
    argument("--since", type=positive_integer, metavar="CHECKPOINT", help="Show the project's changes since this one."),
    flag("--name-only", help="Leave out the patches."),
    flag("--stat", help="Count each file's added and deleted lines, in place of its patch."),
    project.PATHS,
    project.BOX,
)
def diff(args: Namespace) -> int:
    box = project.find(args)
    under = box.paths_in_box(args.paths)
    route, scope = _scope(args, box, under)
    base = _patch_base(box, route)
    query = {"path": under, "patch": not args.name_only, "relative_to": base and names.spell(str(base)), **scope}
    printer, whole = _Printer(args, box), dict[str, Any](changes=[], notes=[], left_out=[], stale=False)
    versions = {}
    for page in box.pages(route, **query):
        for change in page["changes"]:
            if change["version"]:
                versions[change["path"]] = change["version"]
            if args.json:
                whole["changes"].append(change)
            else:
                printer.print(change)
        remarks = {key: list(dict.fromkeys(whole[key] + page[key])) for key in ("notes", "left_out")}
        whole = page | remarks | {"changes": whole["changes"], "stale": whole["stale"] or page["stale"]}
    if box.folders and not args.snapshot:
        shown.record(args, box, under, versions)
    if args.json:
        output.print_json(whole)
    else:
        printer.finish(whole)
    if box.sibling:
        _point_to(box.sibling)
    return int(printer.lacks_patches or whole["stale"] or whole["truncated"])


def _point_to(other: project.ProjectBox) -> None:
    """Says what waits in the project's other box, which `apply` may mean."""
    see = f"`deskbox diff -b {other.name}`"
    try:
        if other.call("GET", "/review", limit=1)["changes"]:
            output.print_note(f"note: changes wait to be applied in the project's other box. See them with {see}.")
    except DeskboxError:
        output.print_note(f"note: the project's other box could not be checked for changes. Try {see}.")


def _scope(args: Namespace, box: project.ProjectBox, under: list[str]) -> tuple[str, _Json]:
    """Returns the route to ask, and what to compare with."""
    if sum(map(bool, (args.snapshot, args.all, args.since))) > 1:
        raise DeskboxError("invalid_request", "Pass only one of --snapshot, --all and --since.")
    if args.snapshot or args.all or args.since:
        return "/diff", {"snapshot": args.snapshot, "since": args.since}
    if any(folder.review for folder in ([box.here] if box.here else box.folders)):
        return "/review", {}
    return "/diff", {"since": "last_run"} if box.here and all(map(box.folder_at, under)) else {}


def _patch_base(box: project.ProjectBox, route: str) -> Path | None:
    """Returns the folder from which `git apply` reads a patch's paths: the repository's top, or else where it runs."""
    reviewed = [folder.source for folder in box.folders if folder.review]
    if box.here:
        start = project.current_folder()
    elif route == "/review" and len(reviewed) == 1:
        start = reviewed[0]
    else:
        return None
    return next((folder for folder in (start, *start.parents) if os.path.lexists(folder / ".git")), start)


class _Printer:
    """Prints patches as they come, and keeps the remarks for the end, where a long diff cannot scroll them away."""

    def __init__(self, args: Namespace, box: project.ProjectBox) -> None:
        self._box = box
        self._is_list, self._counts_lines = args.name_only or args.stat, args.stat
        self._notes: list[str] = []
        self._remarks: dict[tuple[str, str], list[str]] = {}
        """The paths that each remark is about, by their folder."""
        self._folders: dict[str, str] = {}
        self._parents: set[str] = set()
        self._outside = 0
        self.lacks_patches = False

    def print(self, change: _Json) -> None:
        folder = self._box.folder_at(change["path"])
        is_held_back = bool(change["version"] and folder and not folder.review)
        self._parents.add(change["path"].rpartition("/")[0])
        self._remark(change, is_held_back)
        if self._is_list:
            print(output.printable(self._line(change) + (_line_counts(change) if self._counts_lines else "")))
        elif change["patch"]:
            # What is held back is not in the project, and git refuses a whole patch that names one of its own files.
            is_aside = is_held_back or change["not_for_git"] or "/.git/" in f"{change['path']}/".lower()
            _print_patch(change["patch"], sys.stderr if is_aside and not sys.stdout.isatty() else sys.stdout)
            if change["not_for_git"] and not (is_held_back or sys.stdout.isatty()):
                self._notes.append(f"no patch: {self._line(change)}: {change['not_for_git']}.")
                self.lacks_patches = True
            self._outside += bool(self._box.here and self._box.path_to_show(change["path"]).startswith("../"))
        elif change["folded"]:
            self._notes.append(f"folded: {self._line(change)}")
        elif change["git"]:
            self._notes += [f"note: to apply in git: {phrase}." for phrase in change["git"]]
        elif change["kind"] == "folder":
            self._folders[change["path"]] = self._line(change)
        elif not change["renamed_to"]:
            self._notes.append(f"no patch: {self._line(change)}: {change['no_patch']}.")
            self.lacks_patches |= not is_held_back

    def finish(self, listing: _Json) -> None:
        sys.stdout.flush()
        for path, line in self._folders.items():
            if path not in self._parents or line.startswith("modified"):  # any other comes and goes with its files
                output.print_note(f"no patch: {line}: git records no folders.")
        for (folder, remark), paths in self._remarks.items():
            for subject in paths if len(paths) <= _MAX_REPEATS else [f"each of {len(paths):,} files in {folder}"]:
                output.print_note(f"note: {subject}: {remark}.")
        for note in self._notes + [f"note: {each}" for each in listing["notes"]]:
            output.print_note(note)
        if self._outside and not sys.stdout.isatty():
            output.print_note(
                f"note: git applies nothing outside the current folder, where {self._outside} of these are."
            )
        if listing["stale"]:
            output.print_note("The files changed while they were listed, so some may be missing. Run it again.")
        output.print_left_out(listing["left_out"])

    def _remark(self, change: _Json, is_held_back: bool) -> None:
        remarks = [
            change["changed_on_host"] and "it also changed on this machine",
            change["hazard"],
            change["needs_trust"] and change["kind"] == "file" and change["no_patch"] and _READ_IT,
            is_held_back and change["kind"] != "folder" and "it waits for `deskbox apply --trust`",
        ]
        for remark in map(str, filter(None, remarks)):
            self._remarks.setdefault((os.path.dirname(change["host_path"]), remark), []).append(change["host_path"])

    def _line(self, change: _Json) -> str:
        name = self._box.path_to_show(change["path"]) + "/" * (change["kind"] == "folder")
        line = f"{change['change']:8} {name}"
        if fold := change["folded"]:
            counts = [f"{fold[verb]:,} {verb}" for verb in ("added", "modified", "deleted") if fold[verb]]
            counts += [f"{fold['hazards']:,} that a build would run"] if fold["hazards"] else []
            return f"{line} ({', '.join([fold['reason'], *counts])})"
        if change["git"]:
            return f"{line} ({'; '.join(change['git'])})"
        if other := change["renamed_from"] or change["renamed_to"]:
            return f"{line} (renamed {'from' if change['renamed_from'] else 'to'} {self._box.path_to_show(other)})"
        return line


def _line_counts(change: _Json) -> str:
    if not change["patch"]:
        is_plain = change["kind"] == "folder" or change["renamed_to"] or not change["no_patch"]
        return "" if is_plain else f"  ({change['no_patch']})"
    if _BINARY.search(change["patch"]):
        return "  binary"
    hunks = "".join(_HUNKS.findall(change["patch"]))
    return "  +{} -{}".format(hunks.count("\n+"), hunks.count("\n-"))


def _print_patch(patch: str, stream: TextIO) -> None:
    """Prints a patch: exactly to a pipe, and without control characters to a person, where they could hide a line."""
    if stream is sys.stdout and not stream.isatty():
        stream.buffer.write(patch.encode())
        return
    for line in _BINARY.sub(r"Binary content: \2 bytes before, \1 now\n", patch).removesuffix("\n").split("\n"):
        text = "\t".join(map(output.printable, line.replace("\r", "^M").split("\t")))
        colour = _COLOURS.get(line[:1]) if stream.isatty() and not os.environ.get("NO_COLOR") else None
        print(f"\033[{colour}m{text}\033[m" if colour else text, file=stream)
