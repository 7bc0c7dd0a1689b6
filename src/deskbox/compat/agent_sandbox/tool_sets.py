"""Agent Sandbox's two MCP tool sets."""

import dataclasses

from mcp import types

from ...base.errors import DeskboxError
from . import android, box_tools, outlook, web_chats, whatsapp
from .conventions import json_error

TOOL_SETS = {
    "agent-sandbox": tuple(
        dataclasses.replace(tool, format_error=json_error)
        for tool in (*box_tools.TOOLS, *outlook.TOOLS, *web_chats.TOOLS, *android.TOOLS)
    ),
    "whatsapp-mcp": whatsapp.TOOLS,
}


def unknown_tool_result(name: str) -> types.CallToolResult:
    return json_error(DeskboxError("not_found", f"Unknown tool: {name}"))
