"""`token`: access tokens and their quotas."""

from argparse import Namespace

from ...base.settings import ACCOUNTS
from ...client.rest import quote_segment
from .. import output
from ..arguments import CommandSet, argument, flag, repeated
from ..connection import client_of

_QUOTA_ARGUMENTS = (
    argument("--boxes", type=int, metavar="N", help="A quota of boxes, running or not; 0 is none."),
    argument("--memory-mb", type=int, metavar="N", help="A quota for the sum of their memory limits."),
    argument("--cpus", type=float, metavar="N", help="A quota for the sum of their CPU limits."),
)

commands = CommandSet()
actions = commands.group("token")


@actions.action(
    "create",
    "Create a token and print it.",
    argument("--role", choices=("owner", "agent"), help="Default: agent."),
    argument("-b", "--box", help="Limit the token to this box."),
    repeated("--account", default=[], choices=ACCOUNTS, help="Let a box token use this account."),
    argument("--name", default="", help="A note of what the token is for."),
    *_QUOTA_ARGUMENTS,
)
def create(args: Namespace) -> None:
    body = {"role": args.role, "box": args.box, "name": args.name, "accounts": args.account}
    created = client_of(args).call("POST", "/v1/tokens", body | {"quota": _quota_of(args) or None})
    output.print_result(args, created, created["token"])


@actions.action(
    "quota",
    "Show an agent token's quota and usage, or replace the quota.",
    "id",
    flag("--default", help="Go back to the server's default."),
    *_QUOTA_ARGUMENTS,
)
def show_or_set_quota(args: Namespace) -> None:
    client = client_of(args)
    path = f"/v1/tokens/{quote_segment(args.id)}/quota"
    quota = _quota_of(args)
    info = client.call("PUT", path, quota) if quota or args.default else client.call("GET", path)
    rows = [[name, str(used), str(info["quota"].get(name, "none"))] for name, used in info["used"].items()]
    output.print_listing(args, info, ["OF", "USED", "QUOTA"], rows)


@actions.action("ls", "List the tokens.")
def list_tokens(args: Namespace) -> None:
    listing = client_of(args).call("GET", "/v1/tokens")
    rows = [[token["id"], token["role"], token["box_id"] or "", token["name"]] for token in listing["tokens"]]
    output.print_listing(args, listing, ["ID", "ROLE", "BOX", "NAME"], rows)


@actions.action("revoke", "Revoke a token.", "id")
def revoke(args: Namespace) -> None:
    client_of(args).call("DELETE", f"/v1/tokens/{quote_segment(args.id)}")
    output.print_result(args, {"id": args.id, "revoked": True}, f"{args.id} is revoked")


def _quota_of(args: Namespace) -> dict[str, float]:
    return {name: value for name in ("boxes", "memory_mb", "cpus") if (value := getattr(args, name)) is not None}
