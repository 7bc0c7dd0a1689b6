"""`exec`."""

import base64
import contextlib
import os
import stat
import sys
import threading
from argparse import REMAINDER, Namespace
from collections.abc import Iterable
from typing import Any

from ...base.errors import DeskboxError
from ...client.rest import RestClient, box_path
from .. import output
from ..arguments import CommandSet, argument, flag, key_values
from ..connection import client_of

_EXIT_TIMED_OUT = 124
# Docker uses this too, as a command in the box is unlikely to exit with it.
_EXIT_EXEC_FAILED = 125
_STDIN_CHUNK_BYTES = 1 << 20
_STDIN_TIMEOUT = 86400

commands = CommandSet()


@commands.command(
    "exec",
    flag("-i", "--stdin", help="Forward your standard input. A pipe or a file is forwarded anyway."),
    flag("-n", "--no-stdin", help="Forward no input."),
    flag("-d", "--background", help="Print the command's process id and leave it running."),
    argument("-w", "--cwd", metavar="FOLDER", help="The working directory. Default: the workspace."),
    key_values("-e", "--env", help="An environment variable for this command."),
    argument("--timeout", type=float, metavar="SECONDS", help="Terminate it after this long, with exit code 124."),
    "box",
    argument("words", nargs=REMAINDER, metavar="COMMAND", help="One shell script, or a program and arguments."),
    error_exit_code=_EXIT_EXEC_FAILED,
)
def execute(args: Namespace) -> int:
    words = args.words[1:] if args.words[:1] == ["--"] else args.words
    if not words or words[0].startswith("-"):
        message = "Give flags first, then the box and its command: deskbox exec -w /tmp BOX ls"
        raise DeskboxError("invalid_request", message)
    client = client_of(args)
    command = {"cmd": words[0]} if len(words) == 1 else {"argv": words}
    command |= {"cwd": args.cwd, "env": dict(args.env), "timeout": args.timeout}
    if args.background:
        process = client.call("POST", box_path(args.box, "/processes"), command)
        output.print_result(args, process, process["id"])
        return 0
    forwards_stdin = not args.no_stdin and (args.stdin or _is_stdin_redirected())
    command |= {"encoding": "base64", "keep_stdin_open": forwards_stdin}
    with client.open("POST", box_path(args.box, "/shell/stream"), command) as response:
        return _follow(args, client, client.events(response), forwards_stdin)


def _follow(args: Namespace, client: RestClient, events: Iterable[dict[str, Any]], forwards_stdin: bool) -> int:
    """Passes a command's input and output through, and returns its exit code."""
    captured = {"stdout": bytearray(), "stderr": bytearray()}
    has_lost_output = False
    for event in events:
        match event["type"]:
            case "start" if forwards_stdin:
                path = box_path(args.box, f"/processes/{event['process']['id']}/stdin")
                threading.Thread(target=_forward_stdin, args=(client, path), daemon=True).start()
            case "stdout" | "stderr" if args.json:
                captured[event["type"]] += base64.b64decode(event["data"])
            case "stdout" | "stderr":
                stream = getattr(sys, event["type"]).buffer
                stream.write(base64.b64decode(event["data"]))
                stream.flush()
            case "gap":
                has_lost_output = True
                lost = f"{event['bytes']} bytes of {event['stream']}"
                output.print_note(f"deskbox: {lost} were lost; the box's disk may be full.")
            case "exit":
                if args.json:
                    texts = {name: data.decode(errors="replace") for name, data in captured.items()}
                    output.print_json(event["process"] | texts)
                exit_code = _report_exit(event)
                return _EXIT_EXEC_FAILED if has_lost_output else exit_code
    raise DeskboxError("outcome_unknown", "The connection to the server broke. The command may still be running.")


def _is_stdin_redirected() -> bool:
    try:
        mode = os.fstat(0).st_mode
    except OSError:
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISREG(mode)


def _forward_stdin(client: RestClient, path: str) -> None:
    with contextlib.suppress(DeskboxError, OSError):  # the command has exited, or closed its input
        while data := os.read(0, _STDIN_CHUNK_BYTES):
            body = {"data": base64.b64encode(data).decode(), "encoding": "base64", "timeout": _STDIN_TIMEOUT}
            client.call("POST", path, body)
        client.call("POST", path, {"close": True})


def _report_exit(event: dict[str, Any]) -> int:
    """Prints what an `exit` event says about how the command ended, and returns the exit code as a shell would."""
    process = event["process"]
    if note := event.get("note"):
        output.print_note(note)
    if process["out_of_memory"]:
        output.print_note("deskbox: the box ran out of memory, and the kernel killed a process.")
    if process["timed_out"]:
        output.print_note("deskbox: the command timed out.")
        return _EXIT_TIMED_OUT
    exit_code: int = process["exit_code"]
    return exit_code if exit_code >= 0 else 128 - exit_code
