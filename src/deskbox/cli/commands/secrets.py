"""`secret`. A value is never an argument, as every user of the host can read a process's arguments."""

import getpass
import os
import subprocess
import sys
from argparse import Namespace
from typing import Any

from ...base import settings, workspace
from ...base.errors import DeskboxError
from ...client.rest import quote_segment
from .. import output, project
from ..arguments import CommandSet, argument, flag, names, repeated
from ..connection import client_of

_GITHUB_HOSTS = ["github.com", "api.github.com", "uploads.github.com", "raw.githubusercontent.com"]
_GITHUB_ENV_VARS = ["GH_TOKEN", "GITHUB_TOKEN"]
_HELPER_TIMEOUT = 60
_MAX_VALUE_CHARS = 1 << 16

commands = CommandSet()
actions = commands.group("secret")


@actions.action(
    "add",
    "Add or replace a secret. Its value is prompted for, or read from stdin.",
    argument("name", help="github takes its value from gh or git, and needs no flags."),
    repeated("--host", metavar="NAME[:PORT]", help="Where it may be sent; *.NAME works."),
    repeated(
        "-e", "--env", metavar="VARIABLE", help="Its placeholder's environment variable. Default: name in capitals."
    ),
    repeated("-b", "--box", help="A box that gets it; * is all that you create. Default: the project's, or default."),
    repeated("--header", metavar="NAME", help="Put it in this header only."),
    argument("--username", help="The user name that git signs in with."),
    flag("--stdin", help="For github, read the value instead of looking for it."),
)
def add(args: Namespace) -> None:
    here = None if args.box else project.project_box_name(args, create=True)
    body = {"hosts": args.host, "env": args.env, "boxes": args.box, "headers": args.header, "username": args.username}
    secrets = client_of(args).call("GET", "/v1/secrets")["secrets"]
    existing = next((secret for secret in secrets if secret["name"] == args.name), None)
    if here:
        body["boxes"] = [*(existing["boxes"] if existing else ()), here]
    is_github = args.name == "github"
    if is_github and not existing:
        env_vars = [*_GITHUB_ENV_VARS, "GH_ENTERPRISE_TOKEN"] if args.host else _GITHUB_ENV_VARS
        body |= {"hosts": args.host or _GITHUB_HOSTS, "env": args.env or env_vars}
    hosts = body["hosts"] or (existing and existing["hosts"])
    if not hosts:
        raise DeskboxError("invalid_request", "Say where it may be sent, as in --host api.example.com.")
    value = _find_github_token(hosts[0], args.home) if is_github and not args.stdin else _read_value(args.name)
    _put(args, body | {"value": value})


@actions.action(
    "bind",
    "Give a secret to these boxes, and take it from all others.",
    "name",
    argument("boxes", nargs="*", metavar="BOX"),
)
def bind(args: Namespace) -> None:
    _put(args, {"boxes": args.boxes})


@actions.action("ls", "List the secrets, without their values.")
def list_secrets(args: Namespace) -> None:
    listing = client_of(args).call("GET", "/v1/secrets")
    _print_secrets(args, listing, listing["secrets"])


@actions.action("rm", "Delete secrets.", names("SECRET"))
def remove(args: Namespace) -> int:
    return output.remove_each(args, lambda name: client_of(args).call("DELETE", _secret_path(name)))


def _secret_path(name: str) -> str:
    return f"/v1/secrets/{quote_segment(name)}"


def _put(args: Namespace, body: dict[str, Any]) -> None:
    secret = client_of(args).call("PUT", _secret_path(args.name), body)
    _print_secrets(args, secret, [secret])


def _print_secrets(args: Namespace, result: object, secrets: list[dict[str, Any]]) -> None:
    rows = [[each["name"], *(",".join(each[key]) or "-" for key in ("hosts", "env", "boxes"))] for each in secrets]
    output.print_listing(args, result, ["NAME", "HOSTS", "VARIABLES", "BOXES"], rows)


def _read_value(name: str) -> str:
    text = getpass.getpass(f"The value of {name}: ") if sys.stdin.isatty() else sys.stdin.read(_MAX_VALUE_CHARS)
    if not text.strip():
        raise DeskboxError("invalid_request", "No value was given. Type it when asked, or send it to stdin.")
    return text.strip()


def _find_github_token(host: str, home: str | None) -> str:
    search_path = workspace.search_path_without(workspace.default_workspace(settings.load({"home": home})))
    if token := _run_helper(["gh", "auth", "token", "--hostname", host], search_path).strip():
        return token
    credential = _run_helper(["git", "credential", "fill"], search_path, f"protocol=https\nhost={host}\n\n")
    if token := dict(line.partition("=")[::2] for line in credential.splitlines()).get("password", ""):
        return token
    message = f"Neither gh nor git has a token for {host}. Run `gh auth login`, or give one with --stdin."
    raise DeskboxError("not_found", message)


def _run_helper(argv: list[str], search_path: str, stdin: str = "") -> str:
    """Runs a credential helper without letting it prompt. Returns its output, or nothing if it fails."""
    env = {**os.environ, "GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "", "SSH_ASKPASS": "", "GCM_INTERACTIVE": "never"}
    env["PATH"] = search_path
    try:  # from /, since a box may have written the current repository's configuration
        result = subprocess.run(
            argv, input=stdin, cwd="/", env=env, capture_output=True, text=True, timeout=_HELPER_TIMEOUT
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return "" if result.returncode else result.stdout
