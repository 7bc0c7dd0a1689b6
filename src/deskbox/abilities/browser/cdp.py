"""Chromium's debugging endpoints, for clients that speak CDP themselves."""

import asyncio
import contextlib
import json
import re
import socket
from collections.abc import AsyncIterator
from typing import Any

import h11
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import WebSocketException

from ...base import json_limits
from ...base.errors import DeskboxError
from ...base.rpc import Fields
from ...egress.streams import relay
from .. import tunnels
from .session import Browser

MAX_MESSAGE_SIZE = 128 << 20

_MAX_DOCUMENT_SIZE = 8 << 20
_TIMEOUT = 30
_SOCKET_OPTIONS: Fields = {"max_size": MAX_MESSAGE_SIZE, "max_queue": 2, "compression": None, "ping_interval": None}
_SOCKET_PATH = re.compile(r"/devtools/(browser|page)/[\w-]{1,64}")


async def fetch_json(browser: Browser, method: str, target: str, socket_base: str) -> tuple[int, Any]:
    """Returns the status and content of a /json path, with `socket_base` in place of the browser's own address."""
    reader, writer = await tunnels.connect(browser.box, int((await browser.process()).facts["port"]))
    http, status, body = h11.Connection(h11.CLIENT), 0, b""
    try:
        async with browser.box.run_clock.timeout(_TIMEOUT):
            writer.write(http.send(h11.Request(method=method, target=target, headers=[("Host", "localhost")])))
            while not isinstance(event := http.next_event(), h11.EndOfMessage) and len(body) <= _MAX_DOCUMENT_SIZE:
                if event is h11.NEED_DATA:
                    http.receive_data(await reader.read(1 << 16))
                status = event.status_code if isinstance(event, h11.Response) else status
                body += event.data if isinstance(event, h11.Data) else b""
    except (OSError, h11.ProtocolError) as error:
        message = f"The browser did not answer ({type(error).__name__}). Try again."
        raise DeskboxError("browser_failed", message) from None
    finally:
        writer.close()
    status = status if status in (200, 400, 404, 405) else 502
    if not json_limits.is_within(body, json_limits.MAX_GUEST_VALUES):
        raise DeskboxError("browser_failed", "The browser's answer is too large. Close some tabs, or restart it.")
    try:
        content = json.loads(body, parse_constant=lambda _: None)
    except (ValueError, RecursionError):
        return status, body[:1000].decode(errors="replace")
    for entry in content if isinstance(content, list) else [content]:
        if isinstance(entry, dict):
            entry.pop("devtoolsFrontendUrl", None)  # a page that the box would serve from our origin
            # Made anew, as a client sends its token to whatever this says.
            if path := _SOCKET_PATH.search(str(entry.pop("webSocketDebuggerUrl", ""))):
                entry["webSocketDebuggerUrl"] = socket_base + path[0]
    return status, content


@contextlib.asynccontextmanager
async def open_socket(browser: Browser, path: str) -> AsyncIterator[ClientConnection]:
    """Opens a CDP WebSocket to a target. `/devtools/browser`, with any id or none, is the browser that runs now."""
    facts = (await browser.process()).facts
    path = facts["path"] if path.startswith("/devtools/browser") else path
    if not _SOCKET_PATH.fullmatch(path):
        raise DeskboxError("not_found", "No such target. /cdp/json/list has their URLs.")
    tunnel, (ours, theirs) = await tunnels.connect(browser.box, int(facts["port"])), socket.socketpair()
    local = await asyncio.open_unix_connection(sock=theirs)
    relay_task = asyncio.create_task(relay(local, tunnel))
    relay_task.add_done_callback(lambda _: local[1].close())
    relay_task.add_done_callback(lambda _: relay_task.cancelled() or relay_task.exception())
    try:
        try:
            upstream = await connect(f"ws://localhost{path}", sock=ours, close_timeout=1, **_SOCKET_OPTIONS)
        except (OSError, ValueError, WebSocketException):
            raise DeskboxError("not_found", "The browser has no such target. /cdp/json/list has their URLs.") from None
        async with upstream:
            browser.had_other_client = True
            with browser.box.in_use():
                yield upstream
    finally:
        browser.had_other_client = True
        relay_task.cancel()
        ours.close()
