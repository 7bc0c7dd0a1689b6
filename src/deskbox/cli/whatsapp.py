"""whatsapp pair, up, down and logout."""

import io
import json
import sys
import time
from argparse import Namespace
from typing import Any

from ..base.errors import DeskboxError
from . import show
from .session import client_of

_PAIRING = "/v1/whatsapp/pairing"
_LOOK_EVERY = 0.3
_WHITE_ON_BLACK, _PLAIN = "\x1b[97;40m", "\x1b[0m"


def pair(args: Namespace) -> int:
    """Shows each code as it comes. The server ends the wait, after ten minutes at most."""
    client, shown, lines = client_of(args), None, 0
    pairing = client.call("POST", _PAIRING, {"phone": args.phone, "again": args.again})
    while pairing["state"] in ("connecting", "pairing"):
        if (code := pairing["code"] or pairing["qr_raw"]) and code != shown:
            text, shown = json.dumps(pairing) if args.json else _invitation(pairing), code
            _erase(lines)
            print(text, flush=True)
            lines = 0 if args.json else text.count("\n")
        time.sleep(_LOOK_EVERY)
        pairing = client.call("GET", _PAIRING)
    _erase(lines)
    if args.json and pairing["state"] == "connected":
        print(json.dumps(pairing))
        return 0
    if pairing["state"] != "connected":
        raise DeskboxError("account_unavailable" if pairing["state"] == "failed" else "signed_out", pairing["detail"])
    return _report(args, pairing)


def up(args: Namespace) -> int:
    return _report(args, client_of(args).call("POST", "/v1/whatsapp/up"))


def down(args: Namespace) -> int:
    return _report(args, client_of(args).call("POST", "/v1/whatsapp/down"))


def logout(args: Namespace) -> int:
    return _report(args, client_of(args).call("DELETE", _PAIRING))


def _report(args: Namespace, pairing: dict[str, Any]) -> int:
    if pairing["state"] == "failed":
        raise DeskboxError("account_unavailable", pairing["detail"])
    words = {
        "connected": f"WhatsApp is connected as {pairing['phone']}.",
        "connecting": "WhatsApp is still connecting. `deskbox accounts` shows how it goes.",
        "pairing": "No phone is linked yet. Run `deskbox whatsapp pair`.",
    }
    show.as_json(pairing) if args.json else print(show.printable(words.get(pairing["state"], pairing["detail"])))
    return 0


def _invitation(pairing: dict[str, Any]) -> str:
    code = show.printable(f"    {pairing['code']}") if pairing["code"] else _drawn(pairing["qr_raw"])
    return f"{show.printable(pairing['detail'])}\n{code}"


def _drawn(raw: str) -> str:
    try:
        import segno
    except ImportError:
        message = "Drawing a QR code needs `pip install segno`. Or pair with --phone, or in the dashboard."
        raise DeskboxError("missing_program", message) from None
    drawing = io.StringIO()
    segno.make_qr(raw).terminal(drawing, compact=True, border=2)
    lines = drawing.getvalue().splitlines()
    # In a light theme's own colours it would be a negative, which not every phone reads.
    return "\n".join(f"{_WHITE_ON_BLACK}{line}{_PLAIN}" if sys.stdout.isatty() else line for line in lines)


def _erase(lines: int) -> None:
    """The code and the line above it."""
    if lines and sys.stdout.isatty():
        print(f"\x1b[{lines + 1}F\x1b[J", end="")
