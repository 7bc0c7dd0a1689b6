"""diff, apply and discard."""

import os
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from ..base.errors import DeskboxError
from ..client.http import box_path
from . import show
from .session import client_of
from .snapshots import mention

_COLOURS = {"+": 32, "-": 31, "@": 36, "d": 1}


def _reviewed(args: Namespace) -> list[dict[str, Any]]:
    """Settles which box is meant, and returns its mounts that are under review."""
    boxes = client_of(args).call("GET", "/v1/boxes")["boxes"]
    mounts = {box["name"]: [mount for mount in box["mounts"] if mount["review"]] for box in boxes}
    here = [name for name, each in mounts.items() if any(Path.cwd().is_relative_to(m["source"]) for m in each)]
    if args.box is None and len(here) > 1:
        raise DeskboxError("invalid_request", f"Several boxes review this folder: {', '.join(here)}. Name one with -b.")
    args.box = args.box or next(iter(here), "default")
    return next((mounts[box["name"]] for box in boxes if args.box in (box["id"], box["name"])), [])


def _in_box(paths: list[str], mounts: list[dict[str, Any]]) -> list[str]:
    """A path in a folder under review is the machine's, as the person typed it. Any other is the box's."""

    def translated(path: str) -> str:
        folder, name = os.path.split(path)
        here = Path(os.path.normpath(Path(os.path.realpath(folder or "."), name)))
        for mount in mounts:
            if here.is_relative_to(mount["source"]):
                return str(Path(mount["target"], here.relative_to(mount["source"])))
        return path

    return list(map(translated, paths))


def diff(args: Namespace) -> None:
    mounts = _reviewed(args)
    route = "/review" if mounts and not (args.snapshot or args.all) else "/diff"
    query = {"snapshot": args.snapshot, "path": _in_box(args.paths, mounts), "patch": not args.name_only}
    found = client_of(args).call("GET", box_path(args.box, route), **query)
    if args.json:
        return show.as_json(found)
    for change in found["changes"]:
        if change["patch"]:
            _print_patch(change["patch"])
        elif args.name_only or change["kind"] != "folder" or change["change"] == "modified":
            print(show.printable(f"{change['change']:8} {change['path']}{'/' * (change['kind'] == 'folder')}"))
    sys.stdout.flush()
    for change in found["changes"]:
        if change.get("changed_on_host"):
            _warn(change["host_path"], "it also changed on this machine")
        if change.get("hazard"):
            _warn(change["host_path"], change["hazard"])
    if found["truncated"]:
        print("There are more changes. Name some paths to see them.", file=sys.stderr)
    return mention(found.get("left_out", []))


def _print_patch(patch: str) -> None:
    """Exact for a pipe. On a terminal, a box's text must not be able to hide a line."""
    if not sys.stdout.isatty():
        sys.stdout.flush()
        sys.stdout.buffer.write(patch.encode())
        return
    for line in patch.removesuffix("\n").split("\n"):
        text = "\t".join(map(show.printable, line.replace("\r", "^M").split("\t")))
        colour = None if os.environ.get("NO_COLOR") else _COLOURS.get(line[:1])
        print(f"\033[{colour}m{text}\033[m" if colour else text)


def _warn(path: str, reason: str, word: str = "note") -> None:
    print(show.printable(f"{word}: {path}: {reason}."), file=sys.stderr)


def apply(args: Namespace) -> int:
    body = {"paths": _in_box(args.paths, _reviewed(args)), "overwrite": args.overwrite, "trust": args.trust}
    done = client_of(args).call("POST", box_path(args.box, "/review/apply"), body)
    if args.json:
        show.as_json(done)
    else:
        for remark in done["hazards"]:
            _warn(**remark)
        for remark in done["refused"]:
            _warn(remark["path"], remark["reason"].replace("use ", "use --"), "refused")
        print(f"{len(done['applied'])} applied, {len(done['refused'])} refused")
    return int(bool(done["refused"]))


def discard(args: Namespace) -> None:
    body = {"paths": _in_box(args.paths, _reviewed(args))}
    done = client_of(args).call("POST", box_path(args.box, "/review/discard"), body)
    undo = f"discarded; `deskbox rollback {args.box} {done['previous']}` brings it back"
    return show.as_json(done) if args.json else print(undo)
