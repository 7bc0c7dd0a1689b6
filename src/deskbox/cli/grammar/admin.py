"""Clients, tokens, and the machine."""

from ...base.settings import ACCOUNTS
from . import Command, Group

CLIENTS = ("claude-code", "claude-desktop", "cursor", "codex", "gemini", "vscode", "e2b")


def add(command: Command, group: Group) -> None:
    connect = command(
        "connect", "connect:run", "Print the configuration for an MCP client, or the variables for E2B's SDK."
    )
    connect.add_argument("client", choices=CLIENTS, metavar="CLIENT", help=", ".join(CLIENTS))
    connect.add_argument("-b", "--box", help="Give it a token for this box alone.")
    connect.add_argument(
        "--stdio", action="store_true", help="Use `deskbox mcp`: a box for each project, and no token."
    )
    token = group("token", "Make, list and revoke tokens.")
    new = token("create", "admin:create_token", "Make a token and print it.")
    new.add_argument("--role", choices=("owner", "agent"), help="Default: agent.")
    new.add_argument("-b", "--box", help="For this box alone.")
    new.add_argument("--account", action="append", default=[], choices=ACCOUNTS, help="Let a box token use this.")
    new.add_argument("--name", default="", help="A note of what it is for.")
    quota = token("quota", "admin:quota", "Show what an agent token's boxes may add up to, or replace that.")
    quota.add_argument("id")
    quota.add_argument("--default", action="store_true", help="Go back to the server's default.")
    for sub in (new, quota):
        sub.add_argument("--boxes", type=int, metavar="N", help="A quota of boxes, running or not; 0 is none.")
        sub.add_argument("--memory-mb", type=int, metavar="N", help="A quota for their memory limits together.")
        sub.add_argument("--cpus", type=float, metavar="N", help="A quota for their CPU limits together.")
    token("ls", "admin:list_tokens", "List the tokens.")
    token("revoke", "admin:revoke_token", "Revoke a token.").add_argument("id")
    doctor = command("doctor", "doctor:run", "Check this machine, and say how to fix what is missing.")
    doctor.add_argument(
        "app", nargs="?", help="Instead, check the page markers of outlook, whatsapp or google-messages."
    )
    command("shutdown", "admin:shut_down", "End the server and wait until it has.", json=False)
