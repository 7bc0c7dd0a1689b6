"""secret add, bind, ls and rm. A value is never an argument, as any user of the machine can read those."""

import getpass
import os
import subprocess
import sys
from argparse import Namespace
from typing import Any
from urllib.parse import quote

from ..base import settings, workspace
from ..base.errors import DeskboxError
from . import show
from .session import client_of

_GITHUB_HOSTS = ["github.com", "api.github.com", "uploads.github.com", "raw.githubusercontent.com"]
_GITHUB_VARIABLES = ["GH_TOKEN", "GITHUB_TOKEN"]
_HELPER_TIMEOUT = 60
_LONGEST_INPUT = 1 << 16


def add(args: Namespace) -> None:
    body = {"hosts": args.host, "env": args.env, "boxes": args.box, "headers": args.header, "username": args.username}
    known = next((each for each in _listing(args)["secrets"] if each["name"] == args.name), None)
    is_github = args.name == "github"
    if is_github and not known:
        variables = [*_GITHUB_VARIABLES, *["GH_ENTERPRISE_TOKEN"] * bool(args.host)]
        body |= {"hosts": args.host or _GITHUB_HOSTS, "env": args.env or variables}
    hosts = body["hosts"] or (known and known["hosts"])
    if not hosts:
        raise DeskboxError("invalid_request", "Say where it may be sent, as in --host api.example.com.")
    value = _github_token(hosts[0], args.home) if is_github and not args.stdin else _typed(args.name)
    _put(args, body | {"value": value})


def bind(args: Namespace) -> None:
    _put(args, {"boxes": args.boxes})


def list_secrets(args: Namespace) -> None:
    listing = _listing(args)
    show.as_json(listing) if args.json else _table(listing["secrets"])


def remove(args: Namespace) -> int:
    return show.each_removed(args, lambda name: client_of(args).call("DELETE", _path(name)))


def _listing(args: Namespace) -> Any:
    return client_of(args).call("GET", "/v1/secrets")


def _path(name: str) -> str:
    return f"/v1/secrets/{quote(name, safe='')}"


def _put(args: Namespace, body: dict[str, Any]) -> None:
    info = client_of(args).call("PUT", _path(args.name), body)
    show.as_json(info) if args.json else _table([info])


def _table(secrets: list[dict[str, Any]]) -> None:
    rows = [[each["name"], *(",".join(each[key]) or "-" for key in ("hosts", "env", "boxes"))] for each in secrets]
    show.table([["NAME", "HOSTS", "VARIABLES", "BOXES"], *rows])


def _typed(name: str) -> str:
    value = (
        getpass.getpass(f"The value of {name}: ") if sys.stdin.isatty() else sys.stdin.read(_LONGEST_INPUT)
    ).strip()
    if not value:
        raise DeskboxError("invalid_request", "No value was given. Type it when asked, or send it to stdin.")
    return value


def _github_token(host: str, home: str | None) -> str:
    search_path = workspace.search_path_without(workspace.default_workspace(settings.load({"home": home})))
    if token := _ask(["gh", "auth", "token", "--hostname", host], search_path).strip():
        return token
    answer = _ask(["git", "credential", "fill"], search_path, f"protocol=https\nhost={host}\n\n")
    if token := dict(line.partition("=")[::2] for line in answer.splitlines()).get("password", ""):
        return token
    message = f"Neither gh nor git has a token for {host}. Run `gh auth login`, or give one with --stdin."
    raise DeskboxError("not_found", message)


def _ask(argv: list[str], search_path: str, question: str = "") -> str:
    env = {**os.environ, "GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "", "SSH_ASKPASS": "", "GCM_INTERACTIVE": "never"}
    env["PATH"] = search_path
    try:  # from /, since the current repository's settings may be a box's work
        done = subprocess.run(
            argv, input=question, cwd="/", env=env, capture_output=True, text=True, timeout=_HELPER_TIMEOUT
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return "" if done.returncode else done.stdout
