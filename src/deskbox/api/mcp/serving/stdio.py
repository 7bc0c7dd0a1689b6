"""An MCP server on stdio that forwards each request to another MCP server. `deskbox mcp` runs it."""

from collections.abc import Awaitable, Callable
from typing import Any, Protocol, TypeVar

import mcp
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.stdio import stdio_server

from ....base.errors import DeskboxError
from ....base.version import __version__

_Result = TypeVar("_Result")


class Upstream(Protocol):
    async def request(self, send: Callable[[mcp.Client], Awaitable[_Result]]) -> _Result: ...


async def serve(upstream: Upstream) -> None:
    async def forward(send: Callable[[mcp.Client], Awaitable[_Result]]) -> _Result:
        try:
            return await upstream.request(send)
        except DeskboxError as error:
            raise MCPError(types.INTERNAL_ERROR, error.message, {"code": error.code}) from None

    async def call_tool(_: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            return await upstream.request(lambda client: client.call_tool(params.name, params.arguments))
        except DeskboxError as error:
            text = types.TextContent(text=error.message)
            return types.CallToolResult(content=[text], is_error=True, _meta={"deskbox/code": error.code})

    server: Server[Any] = Server(
        "deskbox",
        version=__version__,
        on_call_tool=call_tool,
        on_list_tools=lambda *_: forward(lambda client: client.list_tools()),
        on_list_prompts=lambda *_: forward(lambda client: client.list_prompts()),
        on_get_prompt=lambda _, params: forward(lambda client: client.get_prompt(params.name, params.arguments)),
    )
    async with stdio_server() as (reader, writer):
        await server.run(reader, writer, server.create_initialization_options())
