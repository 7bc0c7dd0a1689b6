"""Smyth Docker Commander's five tools. Each answers with the JSON encoding of one string."""

import contextlib
import json
import math
from collections.abc import Awaitable, Callable
from typing import Any

from mcp import types
from pydantic import BaseModel, ConfigDict, Field

from ...api.mcp.tool import Caller, answer, failure, tool
from ...base.errors import DeskboxError
from ...state.spec import Label, Text
from . import container


class Arguments(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, use_attribute_docstrings=True)


class SpawnArguments(Arguments):
    image: Label | None = None


def _both_required(schema: dict[str, Any]) -> None:
    schema["required"] = ["ttyInput", "wait_seconds"]


class InputArguments(Arguments):
    model_config = ConfigDict(json_schema_extra=_both_required)

    tty_input: Text = Field("", alias="ttyInput")
    """No Enter is added. Send an empty string to wait and read."""
    wait_seconds: Any = Field(None, json_schema_extra={"type": "string"})
    """The longest to wait. It returns as soon as the prompt is back."""

    @property
    def seconds(self) -> float | None:
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            return None if math.isnan(seconds := float(self.wait_seconds)) else seconds
        return None


def _quoted(text: str) -> types.CallToolResult:
    return answer(json.dumps(text, ensure_ascii=False))


async def _smyth_style(work: Awaitable[str]) -> types.CallToolResult:
    try:
        return _quoted(await work)
    except DeskboxError as error:
        return failure(DeskboxError(error.code, f"Error processing request: {error}"))


@tool("SpawnContainer", reads_only=False)
async def spawn_container(caller: Caller, args: SpawnArguments) -> types.CallToolResult:
    """Start the container, with a shell in a terminal that a person can share. There is one at a time."""
    try:
        remark = await caller.container.spawn(caller.agent, args.image)
    except DeskboxError as error:
        return failure(DeskboxError(error.code, json.dumps(f"Error spawning container: {error}")))
    return _quoted(f"Container spawned successfully {remark}".strip())


async def _send(caller: Caller, args: InputArguments, decode: Callable[[str], str]) -> types.CallToolResult:
    text = decode(args.tty_input) if args.tty_input.strip() else ""
    return await _smyth_style(caller.container.send(caller.agent, text, args.seconds))


@tool("SendTTYInput", reads_only=False, open_world=True)
async def send_input(caller: Caller, args: InputArguments) -> types.CallToolResult:
    r"""Type in the container's terminal and return its buffer. Write \r for Enter."""
    return await _send(caller, args, lambda text: text.replace("\\r", "\r"))


@tool("SendTTYInputWithEscapeSequences", reads_only=False, open_world=True)
async def send_escaped_input(caller: Caller, args: InputArguments) -> types.CallToolResult:
    r"""As SendTTYInput, with escapes decoded: \r, \n, \t, \x03 for Ctrl+C, \033[A or \u001b[A for Up, and \\."""
    return await _send(caller, args, container.decode_escapes)


@tool("GetScreenContent", reads_only=True)
async def get_screen_content(caller: Caller, args: Arguments) -> types.CallToolResult:
    """Return the terminal's buffer: its newest output, with colour codes."""

    async def read() -> str:
        terminal = await caller.container.terminal(caller.agent)
        return await container.buffer_of(terminal) if terminal else ""

    return await _smyth_style(read())


@tool("StopAndDestroyContainer", reads_only=False)
async def destroy_container(caller: Caller, args: Arguments) -> types.CallToolResult:
    """End the container and delete its files."""

    async def destroy() -> str:
        await caller.container.destroy(caller.agent)
        return "Container stopped successfully"

    return await _smyth_style(destroy())
