"""`attach` and `replay`."""

import io
from argparse import Namespace
from pathlib import Path
from typing import IO, Any

from ...base.errors import DeskboxError
from .. import output, project, tty
from ..arguments import CommandSet, argument, flag, positive_number
from ..connection import client_of

commands = CommandSet()


@commands.command(
    "attach",
    project.OPTIONAL_BOX,
    argument("-t", "--terminal", metavar="NAME", help="Default: where the agent asked for help, or main."),
    argument(
        "-c",
        "--command",
        dest="start_command",
        metavar="COMMAND",
        help="Start this instead of a shell. Without -t it takes main, the agent's terminal.",
    ),
    flag("--shared", help="Let agents use the terminal that this opens. They can always use main."),
    flag("-r", "--read-only", help="Only watch."),
    argument("--name", help="The name that others see. Default: your user name."),
    flag("--follow", help="Move to each box that SpawnContainer creates."),
    flag("--passthrough", help="Return to a terminal as `exec -it` shows it: its own bytes, and no status bar."),
    json=False,
)
def attach(args: Namespace) -> int:
    if args.passthrough and (args.start_command or args.shared or args.read_only or args.follow or args.name):
        raise DeskboxError("invalid_request", "--passthrough takes only a box and -t. Leave the other flags out.")
    args.box = project.box_name(args)
    if args.passthrough:
        name = args.terminal or "main"
        return tty.exit_code_or_advice(tty.rejoin(client_of(args), args.box, name), args.box, name)
    from ..attach import session

    return session.run(args)


@commands.command(
    "replay",
    argument("what", nargs="?", help="BOX, BOX/TERMINAL, a recording's id or a .cast file. Default: the newest."),
    flag("--list", help="List the recordings."),
    argument("--save", metavar="FILE", help="Write the recording as asciicast v2."),
    argument("--speed", type=positive_number, default=1, metavar="N", help="Play this many times as fast."),
    argument("--idle", type=positive_number, default=2, metavar="SECONDS", help="The longest pause. Default: 2."),
)
def replay(args: Namespace) -> None:
    from .. import playback

    if args.list:
        _list_recordings(args)
        return
    with _open_recording(args) as cast:
        if args.save:
            Path(args.save).write_bytes(cast.read())  # read first, as it may be the same file
        else:
            playback.play(cast, args.speed, args.idle)


def _matching_recordings(args: Namespace) -> list[dict[str, Any]]:
    return [
        item
        for item in client_of(args).call("GET", "/v1/recordings")["recordings"]
        if args.what in (None, item["id"], item["box"], item["box_id"], f"{item['box']}/{item['terminal']}")
    ]


def _list_recordings(args: Namespace) -> None:
    recordings = _matching_recordings(args)
    rows = [
        [item["id"], f"{item['box']}/{item['terminal']}", output.format_time(item["started_at"]), str(item["bytes"])]
        for item in recordings
    ]
    output.print_listing(args, {"recordings": recordings}, ["ID", "TERMINAL", "STARTED", "BYTES"], rows)


def _open_recording(args: Namespace) -> IO[bytes]:
    if args.what and (args.what.endswith(".cast") or args.what.startswith((".", "/"))):
        return open(args.what, "rb")
    if not (recordings := _matching_recordings(args)):
        of_what = f" of {args.what!r}" if args.what else ""
        raise DeskboxError("not_found", f"There is no recording{of_what}. Try --list.")
    client = client_of(args)
    with client.open("GET", f"/v1/recordings/{recordings[-1]['id']}") as response:
        return io.BytesIO(client.read(response))
