"""Finding the server that a command is meant for."""

from argparse import Namespace
from collections.abc import Iterable
from typing import Any

from ..base.home import Home
from ..client.http import Client, home_at
from . import show


def home_of(args: Namespace) -> Home:
    return home_at(args.home)


def client_of(args: Namespace) -> Client:
    """A home that is named wins over DESKBOX_URL."""
    return Client(home_of(args)) if args.home else Client.from_environment(home_of(args))


def with_progress(
    args: Namespace, path: str, body: object = None, *, stream: Iterable[bytes] | None = None, **query: object
) -> Any:
    """Posts a long job, shows how it goes, and returns its result."""
    client, query = client_of(args), {"runtime": args.runtime, **query}
    with (
        client.open("POST", path, body, query=query, stream=stream, accept="application/x-ndjson") as response,
        show.steps() as report,
    ):
        return client.follow(response, report)


def person() -> str:
    import getpass

    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "someone"
