"""Smyth Docker Commander's five tools. Each returns the JSON encoding of one string."""

import contextlib
import json
import math
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from ...api.mcp.tool import Caller, Tool, ToolResult, error_result, tool
from ...base.errors import DeskboxError
from ...state.spec import Label, Text
from .container import Container, decode_escapes


class Arguments(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, use_attribute_docstrings=True)


class SpawnArguments(Arguments):
    image: Label | None = None


class InputArguments(Arguments):
    model_config = ConfigDict(json_schema_extra={"required": ["ttyInput", "wait_seconds"]})

    tty_input: Text = Field("", alias="ttyInput")
    """No Enter is added. Send an empty string to wait and read."""
    wait_seconds: Any = Field(None, json_schema_extra={"type": "string"})
    """The maximum wait. It returns as soon as the prompt is back."""

    @property
    def seconds(self) -> float | None:
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            return None if math.isnan(seconds := float(self.wait_seconds)) else seconds
        return None


async def _result(outcome: Awaitable[str]) -> ToolResult:
    try:
        return json.dumps(await outcome, ensure_ascii=False)
    except DeskboxError as error:
        return error_result(DeskboxError(error.code, f"Error processing request: {error}"))


def build_tools(container: Container) -> tuple[Tool, ...]:
    async def send(caller: Caller, args: InputArguments, decode: Callable[[str], str]) -> ToolResult:
        text = decode(args.tty_input) if args.tty_input.strip() else ""
        return await _result(container.send(caller.principal, text, args.seconds))

    @tool("SpawnContainer", read_only=False)
    async def spawn_container(caller: Caller, args: SpawnArguments) -> ToolResult:
        """Start the container, with a shell in a terminal that a person can share. There is one at a time."""
        try:
            remark = await container.spawn(caller.principal, args.image)
        except DeskboxError as error:
            return error_result(DeskboxError(error.code, json.dumps(f"Error spawning container: {error}")))
        return json.dumps(f"Container spawned successfully {remark}".strip(), ensure_ascii=False)

    @tool("SendTTYInput", read_only=False, open_world=True)
    async def send_input(caller: Caller, args: InputArguments) -> ToolResult:
        r"""Type in the container's terminal and return its buffer. Write \r for Enter."""
        return await send(caller, args, lambda text: text.replace("\\r", "\r"))

    @tool("SendTTYInputWithEscapeSequences", read_only=False, open_world=True)
    async def send_escaped_input(caller: Caller, args: InputArguments) -> ToolResult:
        r"""As SendTTYInput, with escapes decoded: \r, \n, \t, \x03 for Ctrl+C, \033[A or \u001b[A for Up, and \\."""
        return await send(caller, args, decode_escapes)

    @tool("GetScreenContent", read_only=True)
    async def get_screen_content(caller: Caller, args: Arguments) -> ToolResult:
        """Return the terminal's buffer: its newest output, with colour codes."""
        return await _result(container.buffer(caller.principal))

    @tool("StopAndDestroyContainer", read_only=False)
    async def destroy_container(caller: Caller, args: Arguments) -> ToolResult:
        """Stop the container and delete its files."""
        return await _result(container.destroy(caller.principal))

    return spawn_container, send_input, send_escaped_input, get_screen_content, destroy_container
