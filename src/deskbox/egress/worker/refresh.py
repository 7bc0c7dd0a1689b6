"""Hands a box's request to refresh a sign-in to the server, which has the refresh token."""

import asyncio
import contextlib
import json
from pathlib import Path
from urllib.parse import parse_qsl

from ...base import rpc
from ...base.home import connect_to
from ..secrets import Secret

MAX_BODY_BYTES = 16 << 10
_TIMEOUT = 90
_NO_SERVER = {
    "error": "temporarily_unavailable",
    "error_description": "The Deskbox server, which refreshes this sign-in, does not answer. Start it, and try again.",
}


async def answer(secret: Secret, body: bytes, user_agent: str) -> tuple[int, rpc.Fields] | None:
    """Returns the status and JSON for the box, or None if the request is not about this sign-in."""
    rules, is_json = secret.sign_in, body.lstrip().startswith(b"{")
    try:
        fields = json.loads(body) if is_json else dict(parse_qsl(body.decode()))
    except (ValueError, RecursionError):
        return None
    if not (rules and fields.get("grant_type") == "refresh_token"):
        return None
    if secret.placeholder not in str(fields.get("refresh_token")):
        return None
    # Other fields, such as a scope or an audience, would let one box change the token that all of them use.
    client = {name: fields[name] for name in ("client_id", "client_secret") if isinstance(fields.get(name), str)}
    request = {"placeholder": secret.placeholder, "box_id": rules.box_id, "client": client}
    with contextlib.suppress(OSError, EOFError):
        async with asyncio.timeout(_TIMEOUT):
            reader, writer = await asyncio.open_unix_connection(sock=connect_to(Path(rules.socket)))
            with contextlib.closing(writer):
                writer.write(rpc.encode(request | {"is_json": is_json, "user_agent": user_agent}))
                reply, _ = await rpc.read(reader)
                return reply["status"], reply["body"]
    return 503, _NO_SERVER
