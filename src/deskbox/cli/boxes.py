"""ls, create, inspect, start, stop, pause, resume and rm."""

import json
import os
import time
from argparse import Namespace
from pathlib import Path
from urllib.parse import quote

from ..base.errors import DeskboxError
from ..base.workspace import as_typed
from ..client.http import box_path
from . import show
from .session import client_of, with_progress


def list_boxes(args: Namespace) -> None:
    listing = client_of(args).call("GET", "/v1/boxes", label=["=".join(pair) for pair in args.label])
    if args.json:
        return show.as_json(listing)
    rows = [
        [box["name"], box["id"], box["state"], age(box["created_at"]), box["image"], box["network"], box["workspace"]]
        for box in listing["boxes"]
    ]
    return show.table([["NAME", "ID", "STATE", "AGE", "IMAGE", "NETWORK", "WORKSPACE"], *rows])


def age(since: float) -> str:
    seconds = max(0, int(time.time() - since))
    return next(
        (f"{seconds // size}{unit}" for unit, size in (("d", 86400), ("h", 3600), ("m", 60)) if seconds >= size),
        f"{seconds}s",
    )


def create(args: Namespace) -> None:
    if args.review and not args.workspace:
        raise DeskboxError("invalid_request", "--review is for --workspace. For another folder, use -v FOLDER:review.")
    workspace = args.workspace and _here(args.workspace)
    spec = {
        **{
            name: getattr(args, name)
            for name in ("name", "image", "template", "snapshot", "user", "runtime", "network", "allow")
        },
        "runtime_options": {key: _json_or_text(value) for key, value in args.runtime_option},
        "start_on_use": args.start_on_use,
        "ssh_agent": args.ssh_agent,
        "auto_snapshot_seconds": args.auto_snapshot,
        "volumes": [_volume(text) for text in args.volume],
        "host_ports": args.host_port,
        "workspace": workspace,
        "mounts": [_mount(text) for text in args.mount]
        + ([_folder(workspace) | {"review": args.review}] if workspace else []),
        "env": dict(args.env),
        "labels": dict(args.label),
        "limits": {name: getattr(args, name) for name in ("memory_mb", "cpus", "processes", "disk_mb")},
        "lifetime_seconds": args.lifetime,
        "idle_timeout_seconds": args.idle_timeout,
    }
    # Creating would do these too, but in silence.
    if args.image and args.image != "host":
        with_progress(args, "/v1/images/pull", {"name": args.image, "if_missing": True})
    elif args.template and not args.image and not os.environ.get("DESKBOX_TOKEN"):
        with_progress(args, f"/v1/templates/{quote(args.template, safe='')}/build")
    box = client_of(args).call("POST", "/v1/boxes", spec, wait=args.wait)
    return show.as_json(box) if args.json else print(box["name"])


def _json_or_text(value: str) -> object:
    try:
        return json.loads(value)
    except ValueError:
        return value


def _here(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _parts(text: str, form: str, least: int) -> tuple[list[str], dict[str, object]]:
    parts = text.split(":")
    mode = parts.pop() if len(parts) > 1 and parts[-1] in ("ro", "rw") else "rw"
    if not (least <= len(parts) <= 2 and all(parts)):
        raise DeskboxError("invalid_request", f"Write {text!r} as {form}[:ro].")
    return parts, {"read_only": mode == "ro"}


def _mount(text: str) -> dict[str, object]:
    parts, mode = _parts(text.removesuffix(":review"), "SOURCE[:TARGET]", 1)
    return _folder(_here(parts[0]), *parts[1:]) | mode | {"review": text.endswith(":review")}


def _volume(text: str) -> dict[str, object]:
    (name, target), mode = _parts(text, "NAME:TARGET", 2)
    return {"name": name, "target": target, **mode}


def _folder(source: str, target: str | None = None) -> dict[str, object]:
    return {"source": str(as_typed(Path(source))), "target": target or source}


def inspect(args: Namespace) -> None:
    show.as_json(client_of(args).call("GET", box_path(args.box)))


def change(args: Namespace) -> int:
    """One box's failure does not keep the others from their turn."""
    client, changed, errors = client_of(args), [], []
    for name in args.boxes:
        try:
            if args.command == "rm":
                client.call("DELETE", box_path(name))
                changed.append({"name": name, "state": "gone"})
            else:
                changed.append(client.call("POST", box_path(name, f"/{args.command}")))
        except DeskboxError as error:
            errors.append({"name": name, "detail": error.message, "code": error.code})
            show.problem(error)
    if args.json:
        show.as_json({"boxes": changed, "errors": errors})
    else:
        for box in changed:
            print(f"{box['name']} is {box['state']}")
    return 1 if errors else 0
