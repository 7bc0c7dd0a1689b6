"""Reaching the server that a command is meant for."""

from argparse import Namespace
from collections.abc import Iterable
from typing import Any

from ..base.errors import DeskboxError
from ..base.home import Home
from ..client.rest import RestClient, connection_lost_error, resolve_home
from ..client.server_settings import SettingsCheck
from . import output

# The commands and actions that only look, or that rein agents in. Differing settings must not lock the owner out.
_ALWAYS_SERVED = ("ls", "inspect", "log", "open", "stop", "pause", "take", "rm", "revoke", "deny", "mode")


def home_of(args: Namespace) -> Home:
    return resolve_home(args.home)


def client_of(args: Namespace) -> RestClient:
    """Returns a client for the command's server, which must have the settings that this process was given."""
    client = unchecked_client_of(args)
    try:
        SettingsCheck(client, home_of(args)).require()
    except DeskboxError as error:
        if args.command not in _ALWAYS_SERVED:
            raise
        output.print_error(error)
    return client


def unchecked_client_of(args: Namespace) -> RestClient:
    """Returns a client for the command's server. --home takes precedence over DESKBOX_URL."""
    return RestClient(home_of(args)) if args.home else RestClient.from_environment(home_of(args))


def run_job(
    args: Namespace, path: str, body: object = None, *, stream: Iterable[bytes] | None = None, **query: object
) -> Any:
    """Posts a long job, shows its progress, and returns its result."""
    client = client_of(args)
    query = {"runtime": args.runtime, **query}
    with (
        client.open("POST", path, body, query=query, stream=stream, accept="application/x-ndjson") as response,
        output.job_progress() as on_progress,
    ):
        for event in client.events(response):
            match event.get("type"):
                case "result":
                    return event["result"]
                case "progress":
                    on_progress(event)
    raise connection_lost_error()


def user_name() -> str:
    """Returns the name under which others see this user in a box."""
    import getpass

    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "someone"
