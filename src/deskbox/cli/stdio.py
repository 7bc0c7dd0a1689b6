"""mcp: a server on stdio that hands every request to the real server's endpoint for one box."""

from argparse import Namespace
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import anyio
import mcp
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.stdio import stdio_server

from ..base.errors import DeskboxError
from ..base.version import __version__
from .upstream import Upstream

_Result = TypeVar("_Result")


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
