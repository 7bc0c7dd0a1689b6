"""The handlers of MCP's requests, which every transport shares."""

import logging
from collections.abc import Callable
from typing import Any

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext

from ....base.errors import DeskboxError
from ....base.version import __version__
from ...http.errors import INTERNAL_ERROR
from ..progress import ReportProgress
from ..prompt import PROMPTS
from ..tool import Caller, UnknownToolHandler, error_result
from .event_stream import EVENT_STREAM

Context = ServerRequestContext[Any]

log = logging.getLogger("deskbox")


def build_server(
    caller_of: Callable[[Context], Caller],
    name: str = "deskbox",
    on_unknown_tool: UnknownToolHandler | None = None,
    *,
    has_prompts: bool = True,
    instructions: str | None = None,
) -> Server[Any]:
    async def list_tools(context: Context, _: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[tool.definition for tool in caller_of(context).tools.values()])

    async def call_tool(context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        caller = caller_of(context)
        if params.name not in caller.tools:
            if on_unknown_tool:
                return on_unknown_tool(params.name)
            raise MCPError(types.INVALID_PARAMS, f"unknown tool {params.name!r}; there are: {', '.join(caller.tools)}")
        try:
            return await caller.tools[params.name].call(caller, params.arguments or {}, _progress_reporter(context))
        except Exception:
            log.exception("The tool %s failed.", params.name)
            return error_result(DeskboxError("internal", INTERNAL_ERROR))

    async def list_prompts(*_: object) -> types.ListPromptsResult:
        return types.ListPromptsResult(prompts=[definition for definition, _ in PROMPTS.values()])

    async def get_prompt(context: Context, params: types.GetPromptRequestParams) -> types.GetPromptResult:
        if params.name not in PROMPTS:
            raise MCPError(types.INVALID_PARAMS, f"unknown prompt {params.name!r}; there is: {', '.join(PROMPTS)}")
        try:
            return await PROMPTS[params.name][1](caller_of(context), params.arguments or {})
        except DeskboxError as error:
            raise MCPError(types.INTERNAL_ERROR, error.message, {"code": error.code}) from None

    server: Server[Any] = Server(
        name,
        version=__version__,
        instructions=instructions,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_list_prompts=list_prompts if has_prompts else None,
        on_get_prompt=get_prompt if has_prompts else None,
        get_tool_input_schema=lambda _: None,  # no argument travels in a header, so the SDK has none to compare
    )
    server.middleware.clear()  # tracing, which nothing here collects
    return server


def _progress_reporter(context: Context) -> ReportProgress | None:
    token = (context.meta or {}).get("progress_token")
    if token is None:
        return None
    stream = context.request.scope.get(EVENT_STREAM) if context.request else None

    async def report(progress: float, message: str) -> None:
        if stream:  # the SDK takes this response for plain JSON, and would drop a notification
            params = {"progressToken": token, "progress": progress, "message": message}
            await stream.notify({"jsonrpc": "2.0", "method": "notifications/progress", "params": params})
        else:
            await context.session.report_progress(progress, message=message)

    return report
