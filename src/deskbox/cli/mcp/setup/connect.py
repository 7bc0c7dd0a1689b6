"""`connect`, which prints or writes an MCP client's configuration."""

import contextlib
import shlex
import sys
from argparse import Namespace
from typing import Any

from ....base.errors import DeskboxError
from ....client.rest import RestClient, box_path
from ... import output
from ...connection import client_of, home_of
from .. import config as mcp_config
from .. import environment as mcp_environment
from .clients import MANUAL_RULES
from .entry import url_of
from .setup import Setup


def run(args: Namespace) -> None:
    if args.client == "e2b":
        _print_e2b_environment(args)
    elif args.write or args.remove or args.own_tools:
        _edit_files(args)
    else:
        entry = _entry(args, {})
        if not args.json:
            output.print_note(mcp_config.INSTRUCTIONS[args.client])
        output.print_result(args, mcp_config.document(args.client, entry), mcp_config.render(args.client, entry))
        if not args.json:
            output.print_note("Or add --write, which does it for you, for all your projects.")


def _edit_files(args: Namespace) -> None:
    if args.remove and (args.write or args.own_tools == "off"):
        raise DeskboxError("invalid_request", "--remove takes back --write and --own-tools off. Pass it alone.")
    setup = Setup(args.client, home_of(args))
    if args.own_tools == "off" and setup.rules is None:
        raise DeskboxError("unsupported", f"{MANUAL_RULES[args.client]} Leave out --own-tools.")
    if args.own_tools == "off" and not (args.write or setup.entry):
        raise DeskboxError("invalid_request", f"That would leave {args.client} with no tools at all. Add --write.")
    if args.own_tools == "off":
        setup.turn_own_tools_off()
    elif args.own_tools == "on" or args.remove:
        setup.turn_own_tools_on()
    if args.remove:
        setup.remove_entry()
    elif args.write:
        setup.set_entry(_entry(args, setup.entry))
    is_off, written = setup.are_own_tools_off, setup.save()
    notes = setup.notes
    if not (args.own_tools or args.remove or is_off) and _wants_own_tools_off(args, setup):
        setup = Setup(args.client, home_of(args))  # the client may have saved its files while the person thought
        setup.turn_own_tools_off()
        is_off, written = True, list(dict.fromkeys(written + setup.save()))
        notes = notes + setup.notes
    lines = [f"Wrote {path}" for path in written] or [f"Nothing had to change in {setup.config.path}"]
    output.print_result(args, {"written": list(map(str, written)), "own_tools_off": is_off}, "\n".join(lines))
    for note in [*notes, *_next_steps(args, setup, is_off=is_off, has_changed=bool(written))]:
        output.print_note(note)


def _wants_own_tools_off(args: Namespace, setup: Setup) -> bool:
    if setup.rules is None or args.json or not (sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    output.print_note(f"{args.client} keeps its own shell and file tools, which act on this machine and not in a box.")
    output.print_note(f"These rules in {setup.rules.file} turn them off, in all your projects:")
    for key, value in setup.rules.values.items():
        output.print_note(f"  {'.'.join(key)} = {mcp_config.as_toml(value)}")
    return output.confirm("Add them?")


def _next_steps(args: Namespace, setup: Setup, *, is_off: bool, has_changed: bool) -> list[str]:
    steps, command = [f"Restart {args.client}."] if has_changed else [], f"deskbox connect {args.client} --own-tools"
    if setup.rules is None:
        return [*steps, MANUAL_RULES[args.client]] if args.write else steps
    if is_off and (args.remove or args.own_tools == "on"):
        return [*steps, f"{setup.rules.file} still has rules that turn its tools off. Deskbox did not add those."]
    if is_off:
        return [*steps, f"Its own shell and file tools are off. To turn them on again, run: {command} on"]
    if args.write:
        return [*steps, f"Its own shell and file tools still act on this machine. To stop that, run: {command} off"]
    return steps


def _entry(args: Namespace, existing: dict[str, Any]) -> dict[str, Any]:
    # Claude Desktop's configuration takes only programs to start.
    if args.stdio or args.client == "claude-desktop":
        env, env_file = mcp_environment.capture(args.client, home_of(args), keeps_url=not args.home)
        return mcp_config.stdio_entry(args.client, home_of(args), args.box, env, env_file)
    client = client_of(args)
    try:
        mcp_path = client.call("GET", "/healthz")["path"]
    except DeskboxError as error:
        raise DeskboxError(error.code, f"{error} Or add --stdio, which needs none.") from None
    url = _server_url(args, client) + (box_path(args.box, "/mcp") if args.box else mcp_path)
    token = _working_token(args, client, existing, url) or _token(args, client)
    return mcp_config.http_entry(args.client, url, token)


def _working_token(args: Namespace, client: RestClient, entry: dict[str, Any], url: str) -> str | None:
    """Returns the token that an earlier run wrote for this URL, if it still works, so that tokens do not pile up."""
    match entry.get("headers") or entry.get("http_headers"):
        case {"Authorization": str(header)} if url == url_of(entry).partition("?")[0]:
            token = header.removeprefix("Bearer ")
            if token.startswith("dbx_box_" if args.box else "dbx_agent_"):
                with contextlib.suppress(DeskboxError):
                    route = box_path(args.box, "/control") if args.box else "/v1/boxes"
                    RestClient(home_of(args), client.remote_url, token).call("GET", route)
                    return token
    return None


def _print_e2b_environment(args: Namespace) -> None:
    from ....compat.e2b.keys import api_key_for

    if args.stdio:
        raise DeskboxError("invalid_request", "E2B's SDK speaks only HTTP. Leave out --stdio.")
    if args.write or args.remove or args.own_tools:
        raise DeskboxError("invalid_request", "E2B's SDK has no file to edit. Run `deskbox connect e2b` alone.")
    client = client_of(args)
    client.call("GET", "/healthz")
    url = _server_url(args, client)
    env = {"E2B_API_URL": url, "E2B_SANDBOX_URL": url, "E2B_API_KEY": api_key_for(_token(args, client))}
    if not args.json:
        output.print_note("Set these where your program runs:")
    output.print_result(args, env, "\n".join(f"export {name}={shlex.quote(value)}" for name, value in env.items()))


def _server_url(args: Namespace, client: RestClient) -> str:
    return client.remote_url or str((home_of(args).server() or {})["url"])


def _token(args: Namespace, client: RestClient) -> str:
    """Returns an agent or box token. A client is never given the owner's token."""
    token = None if client.remote_url or args.box else home_of(args).active_token("agent")
    return token or str(client.call("POST", "/v1/tokens", {"box": args.box, "name": args.client})["token"])
