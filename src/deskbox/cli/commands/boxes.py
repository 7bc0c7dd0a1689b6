"""`ls`, `create`, `inspect`, `start`, `stop`, `pause`, `resume`, `share`, `unshare`, `mount`, `unmount` and `rm`."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...base.errors import DeskboxError
from ...base.workspace import logical_path
from ...client.rest import box_path, quote_segment
from .. import output, project
from ..arguments import RUNTIME, CommandSet, argument, flag, key_values, positive_number, repeated
from ..connection import client_of, run_job
from .paths import pattern_for

_BOXES = (
    argument("names", nargs="*", metavar="BOX", help="Default: the box that works on the current folder."),
    repeated("-b", "--box", dest="more_names", default=[], metavar="BOX", help="Another way to name a box."),
)

commands = CommandSet()


@commands.command("ls", key_values("-l", "--label", help="Only boxes with this label."))
def list_boxes(args: Namespace) -> None:
    listing = client_of(args).call("GET", "/v1/boxes", label=["=".join(pair) for pair in args.label])
    rows = []
    for box in listing["boxes"]:
        age = output.format_age(box["created_at"])
        shared = "yes" if box["shared"] else "no"
        rows.append([box["name"], box["id"], box["state"], age, box["image"], box["network"], box["workspace"], shared])
    output.print_listing(args, listing, ["NAME", "ID", "STATE", "AGE", "IMAGE", "NETWORK", "WORKSPACE", "SHARED"], rows)


@commands.command(
    "create",
    argument("name", nargs="?"),
    argument("--image", help="Any OCI image, or host for the host's own programs."),
    argument("-t", "--template", help="A template that `deskbox template ls` lists."),
    argument("--snapshot", help="Start with the files of this snapshot."),
    argument("-u", "--user", metavar="USER[:GROUP]", help="Run as this user instead of the image's."),
    repeated("--volume", default=[], metavar="NAME:TARGET[:ro]", help="A volume, which outlives the box."),
    RUNTIME,
    key_values("--runtime-option", help="An option of the runtime. VALUE is JSON, or text."),
    argument("--wait", type=positive_number, metavar="SECONDS", help="If the server is full, wait this long."),
    argument("--workspace", metavar="FOLDER", help="Mount this folder at the same path and work in it."),
    flag("--review", help="Hold the box's changes to the workspace until you apply them."),
    repeated("-v", "--mount", default=[], metavar="SOURCE[:TARGET][:ro|:review]", help="Bind-mount a host path."),
    repeated("--hide-path", default=[], metavar="PATTERN", help="Show these paths of the mounted folders empty."),
    repeated("--share-path", default=[], metavar="PATTERN", help="Give the box these protected paths as they are."),
    key_values("-e", "--env", help="An environment variable for every command."),
    key_values("-l", "--label", help="A label to find the box by."),
    flag("--shared", help="Let every agent token use the box."),
    argument("--network", metavar="public|allowlist|none", help="Use this network mode instead of the server's."),
    repeated("--allow", metavar="HOST[:PORT]", help="Allow a host, an address range, or packages."),
    flag("--ssh-agent", help="Let the box sign with the keys in the server's ssh-agent."),
    flag("--containers", help="Let the box run Docker, and programs that make a sandbox of their own."),
    repeated("--host-port", type=int, metavar="PORT", help="Allow a port of the host's loopback."),
    argument("--memory-mb", type=int, metavar="N", help="The memory limit; 0 is none."),
    argument("--processes", type=int, metavar="N", help="The limit on processes; 0 is none."),
    argument("--disk-mb", type=int, metavar="N", help="The disk limit; 0 is none."),
    argument("--cpus", type=float, metavar="N", help="The CPU limit; 0 is none."),
    argument("--lifetime", type=float, metavar="SECONDS", help="Delete the box after this long."),
    argument("--idle-timeout", type=float, metavar="SECONDS", help="Stop the box after this long unused."),
    argument("--auto-snapshot", type=float, metavar="SECONDS", help="Snapshot before a change, at most this often."),
    flag("--start-on-use", help="Start the box again whenever it is needed."),
)
def create(args: Namespace) -> None:
    spec = _box_spec(args)
    # Creating the box would pull and build too, but without showing progress.
    if args.image and args.image != "host":
        run_job(args, "/v1/images/pull", {"name": args.image, "if_missing": True})
    elif args.template and not args.image and not os.environ.get("DESKBOX_TOKEN"):
        run_job(args, f"/v1/templates/{quote_segment(args.template)}/build")
    box = client_of(args).call("POST", "/v1/boxes", spec, wait=args.wait)
    output.print_result(args, box, box["name"])


@commands.command("inspect", project.OPTIONAL_BOX)
def inspect(args: Namespace) -> None:
    output.print_json(client_of(args).call("GET", box_path(project.box_name(args))))


@commands.command("start", *_BOXES)
@commands.command("stop", *_BOXES)
@commands.command("pause", *_BOXES)
@commands.command("resume", *_BOXES)
@commands.command("rm", flag("--discard", help="Delete a box even if it has changes that were not applied."), *_BOXES)
def change_state(args: Namespace) -> int:
    _choose_boxes(args)
    client = client_of(args)

    def change(name: str) -> tuple[object, str]:
        if args.command == "rm":
            client.call("DELETE", box_path(name), discard=args.discard or None)
            box = {"name": name, "state": "gone"}
        else:
            box = client.call("POST", box_path(name, f"/{args.command}"))
        return box, f"{box['name']} is {box['state']}"

    return output.act_on_each(args, "boxes", change)


@commands.command("share", *_BOXES)
@commands.command("unshare", *_BOXES)
def set_shared(args: Namespace) -> int:
    _choose_boxes(args)
    client = client_of(args)

    def change(name: str) -> tuple[object, str]:
        box = client.call("PATCH", box_path(name), {"shared": args.command == "share"})
        return box, f"{box['name']} is {'shared with every agent token' if box['shared'] else 'not shared'}"

    return output.act_on_each(args, "boxes", change)


def _choose_boxes(args: Namespace) -> None:
    """Fills in `args.names`. Unlike a command that only reads or runs, these do not fall back on `default`."""
    args.names += args.more_names
    if args.names:
        return
    if (name := project.project_box_name(args)) is None:
        raise DeskboxError("invalid_request", "No box works on this folder. Name one: `deskbox ls` lists them.")
    if args.command == "rm" and sys.stdin.isatty() and not output.confirm(f"Delete {name} and its own files?"):
        raise DeskboxError("invalid_request", "Nothing was deleted.")
    args.names = [name]


@commands.command("containers", argument("setting", choices=("on", "off"), metavar="on|off"), project.OPTIONAL_BOX)
def set_containers(args: Namespace) -> None:
    path = box_path(project.box_name(args, create=True), "/containers")
    box = client_of(args).call("PUT", path, {"enabled": args.setting == "on"})
    output.print_result(args, box, f"{box['name']} has containers {args.setting}")


@commands.command(
    "mount",
    *project.LEADING_BOX,
    argument("mounts", nargs="+", metavar="SOURCE[:TARGET][:ro|:review]"),
    flag("--workspace", help="Work in the first of these folders from now on."),
)
def mount(args: Namespace) -> None:
    mounts = [parse_mount(text) for text in project.split_leading_box(args, args.mounts, _is_path)]
    change = {"add": mounts, "workspace": mounts[0]["target"] if args.workspace else None}
    _change_mounts(args, change, f"mounts {', '.join(str(each['target']) for each in mounts)}")


@commands.command(
    "unmount",
    *project.LEADING_BOX,
    argument("targets", nargs="+", metavar="TARGET", help="Where the box sees the mount."),
    flag("--discard", help="Discard the changes that wait for review there. A snapshot keeps them."),
)
def unmount(args: Namespace) -> None:
    targets = list(map(_absolute, project.split_leading_box(args, args.targets, _is_path)))
    _change_mounts(args, {"remove": targets, "discard": args.discard}, f"no longer mounts {', '.join(targets)}")


def _is_path(text: str) -> bool:
    """No box has such a name."""
    return any(mark in text for mark in "/.:~")


def _change_mounts(args: Namespace, change: Mapping[str, object], outcome: str) -> None:
    path = box_path(project.box_name(args, create=True), "/mounts")
    result = client_of(args).call("PATCH", path, change)
    restart = ", and was restarted" if result["restarted"] else ""
    output.print_result(args, result, f"{result['box']['name']} {outcome}{restart}")
    for note in [] if args.json else result["notes"]:
        output.print_note(note)


def _box_spec(args: Namespace) -> dict[str, object]:
    if args.review and not args.workspace:
        raise DeskboxError("invalid_request", "--review is for --workspace. For another folder, use -v FOLDER:review.")
    volumes = [parse_volume(text) for text in args.volume]
    mounts = [parse_mount(text) for text in args.mount]
    workspace = args.workspace and _absolute(args.workspace)
    if workspace:
        mounts.append(_bind_mount(workspace) | {"review": args.review})
    same_name = ("name", "image", "template", "snapshot", "user", "runtime", "network", "allow", "shared")
    return {
        **{name: getattr(args, name) for name in same_name},
        "runtime_options": {key: _json_or_text(value) for key, value in args.runtime_option},
        "start_on_use": args.start_on_use,
        "ssh_agent": args.ssh_agent,
        "containers": args.containers,
        "auto_snapshot_seconds": args.auto_snapshot,
        "volumes": volumes,
        "host_ports": args.host_port,
        "workspace": workspace,
        "mounts": mounts,
        "hide_paths": [_path_pattern(text, mounts) for text in args.hide_path],
        "share_paths": [_path_pattern(text, mounts) for text in args.share_path],
        "env": dict(args.env),
        "labels": dict(args.label),
        "limits": {name: getattr(args, name) for name in ("memory_mb", "cpus", "processes", "disk_mb")},
        "lifetime_seconds": args.lifetime,
        "idle_timeout_seconds": args.idle_timeout,
    }


def _path_pattern(text: str, mounts: Sequence[Mapping[str, object]]) -> str:
    """A path of this machine's would be read as relative to the mounted folder, and would match nothing."""
    sources = (Path(str(mount["source"])) for mount in mounts)
    folder = next((source for source in sources if source in Path(text).parents), None)
    return pattern_for(Path(text), folder) if folder else text


