"""`accounts`, `sends` and `whatsapp`."""

import io
import json
import sys
import time
from argparse import Namespace
from typing import Any

from ...base.errors import DeskboxError, install_hint
from ...client.rest import quote_segment
from .. import output
from ..arguments import NOTE, CommandSet, argument, flag
from ..connection import client_of

_PAIRING_PATH = "/v1/whatsapp/pairing"
_PAIRING_POLL_INTERVAL = 0.3
_WHITE_ON_BLACK = "\x1b[97;40m"
_RESET_COLOURS = "\x1b[0m"

commands = CommandSet()
send_actions = commands.group("sends")
whatsapp_actions = commands.group("whatsapp")


@commands.command("accounts")
def list_accounts(args: Namespace) -> None:
    listing = client_of(args).call("GET", "/v1/accounts")
    rows = [
        [each["account"], each["channel"], each["state"], _format_rules(each), each["detail"]]
        for each in listing["accounts"]
    ]
    output.print_listing(args, listing, ["ACCOUNT", "CHANNEL", "STATE", "SENDS", ""], rows)


def _format_rules(account: dict[str, Any]) -> str:
    if account["read_only"]:
        return "never"
    if account["needs_first_approval"]:
        return "to approved recipients"
    whom = "anyone" if account["allowed_recipients"] is None else f"{len(account['allowed_recipients'])} allowed"
    return f"to {whom}" + (", once approved" if account["needs_approval"] else "")


@send_actions.action("ls", "List the held sends, then the latest.")
def list_sends(args: Namespace) -> None:
    listing = client_of(args).call("GET", "/v1/sends")
    rows = [
        [send["id"], send["state"], send["account"], _format_recipients(send["draft"]["to"] + send["draft"]["cc"])]
        for send in listing["sends"]
    ]
    output.print_listing(args, listing, ["ID", "STATE", "ACCOUNT", "TO"], rows)


@send_actions.action("show", "Print a send in full.", "id")
def show_send(args: Namespace) -> None:
    send = client_of(args).call("GET", f"/v1/sends/{quote_segment(args.id)}")
    if args.json:
        output.print_json(send)
        return
    draft = send["draft"]
    fields = {
        "state": f"{send['state']} {send['detail']}",
        "account": f"{send['account']} ({draft['action']})",
        "to": _format_recipients(draft["to"]),
        "cc": _format_recipients(draft["cc"]),
        "new": _format_recipients(send["new_recipients"]),
        "subject": draft["subject"],
        "picture": "attached; the dashboard shows it" if draft["image"] else "",
    }
    output.print_table([[name, value] for name, value in fields.items() if value])
    print("", *map(output.printable, draft["text"].split("\n")), sep="\n")


@send_actions.action("deny", "Refuse a held send.", "id", NOTE)
@send_actions.action(
    "approve", "Approve a held send.", "id", flag("--always", help="Also approve later sends to its new recipients.")
)
def decide(args: Namespace) -> int:
    body = {"always": args.always} if args.command == "approve" else {"note": args.note or ""}
    send = client_of(args).call("POST", f"/v1/sends/{quote_segment(args.id)}/{args.command}", body)
    output.print_result(args, send, output.printable(f"{send['id']} is {send['state']}. {send['detail']}".strip()))
    return 1 if send["state"] in ("failed", "unknown") else 0


@send_actions.action("recipients", "List the recipients that were approved with --always.")
def list_recipients(args: Namespace) -> None:
    listing = client_of(args).call("GET", "/v1/approved-recipients")
    rows = [[each["id"], each["account"], _format_recipients([each["recipient"]])] for each in listing["recipients"]]
    output.print_listing(args, listing, ["ID", "ACCOUNT", "RECIPIENT"], rows)


@send_actions.action("forget", "Make sends to an approved recipient wait again.", "id")
def forget_recipient(args: Namespace) -> None:
    client_of(args).call("DELETE", f"/v1/approved-recipients/{quote_segment(args.id)}")


def _format_recipients(recipients: list[dict[str, Any]]) -> str:
    return ", ".join(f"{each['name']} <{each['address'] or each['id']}>".strip() for each in recipients)


@whatsapp_actions.action(
    "pair",
    "Link a phone by QR code. History is kept.",
    argument("--phone", metavar="NUMBER", help="Get a code to type on this phone instead."),
    flag("--again", help="Drop the current pairing first."),
)
def pair(args: Namespace) -> None:
    """Shows each pairing code as it comes. The server ends the wait, after ten minutes at most."""
    client = client_of(args)
    shown_code = None
    code_height = 0
    pairing = client.call("POST", _PAIRING_PATH, {"phone": args.phone, "again": args.again})
    while pairing["state"] in ("connecting", "pairing"):
        if (code := pairing["code"] or pairing["qr_raw"]) and code != shown_code:
            shown_code = code
            text = json.dumps(pairing) if args.json else _format_pairing_code(pairing)
            _erase_pairing_code(code_height)
            print(text, flush=True)
            code_height = 0 if args.json else text.count("\n")
        time.sleep(_PAIRING_POLL_INTERVAL)
        pairing = client.call("GET", _PAIRING_PATH)
    _erase_pairing_code(code_height)
    if pairing["state"] != "connected":
        raise DeskboxError("account_unavailable" if pairing["state"] == "failed" else "signed_out", pairing["detail"])
    if args.json:
        print(json.dumps(pairing))
    else:
        _print_pairing(args, pairing)


@whatsapp_actions.action("down", "Disconnect. The pairing and the history are kept.")
@whatsapp_actions.action("up", "Connect, now and whenever the server starts.")
def connect_or_disconnect(args: Namespace) -> None:
    _print_pairing(args, client_of(args).call("POST", f"/v1/whatsapp/{args.command}"))


@whatsapp_actions.action("logout", "Unlink the phone. The history is kept.")
def logout(args: Namespace) -> None:
    _print_pairing(args, client_of(args).call("DELETE", _PAIRING_PATH))


def _print_pairing(args: Namespace, pairing: dict[str, Any]) -> None:
    if pairing["state"] == "failed":
        raise DeskboxError("account_unavailable", pairing["detail"])
    messages = {
        "connected": f"WhatsApp is connected as {pairing['phone']}.",
        "connecting": "WhatsApp is still connecting. `deskbox accounts` shows how it goes.",
        "pairing": "No phone is linked yet. Run `deskbox whatsapp pair`.",
    }
    output.print_result(args, pairing, output.printable(messages.get(pairing["state"], pairing["detail"])))


def _format_pairing_code(pairing: dict[str, Any]) -> str:
    code = output.printable(f"    {pairing['code']}") if pairing["code"] else _draw_qr_code(pairing["qr_raw"])
    return f"{output.printable(pairing['detail'])}\n{code}"


def _draw_qr_code(content: str) -> str:
    try:
        import segno
    except ImportError:
        message = f"Drawing a QR code needs segno. {install_hint('whatsapp')} Or use --phone, or the dashboard."
        raise DeskboxError("missing_program", message) from None
    drawing = io.StringIO()
    segno.make_qr(content).terminal(drawing, compact=True, border=2)
    lines = drawing.getvalue().splitlines()
    # In a light theme's own colours it would be a negative, which not every phone reads.
    return "\n".join(f"{_WHITE_ON_BLACK}{line}{_RESET_COLOURS}" if sys.stdout.isatty() else line for line in lines)


def _erase_pairing_code(height: int) -> None:
    """Erases a code of `height` lines from the terminal, and the line above it."""
    if height and sys.stdout.isatty():
        print(f"\x1b[{height + 1}F\x1b[J", end="")
