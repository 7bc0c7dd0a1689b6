"""`take` and `release`: handing a box over between an agent and a person."""

from argparse import Namespace

from ...client.rest import box_path
from .. import output
from ..arguments import OPTIONAL_BOX, CommandSet, argument
from ..connection import client_of, user_name

commands = CommandSet()


@commands.command("take", "Take control of a box: agents' input is refused.", OPTIONAL_BOX)
def take(args: Namespace) -> None:
    _hand_over(args, "/control/take")


@commands.command(
    "release", "Give control back to the agent.", OPTIONAL_BOX, argument("--note", help="A message for the agent.")
)
def release(args: Namespace) -> None:
    _hand_over(args, "/control/release", note=args.note)


def _hand_over(args: Namespace, route: str, **fields: object) -> None:
    control = client_of(args).call("POST", box_path(args.box, route), {"person": user_name(), **fields})
    output.print_result(args, control, "you have control" if control["state"] == "person" else "the agent has control")
