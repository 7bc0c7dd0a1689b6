"""A proxy for the Chrome DevTools Protocol."""

import contextlib
import json
from urllib.parse import quote

from fastapi import APIRouter, Request, WebSocket, WebSocketDisconnect
from starlette.responses import PlainTextResponse, Response
from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from ....abilities.browser import cdp
from ....abilities.browser.session import Browser
from ....base import json_limits
from ....base.errors import DeskboxError
from ....box.audit import record_raw_input
from ...http.errors import error_response
from ...routing.context import base_url_of, box_of, first_completed, principal_of
from ...routing.streaming import SANDBOX_HEADERS

per_box = APIRouter(tags=["browser"])


@per_box.put("/cdp/json/{rest:path}", include_in_schema=False)
@per_box.get("/cdp/json/{rest:path}", response_class=Response)
@per_box.get("/cdp/json", include_in_schema=False)
@per_box.get("/cdp", include_in_schema=False)
async def document(request: Request) -> Response:
    """Get one of Chromium's JSON listings, such as `version` or `list`, with its URLs pointing at this server."""
    box, rest = box_of(request), request.path_params.get("rest", "list")
    if rest.startswith(("new", "close", "activate")):
        box.control.require(principal_of(request))
        await record_raw_input(box, principal_of(request), "browser", action="cdp")
    browser, query = await Browser.of(box), request.scope["query_string"].decode("latin-1")
    query = f"?{query}" if query else ""
    base = "ws" + base_url_of(request).removeprefix("http")
    base += f"/v1/boxes/{box.record.id}" if "box" in request.path_params else ""
    status, content = await cdp.fetch_json(browser, request.method, f"/json/{quote(rest)}{query}", base)
    if status == 200 and rest.startswith("activate/"):
        await browser.follow(rest.removeprefix("activate/"))
    if isinstance(content, str):
        return PlainTextResponse(content.encode(errors="replace"), status, SANDBOX_HEADERS)
    return Response(json.dumps(content), status, SANDBOX_HEADERS, "application/json")


@per_box.websocket("/devtools/{rest:path}")
@per_box.websocket("/cdp/devtools/{rest:path}")
async def relay_websocket(socket: WebSocket, rest: str) -> None:
    async with contextlib.AsyncExitStack() as stack:
        try:
            browser = await Browser.of(box_of(socket))
            upstream = await stack.enter_async_context(cdp.open_socket(browser, f"/devtools/{rest}"))
        except DeskboxError as error:
            return await socket.send_denial_response(error_response(error))
        await socket.accept()
        with contextlib.suppress(WebSocketDisconnect, ConnectionClosed):
            await first_completed(_relay_commands(socket, upstream, browser), _relay_events(socket, upstream))
        with contextlib.suppress(WebSocketDisconnect, RuntimeError):  # the client has gone already
            await socket.close()
    return None


async def _relay_commands(socket: WebSocket, upstream: ClientConnection, browser: Browser) -> None:
    while (message := await socket.receive())["type"] == "websocket.receive":
        command = message.get("text") or (message.get("bytes") or b"").decode(errors="replace")
        try:
            browser.box.control.require(principal_of(socket))
            await record_raw_input(browser.box, principal_of(socket), "browser", action="cdp")
        except DeskboxError as error:
            with contextlib.suppress(DeskboxError, ValueError, AttributeError, RecursionError):
                json_limits.check_request(command)
                ids = {name: value for name, value in json.loads(command).items() if name in ("id", "sessionId")}
                await socket.send_json({**ids, "error": {"code": -32000, "message": error.message}})
        else:
            await upstream.send(command)


async def _relay_events(socket: WebSocket, upstream: ClientConnection) -> None:
    async for message in upstream:
        await (socket.send_text(message) if isinstance(message, str) else socket.send_bytes(message))
