"""The MCP tools for the desktop. Their coordinates are always those of a scaled screenshot."""

from typing import Annotated, Literal

from mcp import types
from pydantic import Field

from ...abilities.desktop import programs, screen, service
from ...abilities.desktop.actions import Actor, Button, Click, Direction, Drag, KeyNames, Move, Scroll
from ...abilities.desktop.windows import Window
from ...abilities.desktop.x11 import Rectangle
from ...base.errors import DeskboxError
from ...state.spec import SystemText
from .tool import AcceptSingleItem, Caller, ToolModel, ToolResult, image_content, required, tool, validating_arguments

_GESTURES: dict[str, type[Move]] = {"click": Click, "move": Move, "drag": Drag, "scroll": Scroll}


class ReadArguments(ToolModel):
    box: str | None = None
    view: Literal["screen", "windows", "clipboard"] = "screen"
    region: Annotated[list[int] | None, AcceptSingleItem] = Field(None, min_length=4, max_length=4)
    """Zoom in on x, y, width, height."""
    format: screen.Format | None = None


@tool("ReadDesktop", read_only=True)
async def read_desktop(caller: Caller, args: ReadArguments) -> ToolResult:
    """See the box's graphical desktop."""
    box = caller.box(args.box)
    if args.view == "windows":
        return "\n".join(map(_format_window, await screen.open_windows(box, scaled=True))) or "no windows are open"
    if args.view == "clipboard":
        text = await programs.read_clipboard(box, caller.max_output_chars)
        return f"clipboard:\n{text}" if text else "the clipboard holds no text"
    region = Rectangle(*args.region) if args.region else None
    shot = await screen.screenshot(box, region, args.format or "png", scaled=True)
    caption = "screen={}x{} pointer={},{}".format(*shot.space.size, *shot.pointer)
    if region:
        caption += "\nThis is a zoom. Coordinates stay those of the whole screen."
    return types.CallToolResult(content=[image_content(shot.data, shot.media_type), types.TextContent(text=caption)])


class ControlArguments(ToolModel):
    box: str | None = None
    action: Literal["click", "move", "drag", "scroll", "type", "press", "copy", "launch", "focus", "close", "restart"]
    x: int | None = None
    y: int | None = None
    to_x: int | None = None
    to_y: int | None = None
    button: Button | None = None
    direction: Direction | None = None
    count: int | None = None
    """Clicks or wheel notches."""
    text: SystemText | None = None
    """To type, copy to the clipboard, or launch as a command."""
    keys: Annotated[KeyNames | None, AcceptSingleItem] = None
    """To press in turn (Ctrl+L, Enter), or hold in a click."""
    window: int | None = None
    """Id to focus or close."""


@tool("ControlDesktop", read_only=False, open_world=True)
async def control_desktop(caller: Caller, args: ControlArguments) -> str:
    """Use the desktop. x and y are pixels of ReadDesktop's whole screenshot."""
    box = caller.box(args.box)
    actor = Actor(box, caller.principal)
    match args.action:
        case "type":
            if args.keys:
                raise DeskboxError("invalid_request", "type takes no keys. End the text with a line break, or press.")
            active = await actor.type_text(required(args.text, "text"))
        case "press":
            active = await actor.press(required(args.keys or None, "keys"))
        case "copy":
            await programs.write_clipboard(box, caller.principal, required(args.text, "text"))
            return "the clipboard holds the text"
        case "launch":
            command = required(args.text, "text")
            launched = await programs.launch(box, caller.principal, command, programs.LAUNCH_TIMEOUT, scaled=True)
            return _format_launch(launched)
        case "focus":
            await actor.focus(required(args.window, "window"))
            return f"window {args.window} is active"
        case "close":
            is_closed = await actor.close(required(args.window, "window"))
            state = "closed" if is_closed else "still open. It may be asking something: take a screenshot"
            return f"window {args.window} is {state}"
        case "restart":
            await service.stop(box, caller.principal)
            await service.environment(box)
            return "a new desktop is running"
        case _:
            active = await actor.point(_gesture(args))
    return "sent; " + (f"the active window is {active.id} {active.title!r}" if active else "no window is active")


def _gesture(args: ControlArguments) -> Move:
    kind = _GESTURES[args.action]
    if kind is Drag:
        required(args.to_x, "toX")
        required(args.to_y, "toY")
    with validating_arguments():
        return kind(scaled=True, **args.model_dump(include=set(kind.model_fields), exclude_none=True, by_alias=False))


def _format_window(window: Window) -> str:
    geometry = f"at={window.x},{window.y} size={window.width}x{window.height}"
    states = (" active" if window.active else "") + (" minimized" if window.minimized else "")
    return f"window={window.id} {window.title!r} program={window.program!r} {geometry}{states}"


def _format_launch(launched: programs.LaunchedProgram) -> str:
    if launched.window:
        return f"process={launched.process_id}\n{_format_window(launched.window)}"
    state = "still running" if launched.exit_code is None else f"exitCode={launched.exit_code}"
    output = launched.output or "(empty)"
    return f"process={launched.process_id} {state}, and no new window has opened\noutput:\n{output}"
