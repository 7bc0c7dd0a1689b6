"""Which URLs speak MCP, over which transport, and with which tools. The rest of MCP is loaded on first use."""

import asyncio
import contextlib
import functools
import re
from collections.abc import AsyncIterator, Mapping
from typing import Literal, NamedTuple, Protocol

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from ....auth.tokens import Tokens
from ....base.errors import DeskboxError
from ....base.lazy import Lazy
from ....base.settings import Settings
from ...http.errors import json_rpc_error_response
from ...http.guard import Guard

SESSION_ID = b"mcp-session-id"
SSE_MESSAGES = "/messages"
"""Where a client of the legacy SSE transport posts its messages."""
_BOX_ENDPOINT = re.compile(r"/v1/boxes/(?P<box>[^/]+)/(?P<transport>mcp|sse)")
_PROTOCOL_VERSION = b"mcp-protocol-version"


class Endpoint(NamedTuple):
    transport: Literal["streamable", "sse", "sse-message"]
    box: str | None = None
    default_sets: str = ""
    server_name: str = "deskbox"


class EndpointServer(Protocol):
    """What serves the endpoints. It needs the MCP SDK, which is slow to import."""

    def running(self) -> contextlib.AbstractAsyncContextManager[None]: ...

    async def serve(self, endpoint: Endpoint, scope: Scope, receive: Receive, send: Send) -> None: ...


class Endpoints:
    """Routes MCP requests.

    `aliases` are further endpoints, by path. A client that opens the legacy SSE transport at the path of the
    streamable one gets the tool sets in `legacy_client_sets`.
    """

    def __init__(
        self, mcp_path: str, server: Lazy[EndpointServer], aliases: Mapping[str, Endpoint], legacy_client_sets: str
    ) -> None:
        self._mcp_path = mcp_path
        self._lazy_server = server
        self._aliases = {SSE_MESSAGES: Endpoint("sse-message"), **aliases}
        self._legacy_client_sets = legacy_client_sets
        self._is_needed = asyncio.Event()
        self._server: asyncio.Future[EndpointServer] = asyncio.get_running_loop().create_future()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        task = asyncio.create_task(self._run_server())
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])

    def match(self, scope: Scope) -> ASGIApp | None:
        """Returns the application for this request, or None if it is not for MCP."""
        endpoint = self._endpoint(scope) if scope["principal"] is not None and scope["type"] == "http" else None
        return functools.partial(self._serve, endpoint) if endpoint else None

    def _endpoint(self, scope: Scope) -> Endpoint | None:
        path, box = scope["route_path"], None
        if match := _BOX_ENDPOINT.fullmatch(path):
            box, is_sse = match["box"], match["transport"] == "sse"
        elif path in (self._mcp_path, "/v1/mcp", "/sse"):
            is_sse = path == "/sse" and path != self._mcp_path
        else:
            alias = self._aliases.get(path)
            return alias if alias and (alias.transport != "sse" or scope["method"] == "GET") else None
        # Clients of the streamable transport always send one of these headers with a GET.
        is_legacy_client = not any(name in (SESSION_ID, _PROTOCOL_VERSION) for name, _ in scope["headers"])
        if scope["method"] == "GET" and (is_sse or is_legacy_client):
            return Endpoint("sse", box, "" if is_sse or box else self._legacy_client_sets)
        return None if is_sse else Endpoint("streamable", box)

    async def _serve(self, endpoint: Endpoint, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._server.done():
            self._is_needed.set()
            await asyncio.wait([self._server])
        await self._server.result().serve(endpoint, scope, receive, send)

    async def _run_server(self) -> None:
        """Runs the server once it is needed. The SDK's sessions live in this task, so it cannot be a request's."""
        await self._is_needed.wait()
        try:
            server = await self._lazy_server.get()
        except Exception as error:
            self._server.set_exception(error)
            return
        async with server.running():
            self._server.set_result(server)
            await asyncio.Event().wait()


class McpAwareGuard(Guard):
    """The guard in front of MCP and REST. It refuses a message to an MCP endpoint in words that reach the model."""

    def __init__(self, app: ASGIApp, settings: Settings, tokens: Tokens, endpoints: Endpoints) -> None:
        super().__init__(app, settings, tokens)
        self._endpoints = endpoints

    def reject(self, error: DeskboxError, scope: Scope) -> Response:
        if error.code == "too_large" and self._endpoints.match(scope):
            return json_rpc_error_response(error)
        return super().reject(error, scope)
