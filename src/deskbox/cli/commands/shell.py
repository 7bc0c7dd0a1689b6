"""`exec`."""

import stat
from argparse import REMAINDER, Namespace

from ...base.errors import DeskboxError
from ...client.rest import RestClient, box_path
from .. import output, piped, project, tty
from ..arguments import CommandSet, argument, flag, key_values
from ..connection import client_of

commands = CommandSet()


@commands.command(
    "exec",
    flag("-i", "--stdin", help="Forward your standard input. A pipe or a file is forwarded anyway."),
    flag("-t", "--tty", help="Run it, or else a shell, on your terminal. In a pipe, it runs without one."),
    flag("-n", "--no-stdin", help="Forward no input."),
    flag("-d", "--background", help="Print the command's process id and leave it running."),
    argument("-w", "--cwd", metavar="FOLDER", help="The working directory. Default: the workspace."),
    key_values("-e", "--env", help="An environment variable for this command."),
    argument("--timeout", type=float, metavar="SECONDS", help="Terminate it after this long, with exit code 124."),
    project.BOX,
    argument(
        "words",
        nargs=REMAINDER,
        metavar="[BOX | --] COMMAND",
        help="One shell script, or a program and arguments. Without BOX, it runs in the current folder if it can.",
    ),
    error_exit_code=piped.EXIT_FAILED,
)
def execute(args: Namespace) -> int:
    names_box_first = args.box is None and args.words[:1] not in ([], ["--"])
    words = args.words[1:] if names_box_first else args.words
    words = words[1:] if words[:1] == ["--"] else words
    if words[0].startswith("-") if words else not args.tty:
        message = "Give flags first, then the box or --, then the command: deskbox exec -w /tmp BOX ls"
        raise DeskboxError("invalid_request", message)
    if args.tty and (args.background or args.no_stdin or args.json or args.timeout is not None):
        raise DeskboxError("invalid_request", "-t cannot be combined with -d, -n, --json or --timeout. Leave one out.")
    if names_box_first:
        client, box, cwd = client_of(args), args.words[0], args.cwd
    else:
        found = project.find(args)
        client, box = found.client, found.name
        cwd = args.cwd or (found.here.in_box(project.current_folder()) if found.here else None)
    if args.tty and tty.is_available():
        return _run_on_terminal(client, box, words, cwd, dict(args.env))
    command = {"argv": words} if len(words) > 1 else {"cmd": words[0] if words else piped.SHELL}
    command |= {"cwd": cwd, "env": dict(args.env), "timeout": args.timeout}
    if args.background:
        process = client.call("POST", box_path(box, "/processes"), command)
        output.print_result(args, process, process["id"])
        return 0
    forwards_stdin = not args.no_stdin and (args.stdin or piped.is_stdin(stat.S_ISFIFO, stat.S_ISREG))
    return piped.stream(client, box, command, forwards_stdin=forwards_stdin, as_json=args.json)


def _run_on_terminal(client: RestClient, box: str, words: list[str], cwd: str | None, env: dict[str, str]) -> int:
    name = tty.new_name()
    script, argv = (words[0], []) if len(words) == 1 else (None, words)
    exit_code = tty.run(client, box, name=name, argv=argv, script=script, cwd=cwd, env=env)
    return tty.exit_code_or_advice(exit_code, box, name)
