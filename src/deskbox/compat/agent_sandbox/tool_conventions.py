"""The conventions of Agent Sandbox's MCP tools: lenient arguments, and one JSON object as the result or error."""

import json

from mcp import types
from pydantic import BaseModel, ConfigDict

from ...api.mcp.tool import INVALID_ARGUMENTS, error_result
from ...base.errors import DeskboxError


class Arguments(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


def json_error(error: DeskboxError) -> types.CallToolResult:
    if error.message.startswith(INVALID_ARGUMENTS):
        problems = error.message.removeprefix(INVALID_ARGUMENTS)
        return error_result(DeskboxError(error.code, f"Input validation error: {problems}"))
    return error_result(DeskboxError(error.code, json.dumps({"error": error.message})))
