"""Posting one MCP request to the server, in the revision without sessions."""

import base64
import contextlib
import errno
import json
from collections.abc import Iterator
from typing import Any

from ...base.errors import DeskboxError
from ...client.rest import RestClient, error_from_response
from ...guest.shared.mcp_relay import BROKEN_CONNECTION, STATELESS_REVISION, Exchange, encode


class NotRunError(DeskboxError):
    """The request reached no box, so it is safe to send again."""


def post(rest: RestClient, path: str, exchange: Exchange) -> Iterator[dict[str, Any]]:
    """Yields the notifications about a request, and then its response."""
    headers = _routing_headers(exchange.request)
    try:
        connection = rest.connect()
    except DeskboxError as error:
        raise NotRunError(error.code, error.message) from None
    try:
        exchange.use(connection)
        with rest.exchange(connection, "POST", rest.target(path), headers, encode(exchange.request)) as response:
            if response.headers.get("content-type", "").startswith("text/event-stream"):
                yield from (json.loads(line[5:]) for line in response if line.startswith(b"data:"))
            else:
                yield _parse(response.status, response.read())
    except OSError as error:
        # A Unix socket is reset only if its peer has left data unread, as a server does that is being killed.
        if error.errno == errno.ECONNRESET and not rest.remote_url:
            raise NotRunError("server_unavailable", "The server ended before it read the request. Try again.") from None
        raise DeskboxError("outcome_unknown", BROKEN_CONNECTION) from None
    finally:
        connection.close()


def _routing_headers(request: dict[str, Any]) -> dict[str, str]:
    headers = {
        "Accept": "application/json, text/event-stream",
        "Content-Type": "application/json",
        "MCP-Protocol-Version": STATELESS_REVISION,
        "Mcp-Method": _header_value(request["method"]),
    }
    name = request["params"].get("name")
    return headers | {"Mcp-Name": _header_value(name)} if isinstance(name, str) else headers


def _header_value(text: str) -> str:
    if text.isascii() and text.isprintable() and text == text.strip():
        return text
    return f"=?base64?{base64.b64encode(text.encode(errors='replace')).decode()}?="


def _parse(status: int, body: bytes) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        message = json.loads(body)
        if isinstance(message, dict) and "jsonrpc" in message and status != 413:
            return message
    error = error_from_response(status, body)
    if error.code == "box_not_found":
        raise NotRunError(error.code, error.message)
    if error.code == "server_unavailable":  # a proxy's response, which does not say whether the call ran
        raise DeskboxError("outcome_unknown", BROKEN_CONNECTION)
    raise error
