"""The table of commands, and the argument parser that is built from it."""

import argparse
import importlib

from ..base.version import __version__
from .arguments import CommandSet, Parser

# Each command's module in commands/ and its summary, in the order of `deskbox --help`, which imports no command.
_COMMANDS = {
    "run": ("run", "Run a coding agent, a command or a shell in the project's box."),
    "sign-in": ("sign_in", "Sign in to an agent's subscription, once for all projects."),
    "sign-out": ("sign_in", "Delete an agent's sign-in."),
    "serve": ("server", "Run the server."),
    "mcp": ("mcp", "Serve MCP on stdio, in a box for the current folder."),
    "trust": ("trust", "Show what the project's deskbox.toml loosens, and put that in force."),
    "ls": ("boxes", "List the boxes."),
    "create": ("boxes", "Create a box and print its name."),
    "inspect": ("boxes", "Show a box in full, with its usage."),
    "exec": ("shell", "Run a command in a box, passing its output and exit code through."),
    "cp": ("files", "Copy a file or folder into or out of a box. Write the box's side as BOX:PATH."),
    "ssh": ("ssh", "Open a shell in a box, or print the configuration for ssh, scp, rsync and editors."),
    "start": ("boxes", "Start stopped boxes."),
    "stop": ("boxes", "Terminate boxes' processes and keep their files."),
    "pause": ("boxes", "Freeze boxes."),
    "resume": ("boxes", "Resume paused boxes."),
    "share": ("boxes", "Let every agent token use these boxes of yours."),
    "unshare": ("boxes", "Close boxes to agent tokens again."),
    "mount": ("boxes", "Mount folders in a box that exists. It keeps its files, and restarts if it is running."),
    "unmount": ("boxes", "Remove mounts from a box. It keeps its files, and restarts if it is running."),
    "hide": ("paths", "Show paths of the project to its box as empty, or list what is protected. The box restarts."),
    "unhide": ("paths", "Take back hide, or else give the box a protected path as it is. The box restarts."),
    "containers": ("boxes", "Turn Docker in a box on or off. It keeps its files, and restarts if it is running."),
    "rm": ("boxes", "Delete boxes and their files. Mounted folders are untouched."),
    "attach": ("terminal", "Share a box's terminal. F12 opens a command line."),
    "take": ("control", "Take control of a box: agents can read it, but not change it."),
    "release": ("control", "Give control back to the agent."),
    "replay": ("terminal", "Play a terminal's recording. Space pauses, q quits. A pipe gets its last lines."),
    "open": ("dashboard", "Open the dashboard in your browser, by a link that works once."),
    "forward": ("ports", "Forward a port of this machine's loopback to a port of a box."),
    "login": ("dashboard", "Sign in to sites by hand, in the browser that a box's agent uses."),
    "snapshot": ("snapshots", "Take, list, remove, export and import snapshots."),
    "rollback": ("snapshots", "Restore a box's files from a snapshot. Its processes restart."),
    "fork": ("snapshots", "Create boxes with a box's files and settings, and print their names."),
    "diff": ("diff", "Show what the last run changed in a project, what waits for review, or all of a box's changes."),
    "undo": ("undo", "Take back what a box did in your project."),
    "apply": ("review", "Write the changes that wait for review to your folder."),
    "discard": ("review", "Drop changes that wait for review."),
    "log": ("timeline", "Show who did what in a box, even a deleted one. --json gives JSON Lines."),
    "network": ("network", "See and change what a box may reach."),
    "secret": ("secrets", "Store tokens that boxes can use and cannot read."),
    "image": ("images", "Pull, import, list and remove images."),
    "template": ("templates", "Define, build, list and remove templates."),
    "volume": ("images", "List and remove volumes."),
    "accounts": ("accounts", "List the messaging accounts, with their state and rules."),
    "sends": ("accounts", "List, approve and deny outgoing messages."),
    "whatsapp": ("accounts", "Pair and run native WhatsApp."),
    "agent": ("agent", "Give a model a task in a box for the current folder, or talk with it."),
    "skill": ("agent", "Teach your own agent to use Deskbox."),
    "connect": ("mcp", "Print or write an MCP client's configuration, or print the variables for E2B's SDK."),
    "token": ("tokens", "Create, list and revoke tokens."),
    "completion": ("completion", "Print the script that completes commands, flags and names in your shell."),
    "doctor": ("doctor", "Check this machine, and say how to fix what is missing."),
    "shutdown": ("server", "Stop the server and wait until it has exited."),
}


def build_parser(only: str | None = None) -> argparse.ArgumentParser:
    """Builds the parser of every command, or just of `only`. If that is no command, they are listed but not loaded."""
    parser = Parser(
        "deskbox",
        description="A computer for every AI agent, on hardware you own.",
        epilog="Commands use your own server. For another, set DESKBOX_URL and DESKBOX_TOKEN.",
    )
    parser.add_argument("--version", action="version", version=f"deskbox {__version__}")
    subparsers = parser.add_subparsers(metavar="COMMAND")
    for name in [only] if only in _COMMANDS else _COMMANDS:
        module, summary = _COMMANDS[name]
        if only in (None, name):
            commands: CommandSet = importlib.import_module(f".commands.{module}", __package__).commands
            commands.add_parser(name, summary, subparsers)
        else:
            subparsers.add_parser(name, help=summary)
    return parser
