"""`template`: named settings for new boxes."""

import json
import tomllib
from argparse import Namespace
from typing import Any

from ...base.errors import DeskboxError
from ...client.rest import quote_segment
from .. import output, transfer
from ..arguments import RUNTIME, CommandSet, argument, flag, names
from ..connection import client_of, run_job

commands = CommandSet()
actions = commands.group("template")


@actions.action("ls", "List the templates.")
def list_templates(args: Namespace) -> None:
    listing = client_of(args).call("GET", "/v1/templates")
    rows = [[each["name"], each["image"] or "(default)", each["description"]] for each in listing["templates"]]
    output.print_listing(args, listing, ["NAME", "IMAGE", "DESCRIPTION"], rows)


@actions.action("show", "Print a template as JSON.", "name")
def show(args: Namespace) -> None:
    info = client_of(args).call("GET", _template_path(args.name))
    output.print_json(info["template"] or info)


@actions.action("add", "Define a template, or replace one.", "name", argument("file", help="TOML or JSON; - is stdin."))
def add(args: Namespace) -> None:
    info = client_of(args).call("PUT", _template_path(args.name), _read_definition(args.file))
    output.print_result(args, info, f"{args.name} is defined")


@actions.action(
    "build",
    "Pull a template's image and run its setup now.",
    "name",
    flag("--again", help="Rebuild it even if it is built."),
    RUNTIME,
)
def build(args: Namespace) -> None:
    result = run_job(args, f"{_template_path(args.name)}/build", again=args.again)
    output.print_result(args, result, f"{args.name} is ready")


@actions.action("rm", "Remove templates. Their boxes stay.", names("NAME"))
def remove(args: Namespace) -> int:
    return output.remove_each(args, lambda name: client_of(args).call("DELETE", _template_path(name)))


def _template_path(name: str) -> str:
    return f"/v1/templates/{quote_segment(name)}"


def _read_definition(file: str) -> Any:
    text = transfer.read_text(file)
    try:
        fields = json.loads(text) if text.lstrip().startswith("{") else tomllib.loads(text)
        return json.loads(json.dumps(fields, default=str))  # TOML has dates
    except ValueError as error:
        raise DeskboxError("invalid_request", f"{file} is neither TOML nor JSON: {error}.") from None
