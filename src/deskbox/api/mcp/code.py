"""The MCP tools for the code interpreter."""

import asyncio
from typing import Literal

from mcp import types
from pydantic import Field

from ...abilities.budget import Budget
from ...abilities.code.interpreter import Interpreter
from ...abilities.code.models import Cell, CodeError, ContextId, Execution, Language, Result
from ...abilities.readable import rendering
from ...base.errors import DeskboxError
from ...state.spec import MAX_DURATION_SECONDS, SystemText, Text
from .shell import DEFAULT_TIMEOUT
from .tool import Caller, InBox, tool, with_note

_MAX_IMAGES = 8
# Counted in base64. Models reject a larger image, and one whose content does not match its media type.
_MAX_IMAGE_CHARS = 5_000_000
_SIGNATURES = {"image/png": "iVBORw0KGg", "image/jpeg": "/9j/"}


class RunArguments(InBox):
    code: Text
    language: Language | None = None
    """Default: python."""
    context: ContextId | None = None
    """One from ManageCode. Default: the language's own."""
    timeout_seconds: float = Field(DEFAULT_TIMEOUT, gt=0, le=MAX_DURATION_SECONDS)


@tool("RunCode", read_only=False, open_world=True)
async def run_code(caller: Caller, args: RunArguments) -> types.CallToolResult:
    """Run code as in a notebook: variables persist between calls, the last expression is shown, plots come back as
    images, and await works."""
    interpreter = await Interpreter.of(await caller.scope(args.box), caller.principal)
    cell = Cell(code=args.code, language=args.language, context=args.context, timeout=args.timeout_seconds)
    execution = await (await interpreter.start(cell)).finished()
    images = [content for result in execution.results if (content := _image_of(result))]
    text = await asyncio.to_thread(_format_execution, execution, caller.budget)
    if len(images) > _MAX_IMAGES:
        text += f"\nnote: Only the last {_MAX_IMAGES} of {len(images)} images are shown."
    return types.CallToolResult(content=[types.TextContent(text=text), *images[-_MAX_IMAGES:]])


def _image_of(result: Result) -> types.ImageContent | None:
    for media_type, data in (("image/png", result.png), ("image/jpeg", result.jpeg)):
        if data and data.startswith(_SIGNATURES[media_type]) and len(data) <= _MAX_IMAGE_CHARS:
            return types.ImageContent(data=data, mime_type=media_type)
    return None


def _text_of(result: Result) -> str:
    text = result.markdown or result.text or result.html or "(it has no text)"
    is_hidden = (result.png or result.jpeg or result.svg) and not _image_of(result)
    return f"{text} (not shown: only a PNG or JPEG of under 3 MB is)" if is_hidden else text


def _format_error(error: CodeError) -> str:
    summary = f"{error.name}: {error.value}"
    return (error.traceback if summary in error.traceback else f"{error.traceback}\n{summary}").strip()


def _format_execution(execution: Execution, budget: Budget) -> str:
    """Formats a cell's output as a terminal would show it, sharing the budget among its parts."""
    parts = {
        "stdout": execution.stdout,
        "stderr": execution.stderr,
        "result": "\n".join(map(_text_of, execution.results)),
        "error": _format_error(execution.error) if execution.error else "",
    }
    texts = [rendering.render(text.encode(errors="replace")) for text in parts.values()]
    shared = zip(parts, texts, budget.shared_by(texts), strict=True)
    lines = [f"{name}:\n{share.abridge(text).rstrip()}" for name, text, share in shared if text] or ["(no output)"]
    advice = "To give it longer, set timeoutSeconds." if execution.timed_out else None
    return with_note("\n".join(lines), " ".join(filter(None, [execution.note, advice])))


class ManageArguments(InBox):
    action: Literal["list", "create", "interrupt", "restart", "delete"]
    context: ContextId | None = None
    """Default: the language's own; for create, a new id."""
    language: Language | None = None
    cwd: SystemText | None = None


@tool("ManageCode", read_only=False)
async def manage_code(caller: Caller, args: ManageArguments) -> str:
    """Manage RunCode's contexts. Each has its own variables, which restart clears."""
    interpreter = await Interpreter.of(await caller.scope(args.box), caller.principal)
    language = args.language or "python"
    if args.cwd and args.action != "create":
        raise DeskboxError("invalid_request", f"cwd cannot be used with {args.action}. Leave that out.")
    match args.action:
        case "list":
            contexts = await interpreter.list_all()
        case "create":
            contexts = [await interpreter.create(args.context, language, args.cwd, {})]
        case "interrupt":
            contexts = [await interpreter.interrupt(args.context or language)]
        case "restart":
            contexts = [await interpreter.restart(args.context or language)]
        case "delete":
            await interpreter.close(args.context or language)
            return f"deleted context {args.context or language}"
    lines = (f"context={each.id} {each.language} {each.state} in {each.cwd}" for each in contexts)
    return "\n".join(lines) or "no code has run"
