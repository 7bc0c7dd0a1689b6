"""`mcp` and `connect`: the two ways to give an MCP client a box."""

from argparse import Namespace
from pathlib import Path

from ..arguments import MCP_ARGUMENTS, CommandSet, argument, flag
from ..mcp import config, environment
from ..mcp.stdio import StdioServer

CLIENTS = (*config.INSTRUCTIONS, "e2b")

commands = CommandSet()


@commands.command(
    "mcp",
    *MCP_ARGUMENTS,
    argument("--env-file", type=Path, metavar="FILE", help="Private environment variables, as `connect` saved them."),
    flag("--client-root", help="Ask the MCP client for the project folder, as its first root."),
    json=False,
)
def serve_stdio(args: Namespace) -> int:
    if args.env_file:
        environment.restore(args.env_file)
    return StdioServer(args).run()


@commands.command(
    "connect",
    argument("client", choices=CLIENTS, metavar="CLIENT", help=", ".join(CLIENTS)),
    argument("-b", "--box", help="Give the client a token for this box only."),
    flag("--stdio", help="Use `deskbox mcp`: a box for each project, and no token."),
    flag("--write", help="Put the configuration in the client's file, for all your projects."),
    argument(
        "--own-tools",
        choices=("off", "on"),
        help="Turn the client's own shell and file tools off, or on again. On a terminal, --write asks.",
    ),
    flag("--remove", help="Take out what --write put in, and turn the client's own tools on again."),
)
def connect(args: Namespace) -> None:
    from ..mcp.setup.connect import run  # only now, as `deskbox mcp` has to start quickly

    run(args)
