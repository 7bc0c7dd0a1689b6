"""`take` and `release`: handing a box over between an agent and a person."""

from argparse import Namespace

from ...client.rest import box_path
from .. import output, project
from ..arguments import NOTE, CommandSet
from ..connection import client_of, user_name

commands = CommandSet()


@commands.command("take", project.OPTIONAL_BOX)
@commands.command("release", project.OPTIONAL_BOX, NOTE)
def hand_over(args: Namespace) -> None:
    body = {"person": user_name()} | ({"note": args.note} if args.command == "release" else {})
    control = client_of(args).call("POST", box_path(project.box_name(args), f"/control/{args.command}"), body)
    output.print_result(args, control, "you have control" if control["state"] == "person" else "the agent has control")
