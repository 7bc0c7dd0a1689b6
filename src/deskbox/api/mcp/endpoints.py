"""Which URLs speak MCP, over which transport, and with which tools. The rest of MCP is loaded at its first use."""

import asyncio
import contextlib
import functools
import re
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Literal, NamedTuple

from starlette.types import ASGIApp, Receive, Scope, Send

from ...accounts.accounts import Accounts
from ...base.lazy import load
from ...compat.smyth.container import Container
from ...manager.manager import Boxes
from .sessions import SESSION_ID

if TYPE_CHECKING:
    from .transports import Transports

SSE_MESSAGES = "/messages"
AGENT_SANDBOX = "agent-sandbox"

_BOUND = re.compile(r"/v1/boxes/(?P<box>[^/]+)/(?P<transport>mcp|sse)")
# Each one's server name is also its set of tools.
_OTHERS = {"/mcp/sse": AGENT_SANDBOX, "/whatsapp-mcp/sse": "whatsapp-mcp", "/gmessages/mcp/sse": "openmessage"}
_PROTOCOL_VERSION = b"mcp-protocol-version"


class Endpoint(NamedTuple):
    transport: Literal["streamable", "sse", "sse-message"]
    box: str | None = None
    default_sets: str = ""
    server_name: str = "deskbox"


class Endpoints:
    def __init__(self, boxes: Boxes, container: Container, accounts: Accounts) -> None:
        self._parts, self._mcp_path = (boxes, container, accounts), boxes.settings.mcp_path
        self._wanted = asyncio.Event()
        self._transports: asyncio.Future[Transports] = asyncio.get_running_loop().create_future()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        keeper = asyncio.create_task(self._keep_transports())
        try:
            yield
        finally:
            keeper.cancel()
            await asyncio.wait([keeper])

    def match(self, scope: Scope) -> ASGIApp | None:
        endpoint = self._endpoint(scope) if scope["principal"] is not None and scope["type"] == "http" else None
        return functools.partial(self._serve, endpoint) if endpoint else None

    def _endpoint(self, scope: Scope) -> Endpoint | None:
        path, box = scope["route_path"], None
        if path in _OTHERS and path != self._mcp_path and scope["method"] == "GET":
            return Endpoint("sse", default_sets=_OTHERS[path], server_name=_OTHERS[path])
        if bound := _BOUND.fullmatch(path):
            box, is_sse = bound["box"], bound["transport"] == "sse"
        elif path in (self._mcp_path, "/v1/mcp", "/sse"):
            is_sse = path == "/sse" and path != self._mcp_path
        else:
            return Endpoint("sse-message") if path in (SSE_MESSAGES, f"/mcp{SSE_MESSAGES}") else None
        # Clients of the newer transport always send one of these with a GET.
        is_bare = not any(name in (SESSION_ID, _PROTOCOL_VERSION) for name, _ in scope["headers"])
        if scope["method"] == "GET" and (is_sse or is_bare):
            return Endpoint("sse", box, "" if is_sse or box else "smyth")
        return None if is_sse else Endpoint("streamable", box)

    async def _serve(self, endpoint: Endpoint, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._transports.done():
            self._wanted.set()
            await asyncio.wait([self._transports])
        await self._transports.result().serve(endpoint, scope, receive, send)

    async def _keep_transports(self) -> None:
        """The SDK's sessions live in the task that started them, so that cannot be a request's."""
        await self._wanted.wait()
        try:
            transports = (await load(".transports", __package__)).Transports(*self._parts)
        except Exception as error:
            self._transports.set_exception(error)
            return
        async with transports.running():
            self._transports.set_result(transports)
            await asyncio.Event().wait()
