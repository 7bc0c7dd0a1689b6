"""`forward`."""

import contextlib
import re
import socket
import sys
from argparse import Namespace

from ...base.errors import DeskboxError
from ...client.rest import box_path
from .. import output, project
from ..arguments import CommandSet, argument
from ..connection import client_of

_DEFAULT_VNC_PORT = "5900"
_MAX_PORT = 65535

commands = CommandSet()


@commands.command(
    "forward",
    *project.LEADING_BOX,
    argument("ports", nargs="+", metavar="[LOCAL:]PORT", help="PORT may be vnc, for the desktop."),
)
def forward(args: Namespace) -> None:
    from .. import forwarding

    mappings = [parse_mapping(text) for text in project.split_leading_box(args, args.ports, _is_mapping)]
    name = project.box_name(args)
    client = client_of(args)
    box = client.call("GET", box_path(name))
    with contextlib.ExitStack() as stack:
        listeners = {stack.enter_context(_listen(local, port)): port for local, port in mappings}
        forwards = [{"local": listener.getsockname()[1], "port": port} for listener, port in listeners.items()]
        lines = [f"127.0.0.1:{each['local']} leads to {each['port']} in box {box['name']}." for each in forwards]
        output.print_result(args, {"forwards": forwards}, "\n".join([*lines, "Ctrl+C ends it."]))
        sys.stdout.flush()
        forwarding.run(client, box["id"], listeners)


def _is_mapping(text: str) -> bool:
    return bool(re.fullmatch(r".*:.*|\d{1,5}|vnc", text))


def parse_mapping(text: str) -> tuple[int, int | str]:
    """Parses [LOCAL:]PORT into the local port, and the box's port or `vnc`."""
    local, colon, port = text.rpartition(":")
    is_vnc = port == "vnc"
    if not colon:
        local = _DEFAULT_VNC_PORT if is_vnc else port
    is_local_valid = local.isdecimal() and int(local) <= _MAX_PORT
    is_port_valid = is_vnc or (port.isdecimal() and 0 < int(port) <= _MAX_PORT)
    if not (is_local_valid and is_port_valid):
        raise DeskboxError("invalid_request", f"{text!r} is not [LOCAL:]PORT. Give one like 5432, 15432:5432 or vnc.")
    return int(local), port if is_vnc else int(port)


def _listen(local: int, port: int | str) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", local))
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        message = f"Cannot listen on 127.0.0.1:{local}: {reason}. Give another as LOCAL:{port}; 0 is any free one."
        raise DeskboxError("in_use", message) from None
