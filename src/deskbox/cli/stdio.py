"""mcp: a server on stdio that hands every request to the real server's endpoint for one box."""

import contextlib
import dataclasses
import os
from argparse import Namespace
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar
from urllib.parse import urlencode

import anyio
import httpx2
import mcp
from mcp import MCPError, types
from mcp.client.streamable_http import streamable_http_client
from mcp.server import Server
from mcp.server.stdio import stdio_server

from .. import __version__, workspace
from ..client.detached import ensure_server
from ..client.http import Client, box_path
from ..errors import DeskboxError
from ..home import Home, socket_address
from ..settings import OPTIONS, load
from .project import Project, check_box

# The revision without sessions, so that the real server can restart between two calls.
_UPSTREAM_REVISION = "2026-07-28"

_Result = TypeVar("_Result")


class Upstream:
    def __init__(self, args: Namespace) -> None:
        settings = load({"home": args.home, "root": args.root})
        if args.root is None and not os.environ.get(OPTIONS["root"].variable, "").strip():
            settings = dataclasses.replace(settings, root=None)  # config.toml's is the default box's, not a project's
        self._home = Home(settings.home)
        self._rest = Client.from_environment(self._home)
        if self._rest.remote_url and not args.box:
            raise DeskboxError("invalid_request", "A server at DESKBOX_URL cannot mount this folder. Pass --box.")
        self._project = None if args.box else Project(settings)
        self._box: str = self._project.box if self._project else args.box
        self._query = urlencode({"tools": args.tools})
        self._prepared = False

    def prepare(self) -> None:
        """Brings back whatever is missing: the server, or the project's box."""
        if self._prepared:
            with contextlib.suppress(DeskboxError):
                check_box(self._rest, self._box)
                return
        if not self._rest.remote_url:
            ensure_server(self._home, workspace.search_path_without(self._project.mounted if self._project else None))
        if self._project:
            self._box = self._project.ensure_box(self._rest)
        check_box(self._rest, self._box)
        self._prepared = True

    async def ask(self, question: Callable[[mcp.Client], Awaitable[_Result]]) -> _Result:
        """A call is sent once: after a broken connection nobody knows whether it ran."""
        await anyio.to_thread.run_sync(self.prepare)
        url = f"{self._rest.remote_url or 'http://localhost'}{box_path(self._box, '/mcp')}?{self._query}"
        headers = {"Authorization": f"Bearer {token}"} if (token := self._rest.token("agent")) else {}
        try:
            with socket_address(self._home.api_socket) as address:
                transport = None if self._rest.remote_url else httpx2.AsyncHTTPTransport(uds=address, verify=False)
                async with (
                    httpx2.AsyncClient(transport=transport, headers=headers, timeout=None) as http,
                    mcp.Client(
                        streamable_http_client(url, http_client=http, max_sse_event_size=None),
                        mode=_UPSTREAM_REVISION,
                        validate_tool_results=False,
                        cache=None,
                    ) as client,
                ):
                    return await question(client)
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            if isinstance(error, MCPError) and error.code != types.CONNECTION_CLOSED:
                raise error from None
            message = "The connection to the Deskbox server broke, so this may or may not have been done. Check first."
            raise DeskboxError("outcome_unknown", message) from error


def run(args: Namespace) -> None:
    upstream = Upstream(args)
    upstream.prepare()
    anyio.run(_serve, upstream)


async def _serve(upstream: Upstream) -> None:
    async def relayed(question: Callable[[mcp.Client], Awaitable[_Result]]) -> _Result:
        try:
            return await upstream.ask(question)
        except DeskboxError as error:
            raise MCPError(types.INTERNAL_ERROR, error.message, {"code": error.code}) from None

    async def call_tool(_: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            return await upstream.ask(lambda client: client.call_tool(params.name, params.arguments))
        except DeskboxError as error:
            text = types.TextContent(text=error.message)
            return types.CallToolResult(content=[text], is_error=True, _meta={"deskbox/code": error.code})

    server: Server[Any] = Server(
        "deskbox",
        version=__version__,
        on_call_tool=call_tool,
        on_list_tools=lambda *_: relayed(lambda client: client.list_tools()),
        on_list_prompts=lambda *_: relayed(lambda client: client.list_prompts()),
        on_get_prompt=lambda _, params: relayed(lambda client: client.get_prompt(params.name, params.arguments)),
    )
    async with stdio_server() as (reader, writer):
        await server.run(reader, writer, server.create_initialization_options())
