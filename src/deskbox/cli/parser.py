"""The table of commands, and the argument parser that is built from it."""

import argparse
import importlib

from ..base.version import __version__
from .arguments import CommandSet

# Each command and the module of commands/ that defines it, in the order of `deskbox --help`.
_MODULE_OF_COMMAND = {
    "serve": "server",
    "mcp": "mcp",
    "ls": "boxes",
    "create": "boxes",
    "inspect": "boxes",
    "exec": "shell",
    "cp": "files",
    "start": "boxes",
    "stop": "boxes",
    "pause": "boxes",
    "resume": "boxes",
    "rm": "boxes",
    "attach": "terminal",
    "take": "control",
    "release": "control",
    "replay": "terminal",
    "open": "dashboard",
    "forward": "ports",
    "login": "dashboard",
    "snapshot": "snapshots",
    "rollback": "snapshots",
    "fork": "snapshots",
    "diff": "review",
    "apply": "review",
    "discard": "review",
    "log": "timeline",
    "network": "network",
    "secret": "secrets",
    "image": "images",
    "template": "templates",
    "volume": "images",
    "accounts": "accounts",
    "sends": "accounts",
    "whatsapp": "accounts",
    "agent": "agent",
    "skill": "agent",
    "connect": "mcp",
    "token": "tokens",
    "doctor": "doctor",
    "shutdown": "server",
}


def build_parser(only: str | None = None) -> argparse.ArgumentParser:
    """Builds the parser of every command. If `only` names a command, just that one is loaded, which starts faster."""
    parser = argparse.ArgumentParser(
        "deskbox",
        description="A computer for every AI agent, on hardware you own.",
        epilog="Commands use your own server. For another, set DESKBOX_URL and DESKBOX_TOKEN.",
    )
    parser.add_argument("--version", action="version", version=f"deskbox {__version__}")
    subparsers = parser.add_subparsers(metavar="COMMAND")
    for name in [only] if only in _MODULE_OF_COMMAND else _MODULE_OF_COMMAND:
        commands: CommandSet = importlib.import_module(f".commands.{_MODULE_OF_COMMAND[name]}", __package__).commands
        commands.add_parser(name, subparsers)
    return parser
