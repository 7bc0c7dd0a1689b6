"""Agent Sandbox's two MCP tool sets."""

import dataclasses

from mcp import types

from ...base.errors import DeskboxError
from . import android_tools, box_tools
from .outlook.tools import TOOLS as OUTLOOK_TOOLS
from .tool_conventions import json_error
from .web_chats.tools import TOOLS as WEB_CHAT_TOOLS
from .whatsapp.tools import TOOLS as WHATSAPP_TOOLS

TOOL_SETS = {
    "agent-sandbox": tuple(
        dataclasses.replace(tool, format_error=json_error)
        for tool in (*box_tools.TOOLS, *OUTLOOK_TOOLS, *WEB_CHAT_TOOLS, *android_tools.TOOLS)
    ),
    "whatsapp-mcp": WHATSAPP_TOOLS,
}


def unknown_tool_result(name: str) -> types.CallToolResult:
    return json_error(DeskboxError("not_found", f"Unknown tool: {name}"))
