"""`serve` and `shutdown`."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from typing import Any

from ...base.errors import DeskboxError
from ...base.settings import OPTIONS
from ...base.settings.values import ListOf, lenient_switch, switch
from .. import output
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


@commands.command("shutdown", json=False)
def shut_down(args: Namespace) -> None:
    from ...client.local_server import poll_until
    from ..connection import home_of, unchecked_client_of

    client = unchecked_client_of(args)
    client.call("POST", "/v1/server/shutdown")
    if client.remote_url:
        print("the server is shutting down")
        return
    with output.working("Stopping the server's boxes"):
        if not poll_until(lambda: not home_of(args).is_locked(), _SHUTDOWN_TIMEOUT, interval=0.02):
            raise DeskboxError("timeout", "The server is still stopping its boxes. See its log.")
    print("the server has ended")
