"""Reaching the server that a command is meant for."""

import contextlib
from argparse import Namespace
from collections.abc import Iterable
from typing import Any

from ..base.home import Home
from ..client.http_exchange import Response
from ..client.rest import RestClient, resolve_home
from ..client.server_settings import SettingsCheck, Use
from . import output, progress, slow_requests
from .jobs import follow_job

# Differing settings never stop any other command, so that they cannot lock the owner out.
_USES: dict[str, Use] = {
    **dict.fromkeys(("create", "fork", "connect", "build"), "create"),
    **dict.fromkeys(("exec", "attach", "ssh", "login", "start", "resume"), "run"),
}


class _Client(RestClient):
    """Shows a spinner while a request that can be slow waits for its response, unless the command shows its own."""

    def open(self, method: str, path: str, body: object = None, **options: Any) -> Response:
        label = None if progress.is_busy() else slow_requests.label_of(method, path)
        with output.working(label) if label else contextlib.nullcontext():
            return super().open(method, path, body, **options)


def home_of(args: Namespace) -> Home:
    return resolve_home(args.home)


def client_of(args: Namespace) -> RestClient:
    """Returns a client for the command's server, after comparing its settings with this process's."""
    client = unchecked_client_of(args)
    SettingsCheck(client, home_of(args)).require(_USES.get(args.command, "other"))
    return client


def unchecked_client_of(args: Namespace) -> RestClient:
    """Returns a client for the command's server. --home takes precedence over DESKBOX_URL."""
    return _Client(home_of(args)) if args.home else _Client.from_environment(home_of(args))


def run_job(
    args: Namespace, path: str, body: object = None, *, stream: Iterable[bytes] | None = None, **query: object
) -> Any:
    """Follows a long job on the command's server and runtime."""
    return follow_job(client_of(args), path, body, stream=stream, **{"runtime": args.runtime, **query})


def user_name() -> str:
    """Returns the name under which others see this user in a box."""
    import getpass

    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "someone"
