"""take and release."""

from argparse import Namespace

from ..client.http import box_path
from . import show
from .session import client_of, person


def run(args: Namespace) -> None:
    body = {"person": person()} | ({"note": args.note} if args.command == "release" else {})
    now = client_of(args).call("POST", box_path(args.box, f"/control/{args.command}"), body)
    return (
        show.as_json(now)
        if args.json
        else print(f"{'you have' if now['state'] == 'person' else 'the agent has'} control")
    )