def parse_mount(text: str) -> dict[str, object]:
    paths, read_only = _split_fields(text.removesuffix(":review"), "SOURCE[:TARGET]", min_fields=1)
    return _bind_mount(_absolute(paths[0]), *paths[1:]) | {"read_only": read_only, "review": text.endswith(":review")}


def parse_volume(text: str) -> dict[str, object]:
    (name, target), read_only = _split_fields(text, "NAME:TARGET", min_fields=2)
    return {"name": name, "target": target, "read_only": read_only}


def _split_fields(text: str, syntax: str, *, min_fields: int) -> tuple[list[str], bool]:
    """Returns the fields before an optional `:ro` or `:rw`, and whether it was `:ro`."""
    fields = text.split(":")
    mode = fields.pop() if len(fields) > 1 and fields[-1] in ("ro", "rw") else "rw"
    if not (min_fields <= len(fields) <= 2 and all(fields)):
        raise DeskboxError("invalid_request", f"Write {text!r} as {syntax}[:ro].")
    return fields, mode == "ro"


def _bind_mount(source: str, target: str | None = None) -> dict[str, object]:
    return {"source": str(logical_path(Path(source))), "target": target or source}


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _json_or_text(value: str) -> object:
    try:
        return json.loads(value)
    except ValueError:
        return value
