"""`mcp` and `connect`: the two ways to give an MCP client a box."""

import shlex
from argparse import Namespace
from pathlib import Path

from ...base.errors import DeskboxError
from ...client.rest import RestClient, box_path
from .. import mcp_config, mcp_environment, output
from ..arguments import MCP_ARGUMENTS, CommandSet, argument, flag
from ..connection import client_of, home_of

CLIENTS = (*mcp_config.INSTRUCTIONS, "e2b")

commands = CommandSet()


@commands.command(
    "mcp",
    *MCP_ARGUMENTS,
    argument("--env-file", type=Path, metavar="FILE", help="Private environment variables, as `connect` saved them."),
    json=False,
)
def serve_stdio(args: Namespace) -> int:
    import anyio

    from ...api.mcp.serving import stdio
    from ..mcp_upstream import Upstream

    if args.env_file:
        mcp_environment.restore(args.env_file)
    upstream = Upstream(args)
    try:
        upstream.prepare()
    except DeskboxError as error:
        if error.code != "invalid_settings":
            raise
        # A client shows its user a request's error, but not why a program ended. Each request tries again.
        output.print_error(error)
    anyio.run(stdio.serve, upstream)
    return 0 if upstream.is_prepared else 1


@commands.command(
    "connect",
    argument("client", choices=CLIENTS, metavar="CLIENT", help=", ".join(CLIENTS)),
    argument("-b", "--box", help="Give the client a token for this box only."),
    flag("--stdio", help="Use `deskbox mcp`: a box for each project, and no token."),
)
def connect(args: Namespace) -> None:
    if args.client == "e2b":
        _print_e2b_environment(args)
        return
    # Claude Desktop's configuration takes only programs to start.
    if args.stdio or args.client == "claude-desktop":
        env, env_file = mcp_environment.capture(args.client, home_of(args), keeps_url=not args.home)
        entry = mcp_config.stdio_entry(args.client, home_of(args), args.box, env, env_file)
    else:
        entry = mcp_config.http_entry(args.client, *_mcp_url_and_token(args))
    if not args.json:
        output.print_note(mcp_config.INSTRUCTIONS[args.client])
    output.print_result(args, mcp_config.document(args.client, entry), mcp_config.render(args.client, entry))


def _print_e2b_environment(args: Namespace) -> None:
    from ...compat.e2b.keys import api_key_for

    if args.stdio:
        raise DeskboxError("invalid_request", "E2B's SDK speaks only HTTP. Leave out --stdio.")
    client = client_of(args)
    client.call("GET", "/healthz")
    url, token = _server_url_and_token(args, client)
    env = {"E2B_API_URL": url, "E2B_SANDBOX_URL": url, "E2B_API_KEY": api_key_for(token)}
    if not args.json:
        output.print_note("Set these where your program runs:")
    output.print_result(args, env, "\n".join(f"export {name}={shlex.quote(value)}" for name, value in env.items()))


def _mcp_url_and_token(args: Namespace) -> tuple[str, str]:
    client = client_of(args)
    try:
        mcp_path = client.call("GET", "/healthz")["path"]
    except DeskboxError as error:
        raise DeskboxError(error.code, f"{error} Or add --stdio, which needs none.") from None
    url, token = _server_url_and_token(args, client)
    return url + (box_path(args.box, "/mcp") if args.box else mcp_path), token


def _server_url_and_token(args: Namespace, client: RestClient) -> tuple[str, str]:
    """Returns the server's URL and an agent or box token. A client is never given the owner's token."""
    home = home_of(args)
    url = client.remote_url or str((home.server() or {})["url"])
    token = None if client.remote_url or args.box else home.active_token("agent")
    return url, token or client.call("POST", "/v1/tokens", {"box": args.box, "name": args.client})["token"]
