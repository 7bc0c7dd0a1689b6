"""template."""

import json
import sys
import tomllib
from argparse import Namespace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ..base.errors import DeskboxError
from ..guest.shared.text import encoding_of
from . import show
from .session import client_of, with_progress


def _route(name: str) -> str:
    return f"/v1/templates/{quote(name, safe='')}"


def list_templates(args: Namespace) -> None:
    listing = client_of(args).call("GET", "/v1/templates")
    rows = [[each["name"], each["image"] or "(default)", each["description"]] for each in listing["templates"]]
    return show.as_json(listing) if args.json else show.table([["NAME", "IMAGE", "DESCRIPTION"], *rows])


def show_template(args: Namespace) -> None:
    found = client_of(args).call("GET", _route(args.name))
    show.as_json(found["template"] or found)


def define(args: Namespace) -> None:
    defined = client_of(args).call("PUT", _route(args.name), _read(args.file))
    return show.as_json(defined) if args.json else print(f"{args.name} is defined")


def _read(file: str) -> Any:
    data = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    try:
        text = data.decode(encoding_of(data)).removeprefix("\ufeff")
        fields = json.loads(text) if text.lstrip().startswith("{") else tomllib.loads(text)
        return json.loads(json.dumps(fields, default=str))  # TOML has dates
    except ValueError as error:
        raise DeskboxError("invalid_request", f"{file} is neither TOML nor JSON: {error}.") from None


def build(args: Namespace) -> None:
    built = with_progress(args, f"{_route(args.name)}/build", again=args.again)
    return show.as_json(built) if args.json else print(f"{args.name} is ready")


def remove(args: Namespace) -> int:
    client = client_of(args)
    return show.each_removed(args, lambda name: client.call("DELETE", _route(name)))
