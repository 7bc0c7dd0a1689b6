"""token and shutdown."""

import time
from argparse import Namespace
from urllib.parse import quote

from ..base.errors import DeskboxError
from . import show
from .session import client_of, home_of

_SHUTDOWN_TIMEOUT = 120


def create_token(args: Namespace) -> None:
    body = {"role": args.role, "box": args.box, "name": args.name, "accounts": args.account}
    made = client_of(args).call("POST", "/v1/tokens", body | {"quota": _quota_flags(args) or None})
    return show.as_json(made) if args.json else print(made["token"])


def quota(args: Namespace) -> None:
    path, given = f"/v1/tokens/{quote(args.id, safe='')}/quota", _quota_flags(args)
    info = client_of(args).call("PUT", path, given) if given or args.default else client_of(args).call("GET", path)
    rows = [[name, str(used), str(info["quota"].get(name, "none"))] for name, used in info["used"].items()]
    return show.as_json(info) if args.json else show.table([["OF", "USED", "QUOTA"], *rows])


def _quota_flags(args: Namespace) -> dict[str, float]:
    return {name: value for name in ("boxes", "memory_mb", "cpus") if (value := getattr(args, name)) is not None}


def list_tokens(args: Namespace) -> None:
    listing = client_of(args).call("GET", "/v1/tokens")
    rows = [[token["id"], token["role"], token["box_id"] or "", token["name"]] for token in listing["tokens"]]
    return show.as_json(listing) if args.json else show.table([["ID", "ROLE", "BOX", "NAME"], *rows])


def revoke_token(args: Namespace) -> None:
    client_of(args).call("DELETE", f"/v1/tokens/{quote(args.id, safe='')}")
    return show.as_json({"id": args.id, "revoked": True}) if args.json else print(f"{args.id} is revoked")


def shut_down(args: Namespace) -> None:
    client = client_of(args)
    client.call("POST", "/v1/server/shutdown")
    deadline = time.monotonic() + _SHUTDOWN_TIMEOUT
    while not client.remote_url and home_of(args).is_claimed():
        if time.monotonic() > deadline:
            raise DeskboxError("timeout", "The server is still stopping its boxes. See its log.")
        time.sleep(0.02)
    print("the server is shutting down" if client.remote_url else "the server has ended")
