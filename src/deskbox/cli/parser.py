"""Putting the subcommands together."""

import argparse
import functools
from typing import Any

from ..base.version import __version__
from .grammar import Command, accounts, admin, agent, boxes, images, network, people, serving, snapshots, timeline


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "deskbox",
        description="A computer for every AI agent, on hardware you own.",
        epilog="Commands use your own server. For another, set DESKBOX_URL and DESKBOX_TOKEN.",
    )
    parser.add_argument("--version", action="version", version=f"deskbox {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND")

    def command(
        name: str, handler: str, purpose: str, *, json: bool = True, under: Any = commands
    ) -> argparse.ArgumentParser:
        sub: argparse.ArgumentParser = under.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        sub.set_defaults(handler=handler, command=name)
        sub.add_argument("--home", metavar="FOLDER", help="Instead of DESKBOX_HOME.")
        if json:
            sub.add_argument("--json", action="store_true", help="Print JSON.")
        return sub

    def group(name: str, purpose: str) -> Command:
        actions = commands.add_parser(name, help=purpose).add_subparsers(metavar="ACTION", required=True)
        return functools.partial(command, under=actions)

    for topic in (serving, boxes, people, snapshots, timeline, network, images, accounts, agent, admin):
        topic.add(command, group)
    return parser
