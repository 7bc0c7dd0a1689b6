"""The conventions of Agent Sandbox's clients: lenient arguments, JSON errors, and phone numbers without +."""

import json
import re

from mcp import types
from pydantic import BaseModel, ConfigDict, Field

from ...accounts.recipients import is_phone_number
from ...api.mcp.tool import INVALID_ARGUMENTS, error_result
from ...base.errors import DeskboxError
from ...base.settings import Settings


class Arguments(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class ListArguments(Arguments):
    limit: int = Field(20, ge=1, le=1000)


def json_error(error: DeskboxError) -> types.CallToolResult:
    if error.message.startswith(INVALID_ARGUMENTS):
        problems = error.message.removeprefix(INVALID_ARGUMENTS)
        return error_result(DeskboxError(error.code, f"Input validation error: {problems}"))
    return error_result(DeskboxError(error.code, json.dumps({"error": error.message})))


def normalize_recipient(recipient: str, settings: Settings) -> str:
    """Adds the + that Agent Sandbox's clients leave off a number. It is not for SMS, where that means national."""
    is_bare = re.fullmatch(r"[1-9][\d -]+", recipient.strip()) and is_phone_number(recipient)
    return f"+{recipient.strip()}" if is_bare and not settings.phone_region else recipient
