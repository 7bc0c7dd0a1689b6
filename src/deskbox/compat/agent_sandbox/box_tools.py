"""Agent Sandbox's shell, file and browser tools."""

import json

from mcp import types
from pydantic import Field

from ...abilities.browser.models import Action, PageQuery, Selector
from ...abilities.browser.session import Browser
from ...abilities.files import filesystem, read
from ...abilities.files.paths import Scope
from ...abilities.shell import commands
from ...api.mcp.tool import Caller, image_content, tool
from ...api.rest.browser import actions
from ...api.rest.files import path_errors
from ...api.rest.shell import MAX_STREAM_BYTES, with_timeout_note
from ...base.errors import DeskboxError
from ...box.requests import home_of
from ...state.spec import MAX_DURATION_SECONDS, SystemText, Text
from .conventions import Arguments

# A tool's result is escaped twice and encoded in one go, which stalls every other request meanwhile.
_MAX_TEXT_BYTES = 8 << 20
_MAX_ENTRIES = 100_000


class ShellArguments(Arguments):
    cmd: SystemText
    cwd: SystemText | None = None
    timeout: int = Field(30, le=MAX_DURATION_SECONDS)


class PathArguments(Arguments):
    path: SystemText


class WriteArguments(PathArguments):
    content: Text


class UrlArguments(Arguments):
    url: Text = Field(min_length=1, max_length=2 << 20)


class SelectorArguments(Arguments):
    selector: Selector = Field(min_length=1)


class TypeArguments(SelectorArguments):
    text: Text = Field(max_length=1 << 20)


class ScriptArguments(Arguments):
    js: Text = Field(max_length=16 << 20)


async def _scope(caller: Caller) -> Scope:
    return await Scope.of(caller.box(None))


async def _browser(caller: Caller) -> Browser:
    return await Browser.of(caller.box(None))


@tool("shell_execute", read_only=False, open_world=True)
async def shell_execute(caller: Caller, args: ShellArguments) -> str:
    """Run a shell command, by default in the home directory."""
    scope = await _scope(caller)
    cwd = args.cwd or await home_of(scope.box)
    command = commands.Command(script=args.cmd.strip() or ":", cwd=cwd, timeout=max(0, args.timeout))
    result = await commands.run(scope, command, MAX_STREAM_BYTES)
    stdout, stderr = (stream.text("Send it to a file instead.") for stream in result.streams)
    if result.process.timed_out:
        return json.dumps({"stdout": stdout, "stderr": with_timeout_note(stderr, args.timeout), "exit_code": -1})
    return json.dumps({"stdout": stdout, "stderr": stderr, "exit_code": result.process.exit_code})


@tool("file_read", read_only=True)
async def file_read(caller: Caller, args: PathArguments) -> str:
    """Read a text file."""
    limit = min(caller.boxes.settings.max_body_mb << 20, _MAX_TEXT_BYTES)
    with path_errors(args.path, "read"):
        lines = await read.read_lines(await _scope(caller), args.path, read.Range(1, None, limit), "utf-8")
    if lines.next_line:
        raise DeskboxError("too_large", f"That is over {limit >> 20} MiB as JSON. Read part of it with a command.")
    return json.dumps({"content": lines.content, "path": args.path})


@tool("file_write", read_only=False)
async def file_write(caller: Caller, args: WriteArguments) -> str:
    """Write a text file, creating its parent directories."""
    written = await filesystem.write(await _scope(caller), args.path, args.content.encode(), parents=True)
    return json.dumps({"path": args.path, "bytes": written.bytes})


@tool("file_list", read_only=True)
async def file_list(caller: Caller, args: PathArguments) -> str:
    """List a directory."""
    with path_errors(args.path, "list"):
        listing = await filesystem.list_directory(await _scope(caller), args.path, 0, _MAX_ENTRIES)
    entries = [entry.model_dump(include={"name", "type", "size", "modified"}) for entry in listing.entries]
    return json.dumps({"entries": entries})


@tool("file_delete", read_only=False)
async def file_delete(caller: Caller, args: PathArguments) -> str:
    """Delete a file or an empty directory."""
    with path_errors(args.path):
        await filesystem.delete(await _scope(caller), args.path, recursive=False)
    return json.dumps({"path": args.path, "deleted": True})


@tool("browser_navigate", read_only=False, open_world=True)
async def browser_navigate(caller: Caller, args: UrlArguments) -> str:
    """Load a page in the browser."""
    browser = await _browser(caller)
    loaded = await actions.navigate(browser, caller.principal, args.url)
    return json.dumps((await browser.main_frame()).model_dump() | loaded)


@tool("browser_screenshot", read_only=True)
async def browser_screenshot(caller: Caller, args: Arguments) -> types.CallToolResult:
    """Take a screenshot of the page."""
    look = PageQuery(full_page=True, timeout=actions.DEFAULT_TIMEOUT)
    _, png = await (await _browser(caller)).capture(caller.principal, "screenshot", look)
    return types.CallToolResult(content=[image_content(png)])


@tool("browser_click", read_only=False, open_world=True)
async def browser_click(caller: Caller, args: SelectorArguments) -> str:
    """Click the first element that matches a CSS selector."""
    action = Action(action="click", selector=args.selector)
    status = await actions.act_on_first_match(await _browser(caller), caller.principal, action)
    return json.dumps({"selector": args.selector, **status})


@tool("browser_type", read_only=False, open_world=True)
async def browser_type(caller: Caller, args: TypeArguments) -> str:
    """Click the first element that matches a CSS selector, and type."""
    return json.dumps(await actions.type_into(await _browser(caller), caller.principal, args.selector, args.text))


@tool("browser_evaluate", read_only=False, open_world=True)
async def browser_evaluate(caller: Caller, args: ScriptArguments) -> str:
    """Run JavaScript in the page, and return its value."""
    return json.dumps(await actions.evaluate(await _browser(caller), caller.principal, args.js))


_FILE_TOOLS = (file_read, file_write, file_list, file_delete)
_BROWSER_TOOLS = (browser_navigate, browser_screenshot, browser_click, browser_type, browser_evaluate)
TOOLS = (shell_execute, *_FILE_TOOLS, *_BROWSER_TOOLS)
