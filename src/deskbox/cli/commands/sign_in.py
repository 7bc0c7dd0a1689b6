"""`sign-in` and `sign-out`."""

import contextlib
import os
import sys
from argparse import Namespace

from ...agents import files
from ...base.errors import DeskboxError
from ...client.rest import RestClient, box_path, quote_segment
from .. import output, project, tty
from ..arguments import CommandSet, argument
from ..connection import client_of, unchecked_client_of
from ..jobs import follow_job

_AGENT = argument("agent", help="claude, codex, gemini, opencode or an agent of yours.")

commands = CommandSet()


@commands.command("sign-in", _AGENT, json=False)
def sign_in(args: Namespace) -> None:
    if not tty.is_available():
        raise DeskboxError("invalid_request", "Signing in needs a terminal. Run this on one, or use an API key.")
    _log_in(_client(args), args.agent)


@commands.command("sign-out", _AGENT, json=False)
def sign_out(args: Namespace) -> None:
    try:
        _client(args).call("DELETE", f"/v1/secrets/{files.sign_in_secret(args.agent)}")
    except DeskboxError as error:
        if error.code != "not_found":
            raise
        message = f"There is no sign-in for {args.agent!r}. `deskbox secret ls` lists them."
        raise DeskboxError("not_found", message) from None
    output.print_note("Signed out. No box can use this sign-in any longer.")


def offer(client: RestClient, agent: str) -> bool:
    """Offers to sign in, if there is a terminal to do it on. Returns whether the person did."""
    if not tty.is_available():
        output.print_note(f"deskbox: {agent} has no API key and no valid sign-in. To sign in: deskbox sign-in {agent}")
        return False
    print(
        f"Sign in to your subscription for {agent}, once for all projects? [Y/n] ", end="", file=sys.stderr, flush=True
    )
    if is_wanted := sys.stdin.readline().lower().replace(" ", "") in ("\n", "y\n", "yes\n"):
        _log_in(client, agent)
    return is_wanted


def _client(args: Namespace) -> RestClient:
    """Starts a server if none runs, as `run` does."""
    return client_of(args) if unchecked_client_of(args).remote_url else project.reach_project(args)[0]


def _log_in(client: RestClient, agent: str) -> None:
    route = f"/v1/agents/{quote_segment(agent)}/sign-in"
    with output.working("Getting the sign-in ready"):
        login = follow_job(client, route, {} if client.remote_url else {"search_path": os.environ.get("PATH", "")})
    try:
        tty.run(client, login["box"], name=None, argv=login["argv"], cwd=None, env=login["env"])
    except BaseException:
        with contextlib.suppress(DeskboxError):  # the box also ends by itself
            client.call("DELETE", box_path(login["box"]))
        raise
    output.print_note("")  # a login may not end its last line
    client.call("PUT", route, {"box": login["box"]})
    output.print_note("deskbox: Signed in for all projects. The tokens stay outside their boxes.")
