"""Finding the server that a command is meant for."""

import os
from argparse import Namespace
from pathlib import Path

from ..client.http import Client
from ..home import Home
from ..settings import Settings


def home_of(args: Namespace) -> Home:
    given = args.home or os.environ.get("DESKBOX_HOME", "").strip() or Settings.home
    return Home(Path(os.path.realpath(os.path.expanduser(given))))


def client_of(args: Namespace) -> Client:
    return Client.from_environment(home_of(args))


def person() -> str:
    import getpass

    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "someone"
