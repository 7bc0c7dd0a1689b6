"""`serve` and `shutdown`."""

import contextlib
from argparse import SUPPRESS, ArgumentParser, Namespace
from typing import Any

from ...base.errors import DeskboxError
from ...base.settings import OPTIONS
from ...base.settings.values import ListOf, lenient_switch, switch
from ...client.rest import RestClient, box_path
from .. import output, tty
from ..arguments import CommandSet, argument, flag

_SHUTDOWN_TIMEOUT = 120

commands = CommandSet()


def _add_settings(parser: ArgumentParser) -> None:
    description = "Each is also the environment variable in brackets, and a key in config.toml."
    group = parser.add_argument_group("settings", description)
    for option in OPTIONS.values():
        if not option.flag or option.key == "home":
            continue
        kind: dict[str, Any]
        if option.parse in (switch, lenient_switch):
            kind = {"nargs": "?", "const": "true", "metavar": "false"}
        else:
            kind = {"metavar": "VALUE", "action": "append" if isinstance(option.parse, ListOf) else "store"}
        group.add_argument(option.flag, dest=option.key, help=f"{option.meaning} [{option.variable}]", **kind)


@commands.command(
    "serve",
    argument("--detached", type=int, help=SUPPRESS),  # the descriptor on which to report readiness
    flag("--attach", help="Show a terminal in this window, as attach --follow does."),
    _add_settings,
)
def serve(args: Namespace) -> int:
    from .. import serving

    return serving.run(args)


@commands.command("shutdown", flag("-y", "--yes", help="Do not ask, even if an agent is at work."), json=False)
def shut_down(args: Namespace) -> None:
    from ...client.local_server import poll_until
    from ..connection import home_of, unchecked_client_of

    client = unchecked_client_of(args)
    running = _programs_of_runs(client) if tty.is_available() and not args.yes else []
    if running and not output.confirm(f"This ends {', '.join(running)}. Go on?"):
        raise DeskboxError("invalid_request", "The server is still running.")
    client.call("POST", "/v1/server/shutdown")
    if client.remote_url:
        print("the server is shutting down")
        return
    with output.working("Stopping the server's boxes"):
        if not poll_until(lambda: not home_of(args).is_locked(), _SHUTDOWN_TIMEOUT, interval=0.02):
            raise DeskboxError("timeout", "The server is still stopping its boxes. See its log.")
    print("the server has ended")


def _programs_of_runs(client: RestClient) -> list[str]:
    """Names the programs on the terminals of projects' boxes, whose windows may have been closed long ago."""
    running: list[str] = []
    with contextlib.suppress(DeskboxError):  # a server that cannot say must still be stoppable
        for box in client.call("GET", "/v1/boxes")["boxes"]:
            if box["state"] == "running" and box["labels"].keys() & {"deskbox.project", "deskbox.branch"}:
                terminals = client.call("GET", box_path(box["id"], "/terminals"))["terminals"]
                names = (each["name"].partition(".")[0] for each in terminals if each["running"] and each["command"])
                running += (f"{name} in {box['name']}" for name in names)
    return running
