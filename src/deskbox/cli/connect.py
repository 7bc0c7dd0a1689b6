"""connect: each client's own way of being told about this server."""

import json
import shlex
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from ..base.errors import DeskboxError
from ..base.home import Home
from ..base.settings import Settings
from ..client.http import Client, box_path
from ..compat.e2b.keys import api_key_for
from . import show
from .session import client_of, home_of

_PLACES = {
    "claude-code": "Run this in your project:",
    "claude-desktop": "Add this to claude_desktop_config.json (Settings, Developer, Edit Config):",
    "cursor": "Add this to ~/.cursor/mcp.json:",
    "codex": "Add this to ~/.codex/config.toml:",
    "gemini": "Add this to ~/.gemini/settings.json:",
    "vscode": "Add this to mcp.json (MCP: Open User Configuration):",
}


def run(args: Namespace) -> None:
    home = home_of(args)
    if args.client == "e2b":
        return _print_e2b_variables(args, home)
    # Claude Desktop's file takes only programs to start.
    if args.stdio or args.client == "claude-desktop":
        entry = _stdio_entry(args.client, home, args.box)
    else:
        entry = http_entry(args.client, *_address(args, home))
    if args.json:
        return show.as_json(document(args.client, entry))
    print(_PLACES[args.client], file=sys.stderr)
    return print(render(args.client, entry))


def _print_e2b_variables(args: Namespace, home: Home) -> None:
    if args.stdio:
        raise DeskboxError("invalid_request", "E2B's SDK speaks only HTTP. Leave out --stdio.")
    client = client_of(args)
    client.call("GET", "/healthz")
    url, token = _url_and_token(args, home, client)
    variables = {"E2B_API_URL": url, "E2B_SANDBOX_URL": url, "E2B_API_KEY": api_key_for(token)}
    if args.json:
        return show.as_json(variables)
    print("Set these where your program runs:", file=sys.stderr)
    return print("\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items()))


def _address(args: Namespace, home: Home) -> tuple[str, str]:
    client = client_of(args)
    try:
        mcp_path = client.call("GET", "/healthz")["path"]
    except DeskboxError as error:
        raise DeskboxError(error.code, f"{error} Or add --stdio, which needs none.") from None
    url, token = _url_and_token(args, home, client)
    return url + (box_path(args.box, "/mcp") if args.box else mcp_path), token


def _url_and_token(args: Namespace, home: Home, client: Client) -> tuple[str, str]:
    """The token is never the owner's."""
    url = client.remote_url or str((home.server() or {})["url"])
    token = None if client.remote_url or args.box else home.token_in_force("agent")
    return url, token or client.call("POST", "/v1/tokens", {"box": args.box, "name": args.client})["token"]


def http_entry(client: str, url: str, token: str) -> dict[str, Any]:
    headers = {"Authorization": f"Bearer {token}"}
    if client == "codex":
        return {"url": url, "http_headers": headers}
    if client == "gemini":
        return {"httpUrl": url, "headers": headers}
    return ({} if client == "cursor" else {"type": "http"}) | {"url": url, "headers": headers}


def _stdio_entry(client: str, home: Home, box: str | None) -> dict[str, Any]:
    # By full path, since a desktop program has not the shell's PATH. With -P, the project cannot stand in for our code.
    flags = [] if home.path == Path(Settings.home).expanduser().resolve() else ["--home", str(home.path)]
    if box:
        flags += ["--box", box]
    elif client in ("cursor", "vscode"):
        flags += ["--root", "${workspaceFolder}"]
    return ({"type": "stdio"} if client == "vscode" else {}) | {
        "command": sys.executable,
        "args": ["-P", "-m", "deskbox", "mcp", *flags],
    }


def document(client: str, entry: dict[str, Any]) -> dict[str, Any]:
    return {{"vscode": "servers", "codex": "mcp_servers"}.get(client, "mcpServers"): {"deskbox": entry}}


def render(client: str, entry: dict[str, Any]) -> str:
    if client == "codex":
        return "\n".join(["[mcp_servers.deskbox]", *(f"{key} = {_toml(value)}" for key, value in entry.items())])
    if client != "claude-code":
        return json.dumps(document(client, entry), indent=2)
    if "command" in entry:
        return shlex.join(["claude", "mcp", "add", "deskbox", "--", entry["command"], *entry["args"]])
    header = f"Authorization: {entry['headers']['Authorization']}"
    return shlex.join(["claude", "mcp", "add", "--transport", "http", "deskbox", entry["url"], "--header", header])


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)
