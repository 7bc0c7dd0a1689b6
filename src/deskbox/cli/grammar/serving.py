"""The server, and MCP on stdio."""

import argparse
from typing import Any

from ...base.settings import OPTIONS, ListOf, lenient_switch, switch
from . import Command, Group


def add(command: Command, group: Group) -> None:
    serve = command("serve", "serve:run", "Run the server.")
    serve.add_argument("--detached", type=int, help=argparse.SUPPRESS)
    serve.add_argument("--attach", action="store_true", help="Show a terminal in this window, as attach --follow does.")
    _settings(serve)
    mcp = command("mcp", "stdio:run", "Serve MCP on stdio, in a box for the current folder.", json=False)
    mcp.add_argument("--root", metavar="FOLDER", help="The project, if not the current folder. [SANDBOX_ROOT]")
    mcp.add_argument("-b", "--box", help="Use this box instead.")
    mcp.add_argument("--tools", default="", metavar="SETS", help="Tool sets, with commas between them.")


def _settings(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("settings", "Each is also the variable in brackets, and a key in config.toml.")
    for option in OPTIONS.values():
        if option.flag and option.key != "home":
            kind: dict[str, Any] = {
                "metavar": "VALUE",
                "action": "append" if isinstance(option.parse, ListOf) else "store",
            }
            if option.parse in (switch, lenient_switch):
                kind = {"nargs": "?", "const": "true", "metavar": "false"}
            group.add_argument(option.flag, dest=option.key, help=f"{option.meaning} [{option.variable}]", **kind)
