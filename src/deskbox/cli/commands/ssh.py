"""`ssh`."""

import contextlib
import os
import shlex
import stat
import sys
from argparse import REMAINDER, Namespace

from ...base.errors import DeskboxError
from ...client.rest import RestClient, box_path
from .. import output, piped, project, tty
from ..arguments import CommandSet, argument, flag
from ..connection import client_of, home_of, unchecked_client_of

_DOMAIN = ".deskbox"
# What `ssh` exits with for a failure of its own.
_EXIT_FAILED = 255
_OPTIONS = {
    "User": "default",
    "ForwardAgent": "no",
    "ForwardX11": "no",
    # The proxy's own connection is what authenticates the server, so whichever host key comes is the known one.
    "KnownHostsCommand": "/bin/echo %H %t %K",
    "StrictHostKeyChecking": "no",
    "UserKnownHostsFile": "/dev/null",
    "UpdateHostKeys": "no",
    "Ciphers": "aes128-gcm@openssh.com",
}

commands = CommandSet()


@commands.command(
    "ssh",
    flag("--config", help=f"Print the lines for ~/.ssh/config that make every box the host BOX{_DOMAIN}."),
    flag("--stdio", help="Carry an SSH connection on standard input and output. This is the ProxyCommand."),
    argument(
        "words",
        nargs=REMAINDER,
        metavar="[BOX | --] COMMAND",
        help="The box, by default the project's, and a command to run in place of a shell.",
    ),
    json=False,
    error_exit_code=_EXIT_FAILED,
)
def ssh(args: Namespace) -> int:
    args.box = args.words[0] if args.words[:1] not in ([], ["--"]) else None
    words = args.words[1:] if args.box else args.words
    words = words[1:] if words[:1] == ["--"] else words
    if words == ["--config"]:
        args.config, words = True, []
    if words and (args.config or args.stdio or words[0].startswith("-")):
        raise DeskboxError("invalid_request", "Give flags first, then the box and its command: deskbox ssh BOX ls")
    if args.box:
        args.box = args.box.removesuffix(_DOMAIN)
    if args.config:
        _print_config(args)
    elif args.stdio:
        _relay(args)
    else:
        return _run(args, " ".join(words))
    return 0


def _proxy_command(args: Namespace) -> str:
    """The command names the server, since an editor does not have the shell's environment."""
    url, home = unchecked_client_of(args).remote_url, str(home_of(args).path)
    # Unlike --home, these variables leave DESKBOX_TOKEN in force.
    variables = [f"DESKBOX_URL={url}"] if url else ["DESKBOX_URL=", f"DESKBOX_HOME={home}"]
    # With -P, files in the current folder cannot shadow our modules.
    program = [sys.executable, "-P", "-m", "deskbox", "ssh", "--stdio"]
    proxy = [*program, "--home", home] if args.home else ["/usr/bin/env", *variables, *program]
    return shlex.join(proxy).replace("%", "%%") + " '%h'"


def _print_config(args: Namespace) -> None:
    options = {"ProxyCommand": _proxy_command(args), **_OPTIONS}
    # Appended to a file whose last line has no line break, the first line still stands alone.
    print(f"\nHost *{_DOMAIN}", *(f"    {name} {value}" for name, value in options.items()), sep="\n")
    output.print_note(f"With these lines in ~/.ssh/config, connect with: ssh {args.box or 'BOX'}{_DOMAIN}")
    if unchecked_client_of(args).remote_url:
        output.print_note("They hold no token. Set DESKBOX_TOKEN wherever ssh or your editor runs.")


def _relay(args: Namespace) -> None:
    from .. import forwarding

    mode = os.fstat(0).st_mode
    if not (args.box and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode))):
        raise DeskboxError("invalid_request", "--stdio is for ssh to run. See: deskbox ssh --config")
    forwarding.relay_stdio(_started_client(args), box_path(args.box, "/ssh"))


def _started_client(args: Namespace) -> RestClient:
    """Starts our own server unless it runs, as when an editor reconnects after a reboot."""
    if not unchecked_client_of(args).remote_url:
        project.reach_project(args)
    return client_of(args)


def _run(args: Namespace, script: str) -> int:
    """Needs no SSH, which would hand the box's escape sequences to the terminal unfiltered."""
    if args.box or unchecked_client_of(args).remote_url:
        client, box, cwd = _started_client(args), args.box or "default", None
    else:
        opened = project.open_project(args)
        client, box, cwd = opened.client, opened.name, opened.cwd
        for note in opened.notes:
            output.print_note(f"deskbox: {note}")
    if script or not tty.is_available():
        return piped.stream(client, box, {"cmd": script or 'exec "$SHELL"', "cwd": cwd}, forwards_stdin=True)
    name = tty.new_name()
    exit_code = tty.run(client, box, name=name, argv=[], cwd=cwd, env={})
    if exit_code is None:
        with contextlib.suppress(OSError):  # the window may have been closed
            output.print_note(f"deskbox: The shell goes on. To return to it: deskbox attach {box} -t {name}")
    return _EXIT_FAILED if exit_code is None else exit_code
